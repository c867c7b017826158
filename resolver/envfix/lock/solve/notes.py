"""What a solved lock says of its own making."""

import shlex
from collections.abc import Sequence
from urllib.parse import unquote

from envfix.base.text import join_names
from envfix.check.candidates import advisories_of, end_of_the_tables
from envfix.knowledge.database import Database
from envfix.lock.assemble import FOR_PIP
from envfix.lock.catalog.entry import Entry
from envfix.lock.choice import Choice, Reason, Rejection
from envfix.lock.request import Request
from envfix.lock.solve.answer import Answer
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.explain import explained
from envfix.lock.solve.hashes import hash_notes
from envfix.lock.solve.reconcile import beside_a_wheel
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.packages.accelerator import UNKNOWN, Cuda, Unsupported
from envfix.packages.stack import normalised
from envfix.packages.versions import major_minor

_NO_UPLOAD_TIMES = "No upload times could be read, so PyPI's packages are solved as of today."


def notes_on(
    context: SolveContext, answer: Answer, left_out: Sequence[Requirement], entry: Entry | None
) -> tuple[str, ...]:
    """All the notes, in the order of the header. Raises for a file that breaks a hash pin."""
    choice = answer.choice
    notes = [
        *map(_left_out_note, left_out),
        *answer.notes,
        *_accelerator_notes(context, answer),
        *_source_notes(context, answer),
        *_database_notes(context, choice),
        *hash_notes(answer.requirements, choice.solution),
        *_pypi_notes(answer.requirements, choice),
        *_compiling_notes(context.db, choice),
        *_catalog_notes(entry, choice),
    ]
    if context.lacks_upload_times and choice.solution.pypi:
        notes.append(_NO_UPLOAD_TIMES)
    return tuple(notes)


def _left_out_note(package: Requirement) -> str:
    return (
        f"{package.name} is not in the lock: it imports torch to build. Once the environment is"
        " active, build it against the locked torch with:"
        f" python -m pip install --no-build-isolation {shlex.quote(package.text)}"
    )


def _accelerator_notes(context: SolveContext, answer: Answer) -> list[str]:
    """Says why the build is not the one that the project asks for, or that would have been best."""
    wanted, choice = answer.requirements.accelerator, answer.choice
    build = choice.candidate.build
    is_overridden = context.request.gpus == 0 and isinstance(wanted, Cuda)
    if wanted in (UNKNOWN, build.accelerator) or is_overridden:
        return [f"Passed over {each}." for each in _regretted(context, answer)[:1]]
    alike = [each for each in choice.rejections if each.candidate.build.accelerator == wanted]
    if isinstance(wanted, Unsupported):
        why = "envfix is for NVIDIA only"
    elif alike:
        why = str(explained(context, answer.requirements, alike[0]))
    else:
        why = "no such build suits the target and the other pins"
    who = asker(context.request)
    return [f"The {who} asks for a {wanted} build, but {build} is used instead: {why}."]


def _regretted(context: SolveContext, answer: Answer) -> list[Rejection]:
    """The better builds that fit and were lost, where the user might do something about it."""
    db, choice = context.db, answer.choice
    ours = len(advisories_of(db, choice.candidate))
    if ours and not (context.as_of or choice.candidate.is_kept):
        for each in choice.rejections:
            has_failed = each.reason in (Reason.CONDA_UNSOLVABLE, Reason.PYPI_UNSOLVABLE)
            if has_failed and len(advisories_of(db, each.candidate)) < ours:
                return [explained(context, answer.requirements, each)]
    return [each for each in choice.rejections if each.reason is Reason.INDEX_UNREACHABLE]


def _database_notes(context: SolveContext, choice: Choice) -> list[str]:
    """Wheels are chosen from the tables, which may end before the newest release."""
    candidate, last = choice.candidate, context.db.releases.newest.series
    wants_newest = context.latest or (candidate.is_wheel and not (context.as_of or context.kept))
    if not wants_newest or context.request.torch_from == "conda-forge" or context.request.torch:
        return []
    releases = [each for each in context.pypi.releases.of("torch") if each.is_regular]
    if releases and releases[-1].version.release[:2] > major_minor(last):
        return [f"torch {releases[-1].version} is out, but {end_of_the_tables(context.db)}."]
    return []


def asker(request: Request) -> str:
    return "project" if request.project else "request"


def _source_notes(context: SolveContext, answer: Answer) -> list[str]:
    """Says which bare names have followed a wheel of torch to PyPI."""
    if not answer.choice.candidate.is_wheel:
        return []
    asked = answer.requirements.packages
    taken = beside_a_wheel(context, answer.requirements).packages
    names = join_names(old.name for old, new in zip(asked, taken, strict=True) if old != new)
    why = "conda's builds need conda's torch, and this lock has a wheel"
    return [f"From PyPI: {names}, since {why}. conda:NAME insists on conda's."] if names else []


def _pypi_notes(requirements: Requirements, choice: Choice) -> list[str]:
    notes, files = [], choice.solution.pypi
    if files or requirements.local:
        notes.append(FOR_PIP)
    compiled = choice.solution.compiling.on_installing
    sources = [file.name for file in files if not file.is_wheel]
    if sources := [name for name in sources if normalised(name) not in compiled]:
        notes.append(
            "These have no wheel for the target, and are built on installing:"
            f" {join_names(sources, 12)}."
        )
    return notes


def _compiling_notes(db: Database, choice: Choice) -> list[str]:
    compiling, notes = choice.solution.compiling, []
    gpus = f"compute capability {' '.join(compiling.architectures)}"
    target = gpus if compiling.architectures else "the CPU"
    if names := [unquote(name).rpartition("/")[2] for name in compiling.on_installing]:
        known = filter(None, map(db.extensions.named, names))
        slow = [extension.name for extension in known if extension.takes_hours]
        note = f"These are compiled against torch on installing, for {target}:"
        hours = f" {join_names(slow)} can take hours; the result is cached." if slow else ""
        notes.append(f"{note} {join_names(names, 12)}.{hours}")
    if compiling.on_running:
        notes.append(
            f"These compile code as they run, for {target}: {join_names(compiling.on_running)}."
        )
    if compiling.lacks:
        notes.append(
            f"For that, the lock lacks {'; and '.join(compiling.lacks)}. This machine's own will be"
            " used, as from `module load cuda gcc`."
        )
    return notes


def _catalog_notes(near: Entry | None, choice: Choice) -> list[str]:
    if near is None or not choice.candidate.is_near:
        return []
    if near.is_solved_by(choice.solution):
        return [f"This is the catalog's entry {near.name}, verified {near.verified}."]
    return [
        f"This stack starts from the catalog's verified entry {near.name}, but is not itself"
        " verified. --latest solves afresh."
    ]
