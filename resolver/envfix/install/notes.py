"""The last step of a change: envfix's own files in the environment."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.environment import activation
from envfix.environment.prefix import INCOMPLETE
from envfix.install.proof import PROOF, PassedStages
from envfix.install.replacement import Replacement
from envfix.install.state import NOTES, STAMP, State

_HISTORY = Path("conda-meta/history")  # conda takes a folder for an environment by this file


def write_notes(
    replacement: Replacement,
    state: State,
    stamp: str,
    old_activation: str,
    proof: PassedStages,
    unbuilt: Sequence[str] = (),
) -> None:
    """`old_activation` is the part of today's `activate` script that is not the user's."""
    prefix, staging = replacement.prefix, replacement.new_folder()
    state = replace(state, activation=activation.script(prefix), prefix=str(prefix))
    texts = {
        NOTES: state.as_text(),
        STAMP: stamp,
        PROOF: proof.after(prefix, replacement.touched).as_text(),
    }
    if unbuilt:
        texts[INCOMPLETE] = "".join(f"{name}\n" for name in unbuilt)
    if not (prefix / _HISTORY).exists():
        texts[_HISTORY] = ""
    (staging / NOTES).parent.mkdir(parents=True)
    for name, text in texts.items():
        (staging / name).write_text(text)
    is_all_kept = _stage_activation(prefix, staging, old_activation, state.activation or "")
    ours = {*texts, INCOMPLETE}
    replacement.swap([staging], [str(INCOMPLETE)], lambda name: is_all_kept or Path(name) in ours)


def _stage_activation(prefix: Path, staging: Path, old: str, new: str) -> bool:
    """Keeps what the user wrote around our part. Returns False if the user has changed that."""
    script, staged = prefix / activation.SCRIPT, staging / activation.SCRIPT
    old_part, new_part = (text.encode(errors="surrogateescape") for text in (old, new))
    present = script.read_bytes() if script.is_file() else b""
    if present and old == new:
        return True
    is_recognised = old_part in present
    staged.write_bytes(present.replace(old_part, new_part) if is_recognised else new_part)
    if script.is_file():
        shutil.copymode(script, staged)
    return is_recognised or not present
