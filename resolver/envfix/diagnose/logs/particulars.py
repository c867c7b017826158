"""Starts a remedy with what this log says: the package, rank, node, path or size."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envfix.base.text import join_names, plural
from envfix.diagnose.logs import rules
from envfix.diagnose.logs.blame import MISSING_MODULE
from envfix.diagnose.logs.clues import Clue, Weight
from envfix.diagnose.logs.lines import quoted
from envfix.diagnose.logs.tracebacks import LoggedException
from envfix.knowledge.finding import Finding
from envfix.packages.names import CONDA_TORCH
from envfix.packages.stack import Package, Stack, normalised

_LIBRARY = re.compile(r"-packages/([A-Za-z]\w*)")
_NAMED_MODULE = re.compile(r"(?:from|module|named) '([A-Za-z]\w*)")
_ENVIRONMENT = re.compile(r"(/\S+)/lib/python(3\.[0-9]+)/(?:site|dist)-packages/")
_REPORTING_RANK = re.compile(r"(?:\bRank |\[rank=)([0-9]{1,9})\]")
_SLURM_JOB = re.compile(r"(?:StepId=|in step |JOB |STEP |/job)([0-9]+)")
_LINES_BELOW = 6
_MOST_READINGS = 2


def with_particulars(
    finding: Finding, root: Clue, clues: Sequence[Clue], stack: Stack | None
) -> Finding:
    sentences = [*_from_the_text(finding, root), *_absent_ranks(finding, clues)]
    if root.raised:
        sentences += _of_the_exception(finding, root.raised, stack)
    remedy = " ".join([*sentences, finding.remedy, *_other_readings(root, clues)])
    missing = MISSING_MODULE.search(root.quote)
    if package := missing and rules.exceptions().packages.get(missing[1].partition(".")[0]):
        remedy = remedy.replace("NAME", package)
    if job := _SLURM_JOB.search(root.quote):
        remedy = remedy.replace("-j JOB", f"-j {job[1]}")
    return replace(finding, remedy=remedy)


def _from_the_text(finding: Finding, root: Clue) -> Iterator[str]:
    """Each named part is told once, by the first rule that has it."""
    texts = [each.text for each in reversed(root.raised.chain)] if root.raised else []
    texts += [line.prefix + line.text for line in root.log.lines[root.at : root.at + _LINES_BELOW]]
    text = "\n".join(texts)
    told: set[str] = set()
    for rule in rules.particulars():
        found = finding.cause in rule.causes and re.search(rule.pattern, text)
        if found and told.isdisjoint(found.groupdict()):
            told.update(found.groupdict())
            parts = {name: quoted(part) for name, part in found.groupdict().items()}
            yield rule.says.format(**parts)


def _other_readings(root: Clue, clues: Sequence[Clue]) -> Iterator[str]:
    """The advisories that know the same error, and are less likely."""
    others = {
        clue.finding.id
        for clue in clues
        if clue.signature and clue.event is root.event and clue.weight != Weight.HARMLESS
    }
    if named := sorted(others - {root.finding.id})[:_MOST_READINGS]:
        commands = " or ".join(f"`envfix db show {other}`" for other in named)
        yield f"If that is not it, see {commands}."


def _absent_ranks(finding: Finding, clues: Sequence[Clue]) -> Iterator[str]:
    """The ranks that report a time-out were waiting for those that do not."""
    if finding.id != "collective-timeout":
        return
    waiting = set()
    for clue in clues:
        if clue.finding.id == finding.id and clue.event:
            stated = _REPORTING_RANK.search(clue.event.text)
            waiting.add(int(stated[1]) if stated else clue.rank)
    ranks = sorted(rank for rank in waiting if rank is not None)
    if not ranks:
        return
    yield f"{_ranks(ranks).capitalize()} waited."
    absent = sorted(set(range(min(ranks[-1], 100_000))).difference(ranks))
    if absent and len(absent) <= len(ranks):
        yield f"The log has no time-out from {_ranks(absent)}: look there first."


def _ranks(ranks: Sequence[int]) -> str:
    noun = plural(len(ranks), "rank").split()[1]
    return f"{noun} {join_names(map(str, ranks), 8)}"


def _of_the_exception(
    finding: Finding, raised: LoggedException, stack: Stack | None
) -> Iterator[str]:
    if finding.cause == "user-code":
        own = [frame for frame in raised.frames if not frame.is_library]
        if own and (number := re.search(r"(?:line |\.py:)([0-9]+)", own[-1].text)):
            yield f"The last line of your own code was {quoted(own[-1].file)}:{number[1]}."
        return
    missing = MISSING_MODULE.search(raised.text)
    paths = " ".join([*(frame.file for frame in raised.frames), raised.text])
    if finding.cause == "missing-package" and missing:
        yield from _of_missing_module(missing[1].partition(".")[0], stack)
    elif finding.cause == "library-mismatch":
        modules = _LIBRARY.findall(paths)[-2:] + _NAMED_MODULE.findall(raised.text)
        if "undefined symbol" in raised.text and re.search("c10|torch|2at", raised.message):
            modules.append("torch")
        if packages := [_described(module, stack) for module in dict.fromkeys(modules)]:
            yield f"The error involves {join_names(packages)}."
    else:
        return
    if environment := _ENVIRONMENT.search(paths):
        yield f"The job ran in {quoted(environment[1])}, with Python {environment[2]}."
        pythons = stack.named("python") if stack else []
        if pythons and not pythons[0].version.startswith(f"{environment[2]}."):
            yield f"The environment that you named is another: it has {pythons[0]}."


def _of_missing_module(module: str, stack: Stack | None) -> Iterator[str]:
    if package := rules.exceptions().packages.get(module):
        yield f"Its package is called {package}."
    if stack is None:
        return
    if installed := _installed(module, stack):
        yield f"The environment that you named has {installed}, so the job ran in another."
    else:
        yield "The environment that you named has no package of that name."


def _described(module: str, stack: Stack | None) -> str:
    installed = _installed(module, stack) if stack else None
    return str(installed or rules.exceptions().packages.get(module, module))


def _installed(module: str, stack: Stack) -> Package | None:
    names = [normalised(module), module, rules.exceptions().packages.get(module, module)]
    if module == "torch":
        names.append(CONDA_TORCH)
    return next(iter(stack.named(*names)), None)
