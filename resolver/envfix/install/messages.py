"""What the user is told, and asked, about the files and jobs that a change concerns."""

from collections.abc import Iterable
from pathlib import Path

from envfix.base.progress import Progress
from envfix.base.text import join_names, plural
from envfix.install.contents import Contents, Installed
from envfix.install.jobs import running_from
from envfix.install.plan import Plan
from envfix.install.replacement import Replacement
from envfix.packages.versions import major_minor


def ask_about_jobs(progress: Progress, prefix: Path) -> None:
    if jobs := running_from(prefix):
        progress.ask(
            f"{prefix} is in use by {join_names(jobs)};"
            " a running job may fail when it next loads a package that is replaced"
        )


def show_damage(progress: Progress, plan: Plan) -> None:
    for installed, files in plan.damaged.items():
        progress.notice(
            f"Repairing {installed.package}: {plural(len(files), 'file')} missing or changed,"
            f" such as {files[0]}"
        )


def show_left_alone(progress: Progress, plan: Plan) -> None:
    if plan.left_alone:
        progress.notice(
            f"Left as you changed them: {join_names(map(str, plan.left_alone))}."
            " `envfix install` restores the lock's."
        )


def show_stranded(progress: Progress, contents: Contents, plan: Plan) -> None:
    """What is left in the folder of a Python that has gone."""
    python = contents.conda_named("python")
    if python is None or plan.python_stays:
        return
    major, minor = major_minor(python.package.version)
    site = contents.prefix / f"lib/python{major}.{minor}/site-packages"
    # Some wheels have empty folders, which no record lists.
    paths = (path for path in site.glob("*") if not path.is_dir() or any(path.glob("*")))
    if left := sorted(path.name for path in paths if path.name != "__pycache__"):
        progress.warning(f"the new Python does not see what you have in {site}: {join_names(left)}")


def show_saved(progress: Progress, replacement: Replacement, gone: Iterable[Installed]) -> None:
    """`gone` are packages that the user had installed with pip."""
    folder, gone = replacement.prefix / replacement.saved_folder, list(gone)
    if gone:
        names = join_names(
            sorted(f"{each.package.name}-{each.package.version}" for each in gone), 12
        )
        progress.notice(
            "These, which pip had installed, make way for the lock's packages or its Python:"
            f" {names}. They are kept in {folder}"
        )
    of_packages = {name for each in gone for name in each.files}
    if files := [name for name in replacement.saved if name not in of_packages]:
        progress.notice(
            f"Moved to {folder}, because you had made or edited them: {join_names(files)}"
        )
