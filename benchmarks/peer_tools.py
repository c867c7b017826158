"""Installs the programs that envfix is measured against."""

import asyncio
import subprocess
import sys
from pathlib import Path

import rattler

from envfix.network import client as network
from envfix.network import sites

ENV_DOCTOR = "env-doctor==0.3.5"


def install(folder):
    """Returns the path of each program."""
    venv, conda = folder / "venv", folder / "conda"
    tools = {
        "env-doctor": venv / "bin/env-doctor",
        "conda-lock": Path(sys.executable).with_name("conda-lock"),
    }
    tools |= {name: conda / "bin" / name for name in ("pixi", "micromamba")}
    if not tools["env-doctor"].exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run(
            [venv / "bin/pip", "install", "--quiet", ENV_DOCTOR], check=True, stdout=sys.stderr
        )
    if not tools["pixi"].exists():
        asyncio.run(_create(conda, ["pixi", "micromamba"], folder / "rattler"))
    return tools


async def _create(prefix, specs, cache):
    client = network.client()
    records = await rattler.solve(
        [sites.channel_url("conda-forge")],
        specs,
        gateway=rattler.Gateway(cache_dir=cache, client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache, client=client, show_progress=False)
