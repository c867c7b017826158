"""The rule for keeping a change."""

import pytest

from envfix.repair.faults import Faults, improves


def failing(*names, error="ImportError", finding="requirement-fails", **more):
    return Faults(dict.fromkeys(names, error), frozenset({finding}), **more)


PASSES = Faults()
OUTDATED = Faults(is_outdated=True)
NUMPY = frozenset({"torch-numpy2-abi"})
HANG = frozenset({"collective-hang"})
SHM = frozenset({"shm-too-small"})
JINJA = "jinja2-markupsafe-soft-unicode"
FLASK = failing("flask", finding=JINJA, errors=frozenset({JINJA}))

KEPT = {
    "a wanted change passes": (OUTDATED, PASSES),
    "a wanted change leaves an old failure": (failing("a", is_outdated=True), failing("a")),
    "an import is mended": (failing("a"), PASSES),
    "one of two imports is mended": (failing("a", "b"), failing("b")),
    "an error is cleared": (Faults(errors=NUMPY), PASSES),
    "an error is cleared, and an unrelated import fails as before": (
        failing("private", errors=NUMPY),
        failing("private"),
    ),
    "an error is cleared, and the import that showed it gets further": (
        FLASK,
        failing("flask", error="another"),
    ),
    "an error is cleared, and the rest needs an administrator": (
        Faults(errors=NUMPY),
        Faults(machine_errors=SHM),
    ),
    "the imports are mended, and a stage fails that was never reached": (
        failing("a", stopped_early=True),
        Faults(errors=HANG),
    ),
    "a kernel is mended": (failing(), PASSES),
}
TAKEN_BACK = {
    "nothing was wrong": (PASSES, PASSES),
    "the same import fails": (failing("a"), failing("a")),
    "the same import fails in another way": (failing("a"), failing("a", error="another")),
    "it breaks another import": (failing("a", "b"), failing("c")),
    "it clears an error and breaks an import": (failing("a", errors=NUMPY), failing("a", "b")),
    "it leaves an advisory's range, and the import fails as before": (FLASK, failing("flask")),
    "it clears an error and fails the burn-in": (Faults(errors=NUMPY), Faults(errors=HANG)),
    "it mends an import and fails the burn-in": (failing("a"), Faults(errors=HANG)),
    "it mends an import and leaves an error": (failing("a", errors=NUMPY), Faults(errors=NUMPY)),
    "it mends an import and breaks torch": (
        failing("a", stopped_early=True),
        Faults(errors=HANG, torch_fails=True),
    ),
    "only what needs an administrator was wrong": (
        Faults(machine_errors=SHM),
        Faults(machine_errors=SHM),
    ),
    "a wanted change fails the burn-in": (OUTDATED, Faults(errors=HANG)),
    "a wanted change cannot be imported": (OUTDATED, failing("a")),
    "a wanted change has a kernel that fails": (OUTDATED, failing()),
    "a wanted change cannot be proved on this machine": (OUTDATED, Faults(machine_errors=SHM)),
}


@pytest.mark.parametrize("case", KEPT)
def test_it_is_kept(case):
    assert improves(*KEPT[case])


@pytest.mark.parametrize("case", TAKEN_BACK)
def test_it_is_taken_back(case):
    assert not improves(*TAKEN_BACK[case])
