"""Puts together the environment of a trial, and runs the library's exercise in it.

There is one conda environment for each torch. Each release from PyPI is unpacked once, into a
folder of its own, and a trial lists its folders in PYTHONPATH. So most trials install nothing, and
find their bytecode compiled.
"""

import datetime
import functools
import importlib.metadata
import os
import re
import shutil
import sys
import time
from pathlib import Path

from packaging.requirements import Requirement

from envfix.host.detect import detect
from envfix.knowledge.conditions import Situation, matches
from envfix.lock.backends.conda import Index
from envfix.lock.backends.releases import PypiReleases
from envfix.network import uv
from envfix.network.sites import Indexes
from envfix.packages.stack import Package, Stack, normalised
from envfix.packages.versions import version
from exercise import try_out
from measuring.record import IMPORT, NOT_TRIED, UNINSTALLABLE, WORKS, Trial, module_of
from measuring.walk import ends_of_series
from support import conda_env

PYTHON = "3.11"  # it has wheels from the start of 2023 to today
TORCH_BUILD = "cpu_generic_py311*"
FIRST_DAY = datetime.date(2023, 1, 1)
# Where torch is not the partner, it is at least this: transformers refuses earlier ones some work.
USUAL_TORCH = "2.6"
FIRST_TORCH_FOR_NUMPY_2 = "2.3"
# These come with conda's torch, which would not run with those of an earlier year.
FROM_CONDA = ("torch", "triton", "typing-extensions", "setuptools")


class OutOfTime(Exception):
    pass


