"""The planner of `up`, `add`, `remove` and `update`. Each of its plans is a whole lock."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from envfix.base.errors import BuildFailed, EnvfixError, NotServed, Unfit
from envfix.base.progress import QUIET, Progress
from envfix.base.text import join_names
from envfix.environment.reader import Environment
from envfix.host.model import Host
from envfix.install.passed_stages import write_proof
from envfix.install.plan import InstallRequest
from envfix.install.state import was_installed
from envfix.lock import announce, formats, on_disk
from envfix.lock.formats import Format
from envfix.lock.model import Lock
from envfix.lock.obtain import SolveOptions, obtain
from envfix.lock.pins import Pins, carried_repairs
from envfix.lock.previous import PreviousLock
from envfix.lock.project_change import ProjectChange
from envfix.lock.recorded import named_packages, recorded_repairs
from envfix.packages.changes import changes
from envfix.packages.demand import Demand
from envfix.packages.names import TORCH_NAMES
from envfix.packages.stack import Package
from envfix.packages.versions import OLDEST_GLIBC, major_minor
from envfix.repair.model import MOST_TRIALS, WHOLE, Problem, Remedy, RepairAttempt, RepairPlan
from envfix.repair.proof import Prover

# For the imports of one stack.
_MOST_ROUNDS = 5
_MOST_SOLVES = 12
_MOST_OTHER_STACKS = 2

LockPlan = RepairPlan[InstallRequest]


@dataclass
class _Search:
    """What is remembered from round to round, for one torch and Python."""

    rounds_left: int = _MOST_ROUNDS
    solves_left: int = _MOST_SOLVES
    trials_left: int = MOST_TRIALS
    spent: list[Remedy] = field(default_factory=list)  # did not solve, or did not help


@dataclass(kw_only=True)
class LockPlanner:
    change: ProjectChange
    prefix: Path
    host: Host
    form: Format
    progress: Progress
    may_repair: bool = True
    prover: Prover | None = None  # of the last attempt, for trials of other releases

    def __post_init__(self) -> None:
        self.db, self.task, self.previous = (
            self.change.db,
            self.change.task,
            self.change.own.previous,
        )
        self.is_follow_up = self.task.command.is_follow_up  # it tells only what is new
        self._path, self._options = self.task.command.path, self.task.command.options
        self._old_text = self.change.target.text  # what the lock's file held when the command began
        self._request = self.task.request
        self._search = _Search()
        self._failed: list[Package] = []  # in a burn-in
        self._is_as_on_disk = self._was_installed = False
        self._use_catalog = True

    def first_plan(self) -> LockPlan:
        lock = self.change.lock
        self._request = replace(self._request, repairs=self._repairs_of(lock))
        self._is_as_on_disk = bool(self.change.kept) and lock == self.change.target.lock
        if self.previous:
            self.task.ask_about_sources(self.db, self.previous.lock, lock, self.progress)
        self._was_installed = was_installed(lock, self.prefix)
        return RepairPlan(self._installing(lock, self._old_text if self._is_as_on_disk else None))

    def _repairs_of(self, lock: Lock) -> tuple[Demand, ...]:
        return carried_repairs(self.db, self._request, PreviousLock(lock))

    def announce(self, plan: LockPlan) -> None:
        new = plan.edit.lock
        if old := self._uninstalled_lock(plan.edit.text):
            difference = changes(old.stack, new.stack)
            announce.show_changes(self.progress, self._path, difference, named_packages(new))
            announce.ask_about_named(self.progress, old, new, difference, self.task.unwanted)
        previous = self.previous
        if not self.is_follow_up or not previous or previous.moving or self._options.latest:
            return
        # One small package can force another torch or Python, which few would expect.
        if _moved_torch_or_python(previous.lock, new):
            self.progress.ask(f"this moves {previous.lock.meta.stack} to {new.meta.stack}")

    def problems(self, attempt: RepairAttempt[InstallRequest]) -> list[Problem]:
        proof = attempt.proof
        has_evidence = proof.faults.imports or proof.stack_errors
        if not self.may_repair or not (has_evidence or isinstance(attempt.error, BuildFailed)):
            return []
        # Few runs need what these import.
        from envfix.lock.backends.releases import PypiReleases
        from envfix.repair.remedies import problems_of
        from envfix.repair.trials import Trials

        assert attempt.plan
        lock, glibc = attempt.plan.edit.lock, self.host.glibc or OLDEST_GLIBC
        releases = PypiReleases(
            lock.platform, glibc, self._pins.indexes, offline=self._options.offline
        )
        environment, relax = Environment.read(self.prefix), self._request.relax
        with self.progress.step("Looking for a repair"):
            trials = None
            if self.prover and self.change.may_lock_again and self._search.rounds_left:
                trials = Trials(self.prover, self._options.offline, self._search.trials_left)
            found = list(
                problems_of(
                    self.db,
                    attempt,
                    environment,
                    releases,
                    lock,
                    self._pins,
                    relax=relax,
                    trials=trials,
                )
            )
        self._search.trials_left = trials.left if trials else 0
        return found

    def kept(self, attempt: RepairAttempt[InstallRequest]) -> None:
        write_proof(self.prefix, attempt.proof.passed)

    def plan(
        self, current: RepairAttempt[InstallRequest], useless: Sequence[Remedy]
    ) -> LockPlan | None:
        assert current.plan
        self._search.spent += useless
        edit = current.plan.edit
        if isinstance(current.error, NotServed) and edit.lock.meta.catalog and self._use_catalog:
            self.progress.notice(
                f"The channel lacks part of the catalog's stack ({current.error.message})."
                " Solving with what it has."
            )
            self._use_catalog = self._is_as_on_disk = False
            return RepairPlan(self._installing(self._new_lock()))
        ways = {
            "damage": self._with_files_restored,
            "build": self._with_other_release,
            "import": self._with_imports_repaired,
            "stack": self._with_other_stack,
        }
        for kind, way in ways.items():
            problems = [each for each in current.problems if each.kind == kind]
            is_allowed = self.change.may_lock_again or kind == "damage"
            if problems and is_allowed and (plan := way(edit, problems)):
                # Files that had to be restored stay so, whatever else is tried.
                restore = edit.restore | plan.edit.restore
                return replace(plan, edit=replace(plan.edit, restore=restore))
        return None

    def _with_files_restored(
        self, failing: InstallRequest, problems: Sequence[Problem]
    ) -> LockPlan | None:
        (remedy,) = problems[0].remedies
        names = frozenset(demand.name for demand in remedy.demands)
        if remedy in self._search.spent or names <= failing.restore:
            return None
        self.progress.notice(f"{problems[0].description}. Trying with the package's own.")
        return RepairPlan(replace(failing, restore=names), {WHOLE: remedy})

    def _with_other_release(
        self, failing: InstallRequest, problems: Sequence[Problem]
    ) -> LockPlan | None:
        if self._is_as_on_disk:
            return None
        for remedy in self._untried(problems[0], failing.lock):
            (demand,) = remedy.demands
            self.progress.notice(
                f"{problems[0].description}. Trying {demand.name}{demand.versions}."
            )
            try:
                solved = self._solved_near(failing.lock, [demand])
            except Unfit:
                self._search.spent.append(remedy)
            else:
                return RepairPlan(self._installing(solved), {WHOLE: remedy})
        return None

    def _with_imports_repaired(
        self, failing: InstallRequest, problems: Sequence[Problem]
    ) -> LockPlan | None:
        search, lock = self._search, failing.lock
        if not search.rounds_left:
            return None
        search.rounds_left -= 1
        self.progress.notice(
            f"Cannot import or use {join_names(each.subject for each in problems)}."
        )
        options = {problem.subject: self._untried(problem, lock) for problem in problems}
        chosen = {name: remedies[0] for name, remedies in options.items() if remedies}
        solved = self._solved(lock, chosen) if len(_demands(chosen.values())) > 1 else None
        if solved is None:
            solved, chosen = self._solved_one_by_one(lock, options)
        if solved is None:
            self._give_up(problems)
            return None
        return RepairPlan(self._installing(solved), chosen, is_last=not search.rounds_left)

    def _with_other_stack(
        self, failing: InstallRequest, problems: Sequence[Problem]
    ) -> LockPlan | None:
        culprit = problems[0].remedies[0].avoid
        # An environment that holds the lock already is not swapped for another stack.
        if culprit is None or self._was_installed or len(self._failed) == _MOST_OTHER_STACKS:
            return None
        self._failed.append(culprit)
        self._search, self._is_as_on_disk = _Search(), False
        self.progress.notice(f"{problems[0].description}. Locking around it.")
        try:
            return RepairPlan(self._installing(self._new_lock()))
        except Unfit as error:
            self.progress.notice(f"No other stack meets the request: {error.message}")
            return None

    def _untried(self, problem: Problem, lock: Lock) -> list[Remedy]:
        made = set(recorded_repairs(lock))
        return [
            remedy
            for remedy in problem.remedies
            if remedy not in self._search.spent
            and not made.issuperset(remedy.demands)
            and (self._request.relax or not remedy.moves_a_pin)
        ]

    def _solved_one_by_one(
        self, lock: Lock, options: Mapping[str, Sequence[Remedy]]
    ) -> tuple[Lock | None, dict[str, Remedy]]:
        """Takes each requirement's first remedy that solves together with those before it."""
        solved: Lock | None = None
        chosen: dict[str, Remedy] = {}
        for name, remedies in options.items():
            for remedy in remedies:
                if not set(remedy.demands) <= set(_demands(chosen.values())):
                    if remedy in self._search.spent:
                        continue
                    larger = self._solved(lock, {**chosen, name: remedy})
                    if larger is None:
                        self._search.spent.append(remedy)
                        continue
                    solved = larger
                chosen[name] = remedy
                break
        return solved, chosen

    def _solved(self, lock: Lock, chosen: Mapping[str, Remedy]) -> Lock | None:
        """None, with a notice, if the remedies do not solve or would change too much."""
        if not self._search.solves_left:
            return None
        self._search.solves_left -= 1
        demands = _demands(chosen.values())
        listing = join_names(map(str, demands), 12)
        try:
            with self.progress.step(f"Solving with a repair: {listing}"):
                solved = self._solved_near(lock, demands)
        except EnvfixError as error:
            self.progress.notice(f"Dropped, as it does not solve: {listing} ({error.message})")
            return None
        if objection := self._objection(lock, solved, list(chosen.values())):
            self.progress.notice(f"Dropped, as it {objection}: {listing}")
            return None
        return solved

    def _objection(self, old: Lock, new: Lock, remedies: Sequence[Remedy]) -> str | None:
        """Under --relax the solver gives up whatever it must for a repair."""
        if new.digest == old.digest:
            return "changes nothing"
        if len(new.meta.left_out) > len(old.meta.left_out):
            return "would leave a requirement out"
        moved = self._pins.unmet_by(new) - self._pins.unmet_by(old)
        if moved and not any(remedy.moves_a_pin for remedy in remedies):
            return f"would move the pin on {join_names(sorted(moved))}"
        if any(demand.name == "python" for demand in _demands(remedies)):
            return None  # an older Python may need an older torch too
        move = _moved_torch_or_python(old, new)
        return f"would move {move}" if move else None

    def _give_up(self, problems: Iterable[Problem]) -> None:
        of_pins = [remedy for each in problems for remedy in each.remedies if remedy.moves_a_pin]
        if of_pins and not self._request.relax:
            self.progress.notice(
                f"No repair is within the pins. --relax would try to {of_pins[0]}."
            )
        else:
            self.progress.notice("There is no repair left to try.")

    def _solved_near(self, failing: Lock, demands: Sequence[Demand]) -> Lock:
        """Keeps what it can of the lock that failed, with its repairs."""
        # A new limit comes from a failure under the old one, so it takes that one's place.
        limited = {demand.name for demand in demands if demand.action == "limit"}
        staying = [
            demand
            for demand in recorded_repairs(failing)
            if demand.action != "limit" or demand.name not in limited
        ]
        return obtain(
            self.db,
            replace(self._request, repairs=(*staying, *demands)),
            self.task.machines,
            self._path.parent,
            SolveOptions(offline=self._options.offline),
            QUIET,
            kept=PreviousLock(failing),
            use_catalog=False,
        ).lock

    def _new_lock(self) -> Lock:
        return self.change.obtained(
            self._request, self.previous, self._failed, use_catalog=self._use_catalog
        ).lock

    def _installing(self, lock: Lock, text: str | None = None) -> InstallRequest:
        text, excused = text or formats.render(lock, self.form), self.task.unwanted
        if old := self._uninstalled_lock(text):  # `announce` asks about these
            excused |= {package.name for package in changes(old.stack, lock.stack).removed}
        return InstallRequest(
            lock=lock,
            text=text,
            base=self._path.parent,
            lock_file=self._path,
            old_text=self._old_text,
            edits=self.change.files_with(lock),
            excused=excused,
        )

    def _uninstalled_lock(self, new_text: str) -> Lock | None:
        """The lock that is to be replaced, unless the environment's changes will show the same."""
        text = on_disk.text_at(self._path)
        old = on_disk.lock_in(text) if text != new_text else None
        return old if old and not was_installed(old, self.prefix) else None

    @cached_property
    def _pins(self) -> Pins:
        return Pins(self.db, self._request, self.host.platform)


def _demands(remedies: Iterable[Remedy]) -> list[Demand]:
    return list(dict.fromkeys(demand for remedy in remedies for demand in remedy.demands))


def _moved_torch_or_python(old: Lock, new: Lock) -> str | None:
    """The first move of either to another series, in words."""
    for move in changes(old.stack, new.stack).moved:
        is_either = move.new.name in (*TORCH_NAMES, "python")
        if is_either and major_minor(move.old.version) != major_minor(move.new.version):
            return f"{move.old} to {move.new.version}"
    return None
