"""Locks with the real solvers, on a local channel and local indexes."""

from dataclasses import replace

from envfix.api._events import Reporter
from envfix.api._lock_options import LockOptions, request_of
from envfix.host.model import Gpu, Host
from envfix.lock import formats
from envfix.lock.formats import Format
from envfix.lock.obtain import SolveOptions, obtain
from envfix.lock.previous import PreviousLock
from envfix.lock.recorded import check_files, made_for, request_in_header, with_project
from support.channel import WheelIndex

LAPTOP = Host("linux-64", hostname="laptop", glibc="2.36", kernel="6.1.0", driver_state="absent")


def gpu_node(driver, name="NVIDIA A100-SXM4-80GB", capability="8.0"):
    gpus = tuple(Gpu(name, capability, index=index) for index in range(4))
    return replace(LAPTOP, hostname="gpu01", driver=driver, driver_state="ok", gpus=gpus)


def recorded_request(db, lock, base):
    """The request that made the lock, with its files read again."""
    request = request_in_header(db, lock, base)
    check_files(lock, request.files)
    return with_project(db, request, lock.platform)


class Site:
    """A channel, a package index and a project's folder."""

    def __init__(self, db, root, channel):
        self.db, self.root, self.channel = db, root, channel
        self.pypi, self.said = WheelIndex(root / "pypi"), []

    def python(self, version):
        self.channel.add("python", version)

    def torch(self, version, python, *depends):
        build = f"cpu_py{python.replace('.', '')}_h0_0"
        self.channel.add("pytorch", version, build, [f"python {python}.*", *depends])

    def release_day(self, series, day):
        """Changes the tables."""
        table = self.db.releases
        rows = [
            replace(one, released=day) if one.series == series else one for one in table.releases
        ]
        self.db = replace(self.db, releases=replace(table, releases=tuple(rows)))

    def lock(
        self, *specs, old=None, moving=(), pip=None, host=LAPTOP, failed=(), repairs=(), **options
    ):
        """As it is read back from its file."""
        if pip is not None:
            (self.root / "requirements.txt").write_text("\n".join(pip))
            options["file"] = self.root / "requirements.txt"
        chosen, kept = LockOptions(**options), PreviousLock(old, frozenset(moving)) if old else None
        request, reporter = request_of(specs, chosen), Reporter(self.said.append)
        request = replace(request, repairs=repairs)
        how = SolveOptions(chosen.offline, chosen.latest, chosen.explain)
        locked = obtain(self.db, request, [host], self.root, how, reporter, failed, kept)
        return formats.parse(formats.render(locked.lock, Format.EXPLICIT), "lock")

    def again(self, lock, form=Format.EXPLICIT):
        """The text of a new lock for what this one records."""
        request, hosts = recorded_request(self.db, lock, self.root), made_for(self.db, lock)
        options, reporter = SolveOptions(), Reporter(None)
        locked = obtain(
            self.db, request, hosts, self.root, options, reporter, kept=PreviousLock(lock)
        )
        return formats.render(locked.lock, form)


def versions(lock):
    return {package.name: package.version for package in lock.stack.packages}


def changes(old, new):
    """The new version of each package that came or moved, and None for each that went."""
    before, after = ({each.name: each for each in lock.stack.packages} for lock in (old, new))
    return {
        name: after[name].version if name in after else None
        for name in before | after
        if before.get(name) != after.get(name)
    }
