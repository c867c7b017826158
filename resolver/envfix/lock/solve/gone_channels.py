"""With --relax, a project's channel that no longer exists is left out."""

import re
from dataclasses import replace

from envfix.base.errors import Unavailable
from envfix.lock.backends.gateway import ChannelGone, ChannelReader
from envfix.lock.model import CONDA_FORGE
from envfix.lock.request import Request
from envfix.lock.solve.requirements import Requirements


def without_gone_channels(
    requirements: Requirements, request: Request, platform: str
) -> Requirements:
    """A channel that was typed, or given by its address, may be private and is never left out."""
    by_name = [name for name in requirements.channels if re.fullmatch(r"[\w-]+(/label/\S+)?", name)]
    gone = [
        name
        for name in dict.fromkeys(by_name)
        if name not in (CONDA_FORGE, *request.channels) and _is_gone(name, platform)
    ]
    told = (
        f"the channel {name} is not there, so its packages are sought elsewhere" for name in gone
    )
    return replace(
        requirements,
        channels=tuple(name for name in requirements.channels if name not in gone),
        changes=(*requirements.changes, *told),
    )


def _is_gone(name: str, platform: str) -> bool:
    reader = ChannelReader([name], platform, offline=False)
    try:
        reader.read(
            lambda gateway: gateway.query(reader.channels, reader.subdirs, ["pip"], recursive=False)
        )
    except Unavailable as error:
        return isinstance(error, ChannelGone)
    return False
