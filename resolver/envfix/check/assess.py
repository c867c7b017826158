"""Judges a stack on some hosts, without running anything. Every command asks here."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from envfix.base.text import join_names
from envfix.check import extension_fit, remedies
from envfix.check.consistency import inconsistencies
from envfix.check.fit import build_in, stack_fit
from envfix.check.needs import Needs
from envfix.check.relock import HostFiles
from envfix.host import hostlist
from envfix.host.model import Host, ReportedHost
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.conditions import Match, Situation, match_of, matches
from envfix.knowledge.database import Database
from envfix.knowledge.facts import facts_of
from envfix.knowledge.finding import Finding, Skipped, errors_among, ranked
from envfix.packages.accelerator import CPU, Unsupported
from envfix.packages.stack import Listing, Package, Stack
from envfix.packages.versions import NEWEST_GLIBC, major_minor

_COMPANIONS = "torchvision-mismatch"
_NEWEST_PYTHON = 20
_NODES_SPELLED_OUT = 8


@dataclass(frozen=True)
class Assessment:
    """`findings` has all that was found. The later fields hold the parts that decide something."""

    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...]
    unmet_needs: tuple[Finding, ...]  # why the stack cannot be installed
    misfits: tuple[Finding, ...]  # why its torch, cuDNN or NCCL does not suit a driver or a GPU
    matches: tuple[Match, ...]  # the advisories that apply, also those that wait for evidence
    # Warnings of security stop no job. They are not among `findings`: `lock` and `check` add them.
    vulnerabilities: tuple[Finding, ...]

    def known_bugs(self, allowed: Collection[str] = ()) -> list[Match]:
        """The advisories that a lock must escape, unless they are `allowed`."""
        return [
            match for match in self.matches if match.rules_out and match.advisory.id not in allowed
        ]

    def objections(self, allowed: Collection[str] = ()) -> list[Finding]:
        """The errors that another stack could escape, as against faults of a machine."""
        bugs = [match.finding() for match in self.known_bugs(allowed)]
        return [*self.unmet_needs, *errors_among(self.misfits), *bugs]


def assess(
    db: Database,
    stack: Stack,
    hosts: Sequence[Host],
    gpus: int | None,
    environ: Mapping[str, str] | None,
    *,
    needs: Needs | None = None,
    build: TorchBuild | None = None,
    host_files: HostFiles | None = None,
) -> Assessment:
    """Judges `stack` for a job that uses `gpus` GPUs of each host; with None, all of them.

    `environ` is None where the job's variables are not known. `needs` are those of the stack's
    lock, and `build` is for a caller who knows more of its torch than the tables do.
    `host_files` are for a remedy to name.
    """
    stack_build = build or build_in(db, stack, hosts[0].platform)
    unmet, misfits, advisories, vulnerabilities = _ByNode(), _ByNode(), _ByNode(), _ByNode()
    met: list[Match] = []
    skipped: list[Skipped] = []
    for host, nodes in _distinct(hosts):
        situation = Situation(facts_of(host, gpus), stack, environ)
        for match in matches(db, situation):
            met.append(match)
            if match.advisory.needs_evidence:
                continue
            if match.advisory.cause == "security" and not match.rules_out:
                vulnerabilities.add([match.finding()], ())
            else:
                advisories.add([_with_escape(db, stack, stack_build, match)], nodes)
        if needs:
            unmet.add(needs.unmet(db, host), nodes)
        if stack_build:
            count = _gpus_of(host) if gpus is None else gpus
            found, unjudged = stack_fit(db, host, stack, count, build)
            misfits.add([*found, *_cpu_build_for_gpus(db, host, stack_build, gpus)], nodes)
            advisories.add(_too_few_gpus(db, host, gpus), nodes)
            if count:
                advisories.add(list(extension_fit.findings_on(db, stack, stack_build, host)), nodes)
            skipped += unjudged
            skipped += _unseen_gpus(host, stack_build, gpus)
            skipped += _unseen_python(db, situation, stack_build)
            skipped += _unseen_glibc(db, situation, host, gpus)

    if isinstance(stack, Listing):
        skipped += [Skipped(what, reason) for what, reason in stack.doubts.items()]
    unfit = misfits.findings()
    findings = advisories.findings()
    if stack_build is None:
        skipped.append(
            Skipped("torch", "the environment has no torch, or its version is not shown")
        )
    else:
        inconsistent = list(inconsistencies(db, stack, stack_build, hosts[0].platform))
        if unfit:
            # One other torch must suit all hosts. It brings its own companions, and a command
            # that mended those for the present torch would undo it.
            actions = remedies.other_torch(db, stack, stack_build, hosts, gpus, host_files)
            unfit = [finding.mended_by(*actions) for finding in unfit]
            inconsistent = [
                finding.mended_by(*actions) if actions and finding.id == _COMPANIONS else finding
                for finding in inconsistent
            ]
        findings += [*unfit, *inconsistent, *extension_fit.findings_beside(db, stack, stack_build)]
    return Assessment(
        findings=ranked([*findings, *unmet.findings()]),
        skipped=tuple(dict.fromkeys(skipped)),
        unmet_needs=ranked(unmet.findings()),
        misfits=ranked(unfit),
        matches=tuple(met),
        vulnerabilities=ranked(vulnerabilities.findings()),
    )


def _gpus_of(host: Host) -> int:
    """A text that shows a driver comes from a machine with a GPU, though it may not name it."""
    if isinstance(host, ReportedHost) and (host.driver or host.cuda):
        return len(host.gpus) or 1
    return len(host.gpus)


def _distinct(hosts: Sequence[Host]) -> list[tuple[Host, list[str]]]:
    """Each kind of host once, with the names of its nodes. A single host needs no name."""
    kinds: dict[str, tuple[Host, list[str]]] = {}
    for host in hosts:
        _, nodes = kinds.setdefault(repr(replace(host, hostname=None)), (host, []))
        if host.hostname and len(hosts) > 1:
            nodes.append(host.hostname)
    return list(kinds.values())


class _ByNode:
    """Collects findings, and puts the nodes that share a line of evidence in front of it."""

    def __init__(self) -> None:
        self._nodes: dict[Finding, dict[str, list[str]]] = {}

    def add(self, findings: Sequence[Finding], nodes: Sequence[str]) -> None:
        for finding in findings:
            lines = self._nodes.setdefault(replace(finding, evidence=()), {})
            for line in finding.evidence:
                lines.setdefault(line, []).extend(nodes)

    def findings(self) -> list[Finding]:
        return [
            replace(finding, evidence=tuple(_on(nodes, line) for line, nodes in lines.items()))
            for finding, lines in self._nodes.items()
        ]


def _on(nodes: Sequence[str], line: str) -> str:
    """Either way of writing the nodes suits Slurm's --exclude."""
    names = sorted(set(nodes))
    if len(names) > _NODES_SPELLED_OUT:
        return f"{hostlist.compress(names)}: {line}"
    return f"{','.join(names)}: {line}" if names else line


