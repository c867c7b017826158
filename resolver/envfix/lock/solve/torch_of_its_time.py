"""The torch that a project's authors had, where its file does not name one."""

import contextlib
from dataclasses import replace

from envfix.knowledge.translations import among
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.uv_request import NeedsTorch, UvRequest
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.pythons import Pythons
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.packages.versions import version


def torch_of_its_time(context: SolveContext, requirements: Requirements) -> str | None:
    """The one that its other packages ask for, or else the newest by its date. None for today."""
    if context.as_of is None:
        has_tied = bool(_tied_to_torch(context, requirements))
        return _asked_for_by_others(context, requirements) if has_tied else None
    by_then = [
        release.series
        for release in context.db.releases.releases
        if release.released and release.released <= context.as_of.isoformat()
    ]
    return _asked_for_by_others(context, requirements) or max(by_then, key=version, default="1.0")


def _asked_for_by_others(context: SolveContext, requirements: Requirements) -> str | None:
    """Given a torch, uv would take ever older versions of vllm or xformers to suit it."""
    family, packages = context.db.torch_family, requirements.packages
    if requirements.names_a_torch:
        return None
    others = requirements.with_packages(each for each in packages if each.name not in family)
    python = Pythons(context, others).of_its_time()
    if not others.pip_lines() or python is None:
        return None
    tied = context.db.translations.need_official_torch
    if deciding := _tied_to_torch(context, others):
        others = replace(others, packages=deciding, local=())
    compiled = frozenset({*context.db.translations.compiled, *tied})
    request = UvRequest(
        python, tuple(others.pip_lines()), others.pip_constraints, wheels_only=compiled
    )
    with contextlib.suppress(Unsolvable, NeedsTorch):  # the real solves will meet it again
        return context.pypi.resolve(request).versions.get("torch")
    return None


def _tied_to_torch(context: SolveContext, requirements: Requirements) -> tuple[Requirement, ...]:
    tied = context.db.translations.need_official_torch
    return tuple(
        each for each in requirements.packages if among(each.name, tied) and not each.conda
    )
