"""A venv that was moved or copied."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from envfix.environment.former_place import former_place
from envfix.repair.prefix_planner.relocation import stage_programs
from support.channel import WheelIndex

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

    stage_programs(new, old, tmp_path)
    shutil.copytree(tmp_path / "bin", new / "bin", dirs_exist_ok=True)
    shown = subprocess.check_output(["bash", "-c", ". bin/activate; torchrun"], cwd=new, text=True)
    assert (shown, former_place(new)) == (f"{new}\n", None)
