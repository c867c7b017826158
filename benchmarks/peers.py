"""envfix against its peers, and against itself at scale. Usage: [lock|install|add|start|scale]

Installs the peers in .cache/peers. Needs conda-forge, PyPI, `unshare` and about 10 GB of disk.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import peer_tools
from measure import ENVFIX, compare, print_head, seconds

from envfix.lock.formats import read_lock
from envfix.network import sites

REPOSITORY = Path(__file__).resolve().parents[1]
KEPT = REPOSITORY / ".cache/peers"
A100 = ["--gpus", "2", "--gpu-model", "A100", "--driver", "535.104.05"]
OFFLINE = ["unshare", "--net", "--map-root-user"]


def timer(command, before=None, **options):
    """A function that times one run. `before` is not timed."""

    def run():
        if before:
            before()
        return seconds(command, **options)

    return run


def locks(tools, work):
    def afresh(command, name):
        return timer(command, lambda: (work / name).unlink(missing_ok=True), cwd=work)

    latest = {
        "`lock --latest`": ["--latest"],
        "`lock --latest`, with builds rejected": ["--latest", "--glibc", "2.17"],
    }
    for title, flags in {"": [], **latest}.items():
        command = [ENVFIX, "lock", *A100, "--torch-from", "conda-forge", *flags, "-o", "env.lock"]
        ours = afresh(command, "env.lock")
        ours()
        _describe_to_peers(
            read_lock(work / "env.lock").stack, "2.17" if "--glibc" in flags else "2.28", work
        )
        pixi = afresh([tools["pixi"], "lock"], "pixi.lock")
        if flags:
            compare(f"{title} / `pixi lock`", ours, pixi, rounds=25, warm=True)
            continue
        compare("`lock` from the catalog / `pixi lock`", ours, pixi, rounds=25, warm=True)
        command = [
            tools["conda-lock"],
            "lock",
            "--conda",
            tools["micromamba"],
            "-f",
            "environment.yml",
        ]
        peer = afresh(command, "conda-lock.yml")
        compare("`lock` from the catalog / `conda-lock lock`", ours, peer, rounds=7, warm=True)


def _describe_to_peers(stack, glibc, work):
    """The peers are told the build of torch and the Python that envfix has to work out."""
    (torch,), (python,) = stack.named("pytorch"), stack.named("python")
    build, channel = (
        torch.build.partition("_")[0] + "*",
        sites.channel_url("conda-forge").rstrip("/"),
    )
    (work / "pixi.toml").write_text(f"""
