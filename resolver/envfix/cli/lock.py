"""envfix lock"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from envfix.cli import options
from envfix.host import system


def lock(
    specs: options.Specs = None,
    files: options.Files = None,
    extras: options.Extras = None,
    gpus: options.Gpus = None,
    python: options.Python = None,
    torch: options.Torch = None,
    torch_from: options.TorchFrom = None,
    relax: options.Relax = False,
    latest: options.Latest = False,
    offline: options.Offline = False,
    channels: options.Channels = None,
    allow: options.Allow = None,
    form: options.Form = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write the lock here.")] = None,
    explain: options.Explain = False,
    hosts: options.Hosts = None,
    gpu_models: options.GpuModels = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
) -> None:
    """Lock a PyTorch stack that fits the target.

    Example: envfix lock torchvision --gpus 2 -o env.lock
    """
    if (latest or files or channels) and not (offline or hosts):  # the index is most of the wait, so it goes first
        from envfix.lock.backends.gateway import start_fetching

        start_fetching("conda-forge", system.platform())
    from envfix.advice import database
    from envfix.advice.machines import target_hosts
    from envfix.cli.locking import check_output, obtain, with_project
    from envfix.cli.targets import target_options
    from envfix.files import write_atomically
    from envfix.host.detect import detect
    from envfix.lock import formats
    from envfix.lock.request import Request

    target = target_options(hosts, gpu_models, driver, glibc)
    request = Request(tuple(specs or ()), python, torch, gpus, tuple(channels or ()), tuple(allow or ()), target)
    request = with_project(request, files, extras, torch_from, relax)
    output = None if str(output) == "-" else output
    form = check_output(output, form)
    machines = target_hosts(database.current(), target, detect)
    locked = obtain(request, machines, output or Path(), latest=latest, offline=offline, explain=explain)
    if output:
        write_atomically(output, formats.render(locked, form))
    else:
        sys.stdout.write(formats.render(locked, form))
