"""`up` proves what has changed."""

import pytest

from support.project import SITE, Project

pytestmark = pytest.mark.network


def ran(result):
    return [stage["name"] for stage in result.json["stages"] if stage["status"] != "not run"]


def test_it_proves_only_what_may_have_changed(tmp_path, oldest, no_driver):
    project, outside = Project(tmp_path, oldest, no_driver), tmp_path / "outside"
    project.publish("helper", "1", **{f"{SITE}/helper.py": "import plugin"})
    outside.mkdir()
    (outside / "plugin.py").touch()
    project.env["PYTHONPATH"] = outside
    (project.folder / "environment.yml").write_text("dependencies: [pytorch, helper]")
    first = project.run("up", "-f", "environment.yml", "--python", "3.6").out
    assert " ddp " in first and "runs everything" not in first
    assert "OMP_NUM_THREADS" not in first and "with conda" not in first

    again = project.run("up").out
    assert "not run" not in again and " ddp " not in again
    assert " ago, and nothing that it loads has changed. `envfix burnin` runs everything." in again
    smoked = project.run("up", "--smoke", "true", "--json")
    assert ran(smoked) == ["requirements", "smoke"] and smoked.json["rest_proved_at"]

    (project.folder / "train.py").write_text("import nowhere")
    assert "0 of 1 entry point can start" in project.run("up", code=1).out
    (project.folder / "train.py").unlink()
    (outside / "plugin.py").write_text("raise ValueError('edited')")
    assert "edited" in project.run("up", code=1).out
    (outside / "plugin.py").write_text("")

    limited = project.run("up", "--json", env={"SLURM_MEM_PER_NODE": 4000})
    assert "ddp" in ran(limited) and limited.json["rest_proved_at"] is None
