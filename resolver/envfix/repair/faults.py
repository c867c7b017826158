"""What a proof found wrong, and the one rule for keeping a change."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from envfix.burnin.requirements.importing import OWN_COMMAND


@dataclass(frozen=True)
class Faults:
    """The sets hold ids of findings. An environment that passed has the defaults."""

    # For each requirement that cannot be imported or used, its error. So too for `fix --smoke`.
    imports: Mapping[str, str] = field(default_factory=dict)
    import_errors: frozenset[str] = frozenset()  # of the requirements stage
    errors: frozenset[str] = frozenset()  # of `check`, the burn-in and --smoke
    machine_errors: frozenset[str] = frozenset()  # those that only an administrator can mend
    torch_fails: bool = False  # to import
    stopped_early: bool = False  # imports failed, so most of the burn-in was not run
    is_outdated: bool = False  # it may well work, but the user has asked for another lock
    is_absent: bool = False  # there is no environment yet

    @property
    def has_any(self) -> bool:
        return bool(self.imports or self.import_errors or self.errors or self.machine_errors)


def improves(before: Faults, after: Faults) -> bool:
    """Whether a change is to be kept: it has broken nothing, and it has achieved something."""
    return not _breaks(before, after) and _achieves(before, after)


def _breaks(before: Faults, after: Faults) -> bool:
    if after.torch_fails and not before.torch_fails:
        return True
    if not after.imports.keys() <= before.imports.keys():
        return True
    if after.import_errors and not before.import_errors:
        return True
    if after.machine_errors and not before.has_any:
        return True  # nothing has shown that the change works, and what it replaces did
    # A stage that was never reached before may always have failed.
    return bool(after.errors) and not before.stopped_early


def _achieves(before: Faults, after: Faults) -> bool:
    if OWN_COMMAND in after.imports and after.imports[OWN_COMMAND] == before.imports[OWN_COMMAND]:
        return False
    if before.is_outdated or len(after.imports) < len(before.imports):
        return True
    cleared = (before.errors | before.machine_errors) - after.errors - after.machine_errors
    if after.imports and after.imports == before.imports:
        # A version can leave the range of an advisory, and still fail in the very same way.
        cleared -= before.import_errors
    return bool(cleared or (before.import_errors and not after.import_errors))
