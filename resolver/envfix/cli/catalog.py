"""envfix catalog"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from envfix.advice import database
from envfix.advice.fit import torch_build
from envfix.advice.machines import target_hosts
from envfix.cli import options
from envfix.cli.targets import target_options
from envfix.cli.terminal import StderrProgress, show, show_error, show_json
from envfix.errors import BadInput, EnvfixError
from envfix.files import write_atomically
from envfix.host.detect import detect
from envfix.lock.catalog import store
from envfix.lock.catalog.entry import Entry, render
from envfix.lock.request import Request
from envfix.text import size

app = typer.Typer(no_args_is_help=True, help="List or build verified stacks.\n\nExample: envfix catalog list")


@app.command("list")
def list_entries(json: options.Json = False) -> None:
    """List the verified stacks.

    Example: envfix catalog list
    """
    entries = store.current()
    if json:
        rows = [
            {"name": one.name, "stack": _stack(one), "platform": one.platform, "floors": one.floors}
            | {"archs": one.archs and str(one.archs), "proofs": list(map(asdict, one.proofs))}
            for one in entries
        ]
        show_json({"schema": 1, "entries": rows})
        return
    for entry in entries:
        show(_stack(entry), label=f"{entry.name}: ", style="bold")
        if entry.archs:
            show(str(entry.archs), label="kernels:  ", indent=2)
        needs = (f"{part} {floor}" for part, floor in entry.floors.items())
        show(", ".join([entry.platform, *needs, size(entry.download_bytes)]), label="needs:    ", indent=2)
        show(entry.verified, label="verified: ", indent=2)


def _stack(entry: Entry) -> str:
    db = database.current()
    others = entry.stack.named(*db.releases.companions(), "python")
    return ", ".join(map(str, [torch_build(db, entry.torch, entry.platform), *others]))


@app.command()
def build(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The catalog to write to.")],
    specs: options.Specs = None,
    add: Annotated[
        str | None, typer.Option(metavar="NAME", help="Add or replace this entry, as the other options describe it.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Rebuild this entry alone; repeatable.")
    ] = None,
    gpus: options.Gpus = None,
    python: options.Python = None,
    torch: options.Torch = None,
    hosts: options.Hosts = None,
    gpu_models: options.GpuModels = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
) -> None:
    """Solve, install and burn in a folder's stacks, or a new one.

    Example: envfix catalog build /shared/envfix --add a100 torchvision
    """
    from envfix.curate.verify import recipe_of, verified

    db, progress, host = database.current(), StderrProgress(), detect()
    target = target_options(hosts, gpu_models, driver, glibc)
    request = Request(tuple(specs or ()), python, torch, gpus, target=target)
    paths = {path.stem: path for path in store.paths_in(folder)}
    if add is None:
        if request != Request():
            raise BadInput("packages and a target describe a new entry", hint="name it with --add NAME")
        missing = [name for name in only or () if name not in paths]
        if missing or not paths:
            what = f"no entry {missing[0]}" if missing else "no entries"
            raise BadInput(f"{folder} has {what}", hint="make one with --add NAME")
        olds = {name: store.read(paths[name]) for name in only or paths}
        recipes = {name: old.recipe for name, old in olds.items()}
    elif only or not re.fullmatch(r"\w[\w.+-]{0,99}", add, re.ASCII):
        raise BadInput("--add takes a plain name such as a100-torchvision, and does not go with --only")
    else:
        olds = {add: store.read(paths[add])} if add in paths else {}
        recipes = {add: recipe_of(db, request, target_hosts(db, target, lambda: host))}
        folder.mkdir(parents=True, exist_ok=True)
    worst = 0
    for name, recipe in recipes.items():
        try:
            entry = verified(db, name, recipe, olds.get(name), host, progress)
        except EnvfixError as error:
            show_error(error, subject=f"{name} is {'left as it was' if name in olds else 'not added'}: ")
            worst = max(worst, error.exit_code)
            continue
        write_atomically(paths.get(name, folder / f"{name}.json"), render(entry))
        show(f"{_stack(entry)}; verified {entry.proofs[-1]}", label=f"{name}: ", style="pass")
    raise typer.Exit(worst)
