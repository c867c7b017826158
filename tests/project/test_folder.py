"""-f FOLDER."""

import pytest

from envfix.base.errors import BadInput
from envfix.project.own_file import in_folder
from support.project_files import read_options, write

CONDA = "dependencies: [numpy]"
PYPROJECT = '[project]\ndependencies = ["a"]\noptional-dependencies.x = ["b"]'


def find_files(folders, extras, options):
    found = in_folder(folders[0], extras, options, (), has_code=False)
    return list(found.paths), [found.notice]


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        ({"requirements.txt": "a", "environment.yaml": CONDA}, "environment.yaml"),
        ({"Requirements.TXT": "a", "env.yml": "robot: arm"}, "Requirements.TXT"),
        (
            {"requirements.txt": "a", "conda_env.yml": "dependencies: [python=3.8, pip]"},
            "requirements.txt",
        ),
        ({"requirements.txt": "# none", "pyproject.toml": PYPROJECT}, "pyproject.toml"),
        ({"requirements/base.txt": "a", "requirements/gpu.txt": "b"}, "requirements/base.txt"),
        ({"requirements-dev.txt": "a", "requirements_gpu.txt": "b"}, "requirements_gpu.txt"),
        ({"pyproject.toml": "[tool.ruff]", "setup.cfg": "[flake8]", "reqs.txt": "a"}, "reqs.txt"),
        (
            {"inference/requirements.txt": "a", "docs/requirements.txt": "b"},
            "inference/requirements.txt",
        ),
        ({"pyproject.toml": "[tool.ruff]", "code/requirements.txt": "a"}, "code/requirements.txt"),
    ],
)
def test_the_file_that_a_person_would_pick(tmp_path, files, taken):
    write(tmp_path, files)
    found, [notice] = find_files([tmp_path], (), read_options())
    assert found == [tmp_path / taken]
    assert all(name in notice for name in files)


def test_an_extra_leads_to_a_file_that_has_extras(tmp_path):
    write(tmp_path, {"requirements.txt": "a", "pyproject.toml": PYPROJECT})
    assert find_files([tmp_path], ["x"], read_options())[0] == [tmp_path / "pyproject.toml"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"env_cpu.yml": CONDA, "env_gpu.yml": CONDA}, "it has env_cpu.yml, env_gpu.yml"),
        ({"docs/requirements.txt": "a"}, "it has docs/requirements.txt"),
        ({"README.md": ""}, "has no file that lists"),
        ({"requirements.txt": ""}, "no package is named in requirements.txt"),
        (
            {"environment.yml": "dependencies: a", "requirements.txt": "a"},
            "line 1: expected a list",
        ),
    ],
)
def test_nothing_is_guessed(tmp_path, files, message):
    write(tmp_path, files)
    with pytest.raises(BadInput, match=message):
        find_files([tmp_path], (), read_options())
