"""A venv that was moved or copied."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from envfix.environment.former_place import former_place
from envfix.repair.prefix_planner.relocation import programs_for
from support.channel import WheelIndex
from support.packages import write

UV = Path(sys.executable).with_name("uv")
ENTRY_POINTS = "[console_scripts]\ntorchrun = tool:main\n"


@pytest.mark.parametrize("maker", [[sys.executable, "-m", "venv", "--without-pip"], [UV, "venv"]])
@pytest.mark.parametrize("old_name", ["old", "old one"])
def test_a_copys_programs_are_made_to_use_the_copy(tmp_path, maker, old_name):
    old, new = tmp_path / old_name, tmp_path / "my copy"
    subprocess.run([*maker, old], check=True)
    index = WheelIndex(tmp_path / "index")
    index.add("tool", "1", code="import sys\ndef main(): print(sys.prefix)")
    (wheel,) = index.folder.glob("tool/*.whl")
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("tool-1.dist-info/entry_points.txt", ENTRY_POINTS)
    subprocess.run([UV, "pip", "install", "--python", old / "bin/python", wheel], check=True)
    shutil.copytree(old, new, symlinks=True)
    (tmp_path / "link").symlink_to(old)
    assert [former_place(each) for each in (old, tmp_path / "link", new)] == [None, None, old]

    write(new, programs_for(new, old))
    shown = subprocess.check_output(["bash", "-c", ". bin/activate; torchrun"], cwd=new, text=True)
    assert (shown, former_place(new)) == (f"{new}\n", None)


@pytest.mark.parametrize("places", [["copy"], ["my copy", "x" * 130, "short"]])
def test_a_script_keeps_its_docstring_and_its_future_import(tmp_path, places):
    body = '"""Evaluates."""\nfrom __future__ import annotations\nimport sys\n'
    body += "print(__doc__, sys.prefix, sys.argv[1])"
    old = tmp_path / "old"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", old], check=True)
    write(old, {"bin/evaluate": f"#!{old}/bin/python\n{body}"})
    (old / "bin/evaluate").chmod(0o755)
    for place in places:
        new = old.rename(tmp_path / place)
        write(new, programs_for(new, old))
        done = subprocess.run([new / "bin/evaluate", "a b"], capture_output=True, text=True)
        assert (done.stdout, done.stderr) == (f"Evaluates. {new} a b\n", "")
        old = new