[workspace]
channels = ["{channel}"]
platforms = ["linux-64"]
[system-requirements]
cuda = "12.9"
libc = "{glibc}"
[dependencies]
pytorch = {{ version = "=={torch.version}", build = "{build}" }}
python = "=={python.version}"
pip = "*"
""")
    specs = [f"pytorch={torch.version}={build}", f"python={python.version}", "pip"]
    document = {"channels": [channel], "platforms": ["linux-64"], "dependencies": specs}
    (work / "environment.yml").write_text(json.dumps(document))
    virtual = {"__cuda": "12.9", "__glibc": glibc, "__linux": "5.10", "__unix": "0"}
    (work / "virtual-packages.yml").write_text(
        json.dumps({"subdirs": {"linux-64": {"packages": virtual}}})
    )


def installs(tools, work):
    lock, ours, theirs = work / "cpu.lock", work / "ours", work / "theirs"
    seconds([ENVFIX, "lock", "--gpus", "0", "-o", lock])

    def cold(folder, command, variable):
        def clear():
            shutil.rmtree(folder, ignore_errors=True)
            os.sync()

        environ = os.environ | {variable: str(folder / "cache")}
        return timer([*command, "-p", folder / "env"], clear, env=environ)

    install = cold(ours, [ENVFIX, "install", lock], "ENVFIX_CACHE_DIR")
    create = cold(
        theirs, [tools["micromamba"], "create", "--yes", "--file", lock], "MAMBA_ROOT_PREFIX"
    )
    compare("`install`, cache cold / `micromamba create`", install, create, rounds=5)
    os.sync()
    for title, flags in (("as installed", ["-B"]), ("once Python has cached what it can", [])):
        imports = (
            timer([folder / "env/bin/python", *flags, "-c", "import torch"])
            for folder in (ours, theirs)
        )
        compare(
            f"`import torch` in ours / in micromamba's, {title}",
            *imports,
            rounds=21,
            warm=True,
        )


def adds(tools, work):
    """einops joins a proven CPU environment, and is removed again between the runs."""
    mine, theirs = work / "project", work / "pixi-project"  # envfix would read pixi's file
    mine.mkdir()
    theirs.mkdir()
    seconds([ENVFIX, "up", "--gpus", "0"], cwd=mine)
    _describe_to_peers(read_lock(mine / "env.lock").stack, "2.28", theirs)
    seconds([tools["pixi"], "install"], cwd=theirs)

    def add_and_remove(program, folder):
        def run():
            taken = seconds([program, "add", "einops"], cwd=folder)
            seconds([program, "remove", "einops"], cwd=folder)
            return taken

        return run

    ours, pixi = add_and_remove(ENVFIX, mine), add_and_remove(tools["pixi"], theirs)
    compare("`add` / `pixi add`", ours, pixi, rounds=11, warm=True)
    for title, arguments, of_pixi in (
        ("`up` with nothing to do / `pixi install`", ["up"], ["install"]),
        ("`lock --check` / `pixi lock --check`", ["lock", "--check"], ["lock", "--check"]),
    ):
        ours = timer([ENVFIX, *arguments], cwd=mine)
        compare(title, ours, timer([tools["pixi"], *of_pixi], cwd=theirs), rounds=11, warm=True)


def starts(tools, work):
    (work / "empty").mkdir()  # env-doctor reads all Python files below its working folder
    doctor = timer([*OFFLINE, tools["env-doctor"], "check"], cwd=work / "empty", expect=(0, 1, 2))
    for title, arguments in (
        ("`detect`", ["detect"]),
        ("`check` of a prefix", ["check", "-p", _environment(work)]),
    ):
        ours = timer([*OFFLINE, ENVFIX, *arguments])
        compare(f"{title} / `env-doctor check`", ours, doctor, rounds=25, warm=True)


def _environment(work):
    if not (work / "ours/env").exists():
        seconds([ENVFIX, "lock", "--gpus", "0", "-o", work / "cpu.lock"])
        seconds([ENVFIX, "install", work / "cpu.lock", "-p", work / "ours/env"])
    return work / "ours/env"


def scale(tools, work):
    profiles = [json.dumps(profile) for profile in itertools.islice(_profiles(), 1000)]
    (work / "one.json").write_text(profiles[0])
    (work / "many.json").write_text("\n".join(profiles))
    many, one = (
        timer([ENVFIX, "lock", "--host", work / name]) for name in ("many.json", "one.json")
    )
    compare("`lock` for 1,000 profiles / for one", many, one, rounds=25, warm=True)
    (work / "advisories").mkdir()
    for path, copy in itertools.product(
        (REPOSITORY / "compat/advisories").glob("*.toml"), range(9)
    ):
        text = re.sub(
            r'^id = ".*"', f'id = "{path.stem}-{copy}"', path.read_text(), flags=re.MULTILINE
        )
        (work / f"advisories/{path.stem}-{copy}.toml").write_text(text)
    check = [ENVFIX, "check", "-p", _environment(work)]
    more = {"ENVFIX_ADVISORIES": str(work / "advisories"), "ENVFIX_CACHE_DIR": str(work / "more")}
    tenfold = timer(check, env=os.environ | more)
    compare(
        "`check` with ten times the advisories / as it is",
        tenfold,
        timer(check),
        rounds=25,
        warm=True,
    )


def _profiles():
    """Nodes of eight GPUs, of four kinds, that differ in all that differs between real ones."""
    base = json.loads((REPOSITORY / "tests/released/profile-1.json").read_text())
    models = [("NVIDIA A100-SXM4-80GB", "8.0"), ("NVIDIA H100 80GB HBM3", "9.0")]
    kinds = itertools.cycle(itertools.product(models, ("535.104.05", "535.183.01")))
    links = [
        base["links"][0] | {"first": a, "second": b} for a, b in itertools.combinations(range(8), 2)
    ]
    for node, ((name, capability), driver) in enumerate(kinds):
        own = base["gpus"][0] | {"name": name, "compute_capability": capability}
        gpus = [
            own | {"index": index, "uuid": f"GPU-{node * 8 + index:036x}"} for index in range(8)
        ]
        limits = base["limits"] | {"shm_free_bytes": (1 << 36) - node}
        yield base | {
            "hostname": f"node{node:04}",
            "driver": driver,
            "gpus": gpus,
            "links": links,
            "limits": limits,
        }


def main():
    parts = {"lock": locks, "install": installs, "add": adds, "start": starts, "scale": scale}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"there is no part {unknown.pop()}\n{__doc__}")
    for name in ("PYTHONDONTWRITEBYTECODE", "CONDA_PKGS_DIRS"):
        os.environ.pop(name, None)
    caches = {"ENVFIX_CACHE_DIR": "envfix", "PIXI_CACHE_DIR": "pixi", "MAMBA_ROOT_PREFIX": "mamba"}
    os.environ.update({name: str(KEPT / folder) for name, folder in caches.items()})
    if bundle := os.environ.get("SSL_CERT_FILE"):  # the peers bring their own
        os.environ.update(
            CONDA_SSL_VERIFY=bundle, MAMBA_SSL_VERIFY=bundle, PIXI_TLS_ROOT_CERTS="native"
        )
    tools = peer_tools.install(KEPT)
    for name in ("pixi", "micromamba", "conda-lock"):
        number = subprocess.check_output([tools[name], "--version"], text=True).split()[-1]
        print(name, number, file=sys.stderr)
    print_head()
    with tempfile.TemporaryDirectory(dir=KEPT) as work:
        for name in sys.argv[1:] or parts:
            parts[name](tools, Path(work))


main()