class Bench:
    def __init__(self, db, folder, deadline, keep):
        """`db` has the advisories that were written by hand. `keep` is given each new trial."""
        self.db, self.folder, self.deadline, self.keep = db, folder, deadline, keep
        self.host = detect()
        self.pypi = PypiReleases(self.host.platform, self.host.glibc)
        for name in ("days", "partners", "mentions", "_solve", "_requirements"):
            setattr(self, name, functools.cache(getattr(self, name)))

    def days(self, name):
        """When each release came out, the lowest first. Of torch, the last of each series."""
        if name == "torch":
            builds = Index(self.host.platform).available("pytorch", [f"pytorch * {TORCH_BUILD}"])
            numbers = ends_of_series(sorted({each.package.version for each in builds}, key=version))
            known = {number: self.db.releases.of(number) for number in numbers}
            days = {n: datetime.date.fromisoformat(r.released) for n, r in known.items() if r}
        else:
            usable = [each for each in self.pypi.of(name) if self.pypi.wheels(each, PYTHON)]
            days = {str(each.version): each.uploaded for each in usable if each.is_regular}
        return {number: day for number, day in days.items() if day and day >= FIRST_DAY}

    def releases(self, name):
        return list(self.days(name))

    def partners(self, pair, release):
        """Those that the metadata allows beside this release, and that no advisory rules out."""
        try:
            pins = self._of_its_time(pair, release)
        except uv.UvError:
            return []
        limits = [
            requirement.specifier
            for name, number in pins.items()
            for requirement in self._requirements(name, number)
            if normalised(requirement.name) == pair.partner
        ]
        return [
            each
            for each in self.releases(pair.partner)
            if all(each in limit for limit in limits)
            and not self._is_known(pins, pair.partner, each)
        ]

    def partner_of_its_time(self, pair, release):
        day, partners = self.days(pair.library)[release], self.partners(pair, release)
        earlier = [each for each in partners if self.days(pair.partner)[each] <= day]
        return earlier[-1] if earlier else partners[0]

    def mentions(self, name, release, word, module):
        """Whether a word is in a release's source, or names one of its files.

        If `module` is one of this release's, it alone is searched.
        """
        if name == "torch":
            folder = self._torch(release) / f"lib/python{PYTHON}/site-packages/torch"
        else:
            folder = self._unpacked(name, release) / module_of(name)
        paths = folder.rglob("*.py")
        if module.partition(".")[0] == folder.name:
            place = folder.parent / module.replace(".", "/")
            paths = filter(Path.exists, [place / "__init__.py", place.with_suffix(".py")])
        whole_word = re.compile(rf"{word}(?<!\w{word})\b".encode())
        return any(
            word in (path.stem, path.parent.name) or whole_word.search(path.read_bytes())
            for path in paths
        )

    def run(self, pair, release, partner_release):
        if time.monotonic() > self.deadline:
            raise OutOfTime
        torch = partner_release if pair.partner == "torch" else self._torch_for(pair, release)
        try:
            pins = self._with_partner(pair, release, partner_release)
            folders = [self._unpacked(*pin) for pin in pins.items()]
        except uv.UvError:
            outcome = (UNINSTALLABLE,)
        else:
            environ = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
            environ.pop("PYTHONDONTWRITEBYTECODE", None)
            if pair.conda:
                environ["LD_LIBRARY_PATH"] = str(self._conda(pair.library, *pair.conda) / "lib")
            module = module_of(pair.library)
            outcome = outcome_of(pair, try_out(self._torch(torch), module, environ, pair.steps))
        trial = Trial(pair.library, release, pair.partner, partner_release, torch, *outcome)
        self.keep(trial)
        return trial

    def _is_known(self, pins, partner, release):
        """NumPy is left out, because a trial with an old torch gets an older one."""
        pins = {**pins, partner: release}
        stack = Stack(tuple(Package(*pin) for pin in pins.items() if pin[0] != "numpy"))
        return any(match.rules_out for match in matches(self.db, Situation(stack=stack), partner))

    def _torch_for(self, pair, release):
        day = self.days(pair.library)[release]
        torches = self.days("torch")
        usable = [each for each in torches if version(each) >= version(USUAL_TORCH)]
        return max(
            (each for each in usable if torches[each] <= day), default=usable[0], key=version
        )

    def _of_its_time(self, pair, release):
        """What an installer gave on the day of this release."""
        wanted = (f"{pair.library}=={release}", *pair.beside)
        return self._solve(wanted, self.days(pair.library)[release])

    def _with_partner(self, pair, release, partner_release):
        """The same, with another partner. Other packages move only if its metadata demands it."""
        pins = self._of_its_time(pair, release)
        day = self.days(pair.library)[release]
        wanted = (f"{pair.library}=={release}", *pair.beside)
        if pair.partner != "torch":
            wanted += (f"{pair.partner}=={partner_release}",)
            day = max(day, self.days(pair.partner)[partner_release])
        elif version(partner_release) < version(FIRST_TORCH_FOR_NUMPY_2):
            wanted += ("numpy<2",)
        else:
            return pins
        kept = [f"{name}=={pins[name]}\n" for name in pins if name not in pair.with_partner]
        return self._solve(wanted, day, "".join(kept))

    def _solve(self, wanted, day, preferred=""):
        excluded, pins = self.folder / "excluded.txt", self.folder / "pins.txt"
        excluded.write_text("\n".join(FROM_CONDA))
        pins.write_text(preferred)  # uv keeps what its output file has, wherever that fits
        options = ["--excludes", str(excluded), "--output-file", str(pins), "--no-build"]
        options += ["--exclude-newer", str(day + datetime.timedelta(days=1))]
        options += ["--python", sys.executable, "--python-version", PYTHON]
        # An index may give no date for a file. Where that is in the way, the limit is lifted.
        undated = {each.partition("==")[0] for each in wanted if "==" in each}
        while True:
            lifted = [f"--exclude-newer-package={name}=false" for name in sorted(undated)]
            try:
                command = ["compile", "-", *options, *lifted]
                uv.run(command, Indexes(), offline=False, stdin="\n".join(wanted))
                return dict(re.findall(r"^([\w.-]+)==(\S+)", pins.read_text(), re.MULTILINE))
            except uv.UvError as error:
                if undated.issuperset(error.hidden_by_date()):
                    raise
                undated.update(error.hidden_by_date())

    def _requirements(self, name, release):
        """Without those of its extras, which an installer does not hold anyone to."""
        (package,) = importlib.metadata.distributions(path=[str(self._unpacked(name, release))])
        markers = {"python_version": PYTHON, "extra": ""}
        requirements = map(Requirement, package.requires or ())
        return [each for each in requirements if not each.marker or each.marker.evaluate(markers)]

    def _unpacked(self, name, release):
        # dill, which datasets uses, fails on packages whose path lacks "site-packages".
        place = self.folder / "site-packages" / f"{name}-{release}"
        if not place.exists():
            unfinished = self.folder / "unpacking"
            shutil.rmtree(unfinished, ignore_errors=True)
            options = ["--no-deps", "--no-build", "--target", str(unfinished)]
            options += ["--python", sys.executable, "--python-version", PYTHON]
            uv.run(["install", f"{name}=={release}", *options], Indexes(), offline=False)
            place.parent.mkdir(exist_ok=True)
            unfinished.rename(place)
        return place

    def _torch(self, release):
        # Later releases of setuptools lack pkg_resources, which the libraries of 2023 import.
        specs = [f"pytorch {release} {TORCH_BUILD}", "libblas=*=*openblas", "setuptools<80"]
        return self._conda(f"torch-{release}", f"python={PYTHON}", *specs)

    def _conda(self, name, *specs):
        prefix = self.folder / name
        if not (prefix / "conda-meta").exists():
            conda_env.make(prefix, *specs)
        return prefix.resolve()


def outcome_of(pair, imported):
    """The result, the package that raised the error, and the error, as `Trial` has them."""
    failures = [*imported.failures, *imported.deeper]
    failures = [each for each in failures if not each.root or each.root.kind != "NotOffered"]
    if not failures:
        return (WORKS,) if imported.used else (NOT_TRIED, "", "the exercise does not fit")
    failure = failures[0]
    if failure.root is None:
        return NOT_TRIED, "", "Python crashed or hung"
    packages = [module.partition(".")[0] for module in failure.root.modules]
    passed_over = {*sys.stdlib_module_names, module_of(pair.partner)}
    callers = [each for each in packages if each not in passed_over]
    result = IMPORT if imported.failures else failure.target.rpartition(":")[2]
    return result, callers[-1] if callers else "", without_particulars(failure.summary)


def without_particulars(error):
    """Leaves out paths and versions, which differ between trials that fail in the same way."""
    error = re.sub(r" \((/[^)]*\)?|unknown location\))", "", error)
    error = re.sub(r"(?<![\w*:/])/[\w.+-]+/[^\s'\"]*", "PATH", error)
    error = re.sub(r"https?://\S+", "URL", error)
    return re.sub(r"(?<![\w.])v?[0-9]+(\.[0-9]+)+(\.post[0-9]+)?", "X", error)[:200].rstrip()
