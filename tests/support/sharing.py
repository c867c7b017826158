"""What the workers of one run share: a folder, and locks on files in it."""

import contextlib
import fcntl


@contextlib.contextmanager
def locked(path, *, shared=False):
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def turn(folder, *, alone):
    """Tests run side by side, except that nothing runs beside one that is to be alone."""
    with contextlib.ExitStack() as stack:
        # flock has no queue. Whoever waits to be alone holds the gate, so that no new test starts.
        with locked(folder / "gate"):
            stack.enter_context(locked(folder / "machine", shared=not alone))
        yield
