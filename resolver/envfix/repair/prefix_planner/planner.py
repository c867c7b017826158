"""The planner of `fix`. Each of its plans is the smallest change to the environment as it is."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace

from envfix.check.fit import build_in
from envfix.environment.search_path import USER_SITE_LAST, USER_SITE_LAST_TEXT, PathOrigin
from envfix.environment.survey import survey
from envfix.install import preload
from envfix.install.plan import PrefixChange
from envfix.knowledge.finding import Finding, errors_among
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.releases import PypiReleases
from envfix.packages.accelerator import CPU
from envfix.packages.changes import changes
from envfix.repair.examined import ExaminedPrefix
from envfix.repair.model import Problem, Remedy, RepairAttempt, RepairPlan
from envfix.repair.prefix_planner import relocation
from envfix.repair.prefix_planner.search import NoRepair, Solved, smallest_repair, solve
from envfix.repair.proof import Proof, Prover
from envfix.repair.remedies import problems_of, symptoms
from envfix.repair.trials import Trials

_MOST_ROUNDS = 4
_MOST_ONE_BY_ONE = 10
_MOST_LINES = 3  # of evidence
_OLD_CXX_RUNTIME = "libstdcxx-glibcxx-too-old"
# Each is tried only if those before it leave nothing new to change.
_KINDS = (("damage",), ("metadata",), ("metadata", "import"))

PrefixPlan = RepairPlan[PrefixChange]


class PrefixPlanner:
    """Every plan starts from what was committed last, and holds all that has been learnt since."""

    def __init__(self, examined: ExaminedPrefix, prover: Prover) -> None:
        self._examined, self._environ, self._progress = examined, prover.environ, examined.progress
        self._trials = Trials(prover, examined.offline)
        self._proof = Proof()  # of `examined`
        self._rounds_left = _MOST_ROUNDS
        self._spent: list[Remedy] = []
        self._tried: list[tuple[PrefixChange, list[Problem]]] = []  # each with what it was for

    def first_plan(self, proof: Proof) -> PrefixPlan | None:
        """None if no change would help. Raises NoRepair if only a new environment would."""
        self._proof = proof
        start = RepairAttempt[PrefixChange](None, proof)
        # Trials take long, so what the files and the metadata show goes first.
        plain = [each for each in self._problems(start, None) if each.kind != "import"]
        return self._plan(plain, []) or (
            self._plan(self.problems(start), []) if proof.failures else None
        )

    def show(self, plan: PrefixPlan) -> None:
        examined, edit, notice = self._examined, plan.edit, self._progress.notice
        difference = changes(examined.survey.stack, edit.stack)
        notice(f"The repair of {examined.survey.prefix}:")
        for line in difference.lines():
            notice(f"  {line}")
        changed = {*difference.added, *(move.new for move in difference.moved)}
        for package in (*(each.package for each in edit.conda), *(x.package for x in edit.pypi)):
            if package not in changed:
                notice(f"  = {package}, installed again")
        if not difference and (edit.conda or edit.pypi):
            notice("  That comes first. If errors remain, `fix` then proposes other versions.")
        if any(name.startswith("bin/") for name in edit.files):
            notice(f"  Its programs use it, and no longer {examined.examination.former_place}.")
        if edit.preload:
            notice("  Its Python loads the newest C++ runtime at hand before any import.")
        if any(name.endswith(USER_SITE_LAST) for name in edit.files):
            notice("  The environment's packages go before those of the user site.")
        # On a login node nothing else shows that the environment is for GPUs.
        before, after = (
            examined.examination.build,
            build_in(examined.db, edit.stack, examined.target.platform),
        )
        if before and before.toolkit and after and after.accelerator == CPU and examined.gpus != 0:
            self._progress.warning(
                f"{after} replaces {before}. If the environment is for GPU nodes, add --gpus 1"
            )

    def show_errors(self, findings: Sequence[Finding]) -> None:
        """And the one warning for which `fix` changes packages."""
        of_functions = [each for each in findings if each.id == "function-will-fail"]
        for finding in (*errors_among(findings), *of_functions):
            self._progress.notice(f"Found: {finding.summary} [{finding.id}]")
            lines = finding.evidence
            if finding.id == "smoke-failed":  # the command, and the end of its output
                lines = (lines[0], *lines[1:][-1:])
            for line in lines[:_MOST_LINES]:
                self._progress.notice(f"  | {line}")

    def announce(self, plan: PrefixPlan) -> None:
        self.show(plan)
        prefix = self._examined.survey.prefix
        self._progress.ask(f"this changes {prefix}, and is taken back unless it passes the proof")

    def problems(self, attempt: RepairAttempt[PrefixChange]) -> list[Problem]:
        return self._problems(attempt, self._trials if self._rounds_left else None)

    def _problems(
        self, attempt: RepairAttempt[PrefixChange], trials: Trials | None
    ) -> list[Problem]:
        if not attempt.proof.faults.imports and not attempt.proof.stack_errors:
            return []
        examined = self._examined.read_again(self._environ) if attempt.plan else self._examined
        releases = PypiReleases(examined.target.platform, examined.glibc, offline=examined.offline)
        with self._progress.step("Looking for a repair"):
            found = problems_of(
                examined.db, attempt, examined.environment, releases, examined, trials=trials
            )
            return [replace(each, remedies=_in_place(examined, each.remedies)) for each in found]

    def kept(self, attempt: RepairAttempt[PrefixChange]) -> None:
        self._examined, self._proof = self._examined.read_again(self._environ), attempt.proof

    def plan(
        self, current: RepairAttempt[PrefixChange], useless: Sequence[Remedy]
    ) -> PrefixPlan | None:
        self._spent += useless
        is_mended = current.is_kept and not current.proof.faults.imports
        if current.error or is_mended or not self._rounds_left:
            return None
        learnt, problems = [], list(current.problems)
        if current.plan is None:
            problems = self.problems(current)
        elif not current.is_kept:
            learnt = next(each for edit, each in self._tried if edit is current.plan.edit)
            # They are about packages that the repair replaces, so that must not end them.
            problems = [replace(each, ends_with=()) for each in problems]
        try:
            plan = self._plan(problems, learnt)
        except NoRepair:  # it is too late for a new environment: report the best so far
            return None
        if plan and not useless:
            self.show_errors(current.proof.early_findings)
        return plan

    def _plan(self, problems: Sequence[Problem], learnt: list[Problem]) -> PrefixPlan | None:
        former_place = self._examined.examination.former_place
        if former_place and self._examined.environment.conda:
            raise NoRepair(f"it was made in {former_place}, and conda's packages cannot be moved")
        known = {each.description for each in learnt}
        untried = [self._untried(each) for each in problems if each.description not in known]
        for kinds in _KINDS:
            new = [each for each in untried if each.kind in kinds and each.remedies]
            if kinds != ("metadata",) and not any(each.kind == kinds[-1] for each in new):
                continue
            with self._progress.step("Looking for the smallest repair"):
                solved = self._solved(new, learnt)
            if solved is None or _is_empty(solved.edit):
                continue
            if any(solved.edit == edit for edit, _ in self._tried):
                continue
            return self._remembered(solved, new, learnt)
        return None

    def _untried(self, problem: Problem) -> Problem:
        remedies = tuple(each for each in problem.remedies if each not in self._spent)
        return replace(problem, remedies=remedies)

    def _solved(self, new: list[Problem], learnt: list[Problem]) -> Solved | None:
        if new and new[0].kind == "damage" and not learnt:
            try:  # alone, since the damage may explain all else
                return solve(self._examined, new[0].remedies)
            except Unsolvable:
                return None
        examined, proof, files = self._examined, self._proof, {}
        prefix, site = examined.survey.prefix, examined.survey.site
        failing = [*proof.faults.imports, *(("torch", "numpy") if proof.stack_errors else ())]
        if site and _user_site_is_in_the_way(examined, failing):
            examined = replace(examined, survey=survey(prefix, self._environ, user_site_last=True))
            files[str(site.relative_to(prefix) / USER_SITE_LAST)] = USER_SITE_LAST_TEXT.encode()
        if former_place := examined.examination.former_place:
            files |= relocation.programs_for(prefix, former_place)
        shown = self._shown_advisories()
        solved = _mending_most(examined, list(symptoms.of_files(examined)), [*learnt, *new], shown)
        needs_preload = _OLD_CXX_RUNTIME in shown and preload.is_due(prefix)
        return replace(solved, edit=replace(solved.edit, files=files, preload=needs_preload))

    def _remembered(self, solved: Solved, new: list[Problem], learnt: list[Problem]) -> PrefixPlan:
        """A guess that helps is made again in later plans, and no other in its place."""
        guesses, learnt = {}, list(learnt)
        for problem in new:
            chosen = [each for each in problem.remedies if each in solved.remedies]
            if problem.kind == "metadata":
                learnt.append(problem)
            elif chosen:
                guesses[problem.subject] = chosen[0]
                learnt.append(replace(problem, remedies=(chosen[0],)))
        self._tried.append((solved.edit, learnt))
        self._rounds_left -= 1
        return RepairPlan(solved.edit, guesses, is_last=not self._rounds_left)

    def _shown_advisories(self) -> set[str]:
        """Those that a failure has given evidence for, beyond the versions."""
        imports = self._proof.imports
        failed = {failure.target for failure in imports.failures.values()} if imports else set()
        revealed = {
            name
            for name, by_package in self._examined.db.imports.revealed_by.items()
            if any(failed.intersection(targets) for targets in by_package.values())
        }
        faults = self._proof.faults
        return revealed | faults.errors | faults.import_errors


def _in_place(examined: ExaminedPrefix, remedies: Sequence[Remedy]) -> tuple[Remedy, ...]:
    """Those that this environment can take, with each package left to the tool that has it."""
    found = []
    for remedy in remedies:
        needs_conda = any(demand.is_conda for demand in remedy.demands)
        moves_python = any(
            (each.action, each.name) == ("limit", "python") for each in remedy.demands
        )
        if moves_python or (needs_conda and not examined.environment.conda):
            continue
        demands = tuple(
            examined.moving(each.name, each.versions) if each.action == "limit" else each
            for each in remedy.demands
        )
        found.append(replace(remedy, demands=demands))
    return tuple(found)


def _is_empty(edit: PrefixChange) -> bool:
    return not (edit.conda or edit.pypi or edit.outgoing or edit.files or edit.preload)


def _mending_most(
    examined: ExaminedPrefix, certain: list[Problem], likely: list[Problem], shown: Collection[str]
) -> Solved:
    """A conflict that cannot be settled is no reason to leave the rest as it is."""
    if likely:
        with contextlib.suppress(NoRepair):
            return smallest_repair(examined, [*certain, *likely], shown)
    taken, solved = certain, smallest_repair(examined, certain, shown)
    for problem in likely[:_MOST_ONE_BY_ONE] if len(likely) > 1 else ():
        with contextlib.suppress(NoRepair):
            solved = smallest_repair(examined, [*taken, problem], shown)
            taken = [*taken, problem]
    return solved


def _user_site_is_in_the_way(examined: ExaminedPrefix, failing: Sequence[str]) -> bool:
    places = examined.survey.places
    sources = [place.source for place in places]
    if PathOrigin.USER_SITE not in sources or PathOrigin.OWN not in sources:
        return False
    if sources.index(PathOrigin.OWN) < sources.index(PathOrigin.USER_SITE):
        return False
    user_site = places[sources.index(PathOrigin.USER_SITE)].folder
    there = {each.name for each in examined.survey.intruders if each.place.folder == user_site}
    is_behind_a_failure = bool(there & examined.dependencies.below(*failing))
    return user_site in examined.examination.harmful_folders or is_behind_a_failure
