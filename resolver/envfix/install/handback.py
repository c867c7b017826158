"""Gives an environment back to the tool that made it, from the copy that was kept."""

import time
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.progress import Progress
from envfix.environment import activation
from envfix.install import copies, messages, preflight, preload
from envfix.install.build import Stager
from envfix.install.contents import Contents
from envfix.install.exclusive import exclusive
from envfix.install.installer import explaining_failures
from envfix.install.plan import Plan
from envfix.install.proof import PROOF
from envfix.install.replacement import Replacement
from envfix.install.state import NOTES, STAMP, State, read_stamp
from envfix.lock import announce
from envfix.packages.changes import Changes, changes
from envfix.packages.stack import Stack


def hand_back(prefix: Path, copy: Path, state: State, progress: Progress) -> Changes:
    kept = Contents(copy)
    if not kept.conda:
        raise BadInput(f"the environment that was kept as {copy} is gone")
    preflight.check_python_may_go(prefix)
    with explaining_failures(prefix), exclusive(prefix, progress):
        contents, locked_names = Contents(prefix), read_stamp(prefix)[1:]
        locked_pip = {each for each in contents.pip if each.package.name in locked_names}
        plan = Plan(
            outgoing={*contents.conda, *locked_pip}, users_own=set(contents.pip) - locked_pip
        )
        staying = {each.record for each in plan.users_own}
        returning = [*kept.conda, *(each for each in kept.pip if each.record not in staying)]
        difference = changes(
            Stack(tuple(each.package for each in plan.outgoing)),
            Stack(tuple(each.package for each in returning)),
        )
        announce.show_changes(progress, prefix, difference)
        messages.ask_about_jobs(progress, prefix)

        replacement = Replacement(prefix)
        builder, staging = Stager(replacement, contents, plan, progress), replacement.new_folder()
        copies.copy_files(copy, (name for each in returning for name in each.files), staging)
        builder.swap([staging], plan.outgoing)
        if state.saved_folder:
            builder.bring_back(prefix / state.saved_folder)
        _remove_our_files(replacement, state, copy)
        replacement.finish()
        replacement.commit()
    messages.show_saved(progress, replacement, builder.users_packages_gone)
    return difference


def _remove_our_files(replacement: Replacement, state: State, copy: Path) -> None:
    """All but the note by which a second `undo` installs the lock again."""
    ours, script = [STAMP, PROOF], replacement.prefix / activation.SCRIPT
    ours += preload.present_in(replacement.prefix) - preload.present_in(copy)
    if script.is_file() and script.read_text(errors="surrogateescape") == state.activation:
        ours.append(activation.SCRIPT)
    staging = replacement.new_folder()
    (staging / NOTES).parent.mkdir(parents=True)
    after = State(previous_lock_text=state.lock_text, changed_at=time.time_ns())
    (staging / NOTES).write_text(after.as_text())
    replacement.swap([staging], set(map(str, ours)), is_expendable=lambda name: True)