def _with_escape(db: Database, stack: Stack, build: TorchBuild | None, match: Match) -> Finding:
    is_foreign = build is not None and isinstance(build.accelerator, Unsupported)
    if is_foreign and not db.torch_family.isdisjoint(match.condition.packages):
        return match.finding()  # any command of ours would bring NVIDIA's builds
    return match.finding().mended_by(*remedies.escape(db, stack, match))


def _cpu_build_for_gpus(
    db: Database, host: Host, build: TorchBuild, gpus: int | None
) -> list[Finding]:
    """For a host that shows no GPU to hold the build against."""
    if build.accelerator != CPU or host.gpus:
        return []
    if gpus:
        evidence = f"{build} cannot use the {gpus} GPUs asked for"
    elif gpus is None and _gpus_of(host):
        evidence = f"{build} cannot use the GPU whose driver the text shows"
    else:
        return []
    return [db.advisories["cpu-only-torch"].finding([evidence])]


def _too_few_gpus(db: Database, host: Host, gpus: int | None) -> list[Finding]:
    were_counted = bool(host.gpus) and host.gpus[0].uuid is not None  # not only described
    if gpus and were_counted and len(host.usable_gpus) < gpus:
        evidence = f"{gpus} GPUs wanted, and {len(host.usable_gpus)} usable"
        return [db.advisories["too-few-gpus"].finding([evidence])]
    return []


def not_nvidia(build: TorchBuild) -> Skipped:
    return Skipped("GPU support", f"envfix is for NVIDIA only, and this is {build}")


def _unseen_gpus(host: Host, build: TorchBuild, gpus: int | None) -> Iterator[Skipped]:
    if isinstance(build.accelerator, Unsupported):
        yield not_nvidia(build)
        return
    if gpus == 0 or build.accelerator == CPU or host.driver_broken:
        return
    how = "give --host, or --gpu-model and --driver, or add the output of nvidia-smi to the text"
    reported = host if isinstance(host, ReportedHost) else ReportedHost(host.platform)
    if not host.gpus and reported.other_gpu:
        yield Skipped("GPU support", f"envfix is for NVIDIA only, and this is {reported.other_gpu}")
    elif not host.gpus:
        yield Skipped("GPU support", f"no GPU is known for {build}; {how}")
    elif not host.driver and not reported.cuda_available:
        yield Skipped("driver support", f"the driver's version is not known; {how}")


def _unseen_python(db: Database, situation: Situation, build: TorchBuild) -> Iterator[Skipped]:
    """pip does not list Python itself. That matters if one that runs this torch has a fatal bug."""
    if situation.stack.named("python"):
        return
    release = db.releases.of(build.version)
    oldest = major_minor(release.oldest_python)[1] if release else 0
    about_python = [
        advisory
        for advisory in db.advisories.values()
        if any("python" in condition.packages for condition in advisory.when)
    ]
    at_stake = set()
    for minor in range(oldest, _NEWEST_PYTHON):
        stack = Stack((Package("python", f"3.{minor}.0"), *situation.stack.packages))
        for advisory in about_python:
            match = match_of(db, advisory, replace(situation, stack=stack))
            if match and match.rules_out and "python" in match.condition.packages:
                at_stake.add(advisory.id)
    if at_stake:
        reason = "Python's version is not shown; add the output of `python --version`"
        yield Skipped(join_names(sorted(at_stake)), reason)


def _unseen_glibc(
    db: Database, situation: Situation, host: Host, gpus: int | None
) -> Iterator[Skipped]:
    """Few texts show their glibc. That matters if the stack has a fatal bug on a new one."""
    if host.glibc:
        return
    on_newest = replace(situation, facts=facts_of(replace(host, glibc=NEWEST_GLIBC), gpus))
    at_stake = [
        match.advisory.id
        for match in matches(db, on_newest)
        if match.rules_out and "glibc" in match.condition.host
    ]
    if at_stake:
        reason = "glibc's version is not shown; give --glibc, or add the output of `ldd --version`"
        yield Skipped(join_names(at_stake), reason)
