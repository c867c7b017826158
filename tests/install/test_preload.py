"""What makes conda's packages and wheels load in any order."""

import shutil
import subprocess
import sys

import pytest

from envfix.install import preload
from support.cli import envfix, environment
from support.libraries import library
from support.packages import write
from support.site import SITE

CXX = "libstdc++.so.6"
FILES = ["00-envfix-preload.pth", "envfix_preload.py"]
MAPPED = "print(*{line.split()[-1] for line in open('/proc/self/maps')})"


def python(program, *arguments, cwd=None, **variables):
    command = [program, *arguments]
    return subprocess.run(
        command, env=environment(variables), cwd=cwd, capture_output=True, text=True
    )


@pytest.fixture
def loaded(tmp_path):
    """The folders from which the module loads a library, for the environment tmp_path/env."""

    def loaded(name, **variables):
        code = (
            f"import sys; sys.base_prefix = {str(tmp_path / 'env')!r}\n"
            f"from envfix.install.at_start.envfix_preload import preload; preload(); {MAPPED}"
        )
        done = python(sys.executable, "-c", code, LD_LIBRARY_PATH=tmp_path / "other", **variables)
        assert (done.returncode, done.stderr) == (0, "")
        paths = [path.removeprefix(f"{tmp_path}/") for path in done.stdout.split() if name in path]
        return [path.rpartition("/")[0] for path in paths]

    return loaded


@pytest.mark.parametrize(
    ("name", "own", "other", "expected"),
    [
        (CXX, ".0.100", ".0.99", ["env/lib"]),
        (CXX, ".0.28", ".0.99", ["other"]),
        (CXX, ".0.99", "", []),  # nothing tells which is newer
        ("libglib-2.0.so.0", ".99900.0", ".7400.6", ["env/lib"]),
        ("libglib-2.0.so.0", ".7400.6", ".99900.0", []),
        ("libgomp.so.1", ".9.0", ".0.0", []),
    ],
)
def test_which_copy_is_loaded(tmp_path, loaded, name, own, other, expected):
    library(tmp_path / "env/lib", name, name + own)
    library(tmp_path / "other", name, name + other)
    assert loaded(name) == expected


def test_an_old_environment_gets_the_systems_runtime(tmp_path, loaded):
    library(tmp_path / "env/lib", CXX, f"{CXX}.0.8")
    (folder,) = loaded(CXX)
    assert folder.startswith(("/usr/", "/lib"))


def test_libgcc_is_chosen_on_its_own(tmp_path, loaded):
    name = "libgcc_s.so.1"
    library(tmp_path / "env/lib", name, name, ["GCC_3.0", "GCC_100.0.0"])
    library(tmp_path / "other", name, name, ["GCC_3.0", "GCC_99.0.0"])
    library(tmp_path / "env/lib", CXX, f"{CXX}.0.28")
    library(tmp_path / "other", CXX, f"{CXX}.0.99")
    assert (loaded(name), loaded(CXX)) == (["env/lib"], ["other"])


def test_a_copy_that_does_not_load_is_passed_over(tmp_path, loaded):
    library(tmp_path / "env/lib", CXX, f"{CXX}.0.99")
    newest = library(tmp_path / "other", CXX, f"{CXX}.0.100")
    newest.write_bytes(newest.read_bytes().replace(b"\x7fELF\x02", b"\x7fELF\x01", 1))  # 32-bit
    assert loaded(CXX) == ["env/lib"]


def test_the_users_ld_preload_stays_the_only_copy(tmp_path, loaded):
    library(tmp_path / "env/lib", CXX, f"{CXX}.0.99")
    assert loaded(CXX, LD_PRELOAD=library(tmp_path / "mine", CXX, f"{CXX}.0.1")) == ["mine"]


def lock_with_python(site, series):
    files = {f"lib/python{series}/{name}": "#" for name in ("os.py", "site-packages/README.txt")}
    return site.lock(site.channel.add("python", f"{series}.0", files=files))


def present(site):
    return sorted(map(str, preload.present_in(site.prefix)))


@pytest.mark.slow
def test_it_is_restored_and_follows_python(site):
    lock, paths = lock_with_python(site, "3.11"), [f"{SITE}/{name}" for name in FILES]
    assert site.install(lock).code == 0
    assert present(site) == paths
    assert "envfix_preload" not in site.install(lock).err

    (site.prefix / paths[0]).unlink()
    (site.prefix / paths[1]).write_text("# of another release")
    assert "Adding envfix_preload.py" in site.install(lock).err
    assert not preload.is_due(site.prefix)

    result = site.install(lock_with_python(site, "3.12"))
    assert (result.code, "warning" in result.err, site.saved()) == (0, False, {})
    assert present(site) == [path.replace("3.11", "3.12") for path in paths]
    assert not (site.prefix / "lib/python3.11").exists()
    assert envfix("undo", "-p", site.prefix, env=site.env, cwd=site.root).code == 0
    assert present(site) == paths


@pytest.mark.slow
def test_an_environment_that_is_handed_back_loses_it(site):
    assert site.install(lock_with_python(site, "3.11")).code == 0
    shutil.rmtree(site.prefix / "conda-meta/envfix")
    for name in ("conda-meta/envfix-lock", *present(site)):
        (site.prefix / name).unlink()
    assert site.install(lock_with_python(site, "3.12"), "--yes").code == 0
    assert present(site)
    assert envfix("undo", "-p", site.prefix, env=site.env, cwd=site.root).code == 0
    assert not present(site)


@pytest.mark.network
def test_on_python_3_6_it_loads_the_runtime_and_sets_no_variable(oldest):
    code = f"import os; {MAPPED}; print([name for name in os.environ if name.startswith('LD_')])"
    with_it, without = (python(oldest / "bin/python", flag, "-c", code) for flag in ("-I", "-S"))
    assert CXX in with_it.stdout and CXX not in without.stdout
    assert (with_it.stderr, with_it.stdout.split("\n")[1]) == ("", without.stdout.split("\n")[1])


STEP = """
def step():
    torch.nn.Linear(3, 1)(torch.rand(4, 3)).sum().backward()
    print("stepped", flush=True)

if __name__ == "__main__":
    import multiprocessing
    step()
    multiprocessing.get_context("spawn").Process(target=step).start()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, no_driver):
    folder = tmp_path_factory.mktemp("project")
    files = {
        "requirements.txt": "torch==2.9.1\nnumpy==1.26.4\npyarrow==21.0.0\n",
        "prepare.py": f"import pyarrow, torch{STEP}",
        "fit.py": f"import torch, pyarrow{STEP}",
    }
    write(folder, files)
    request = ["-f", ".", "--gpus", "0", "--relax", "--torch-from", "conda-forge"]
    for command in (["lock", *request, "-o", "env.lock"], ["install", "env.lock", "-p", "env"]):
        result = envfix(*command, cwd=folder, env=no_driver)
        assert result.code == 0, result.err
    yield folder
    shutil.rmtree(folder)


@pytest.mark.network
@pytest.mark.heavy
@pytest.mark.xdist_group("preload")
@pytest.mark.parametrize("script", ["prepare.py", "fit.py"])
def test_a_real_wheel_and_condas_torch_in_either_order(project, script):
    done = python(project / "env/bin/python", script, cwd=project)
    assert done.stdout.split() == ["stepped"] * 2, done.stderr


@pytest.mark.network
@pytest.mark.heavy
@pytest.mark.xdist_group("preload")
def test_fix_gives_it_to_an_environment_that_lacks_it(project, no_driver):
    """Needs a system whose libstdc++ is older than conda-forge's, as a stable release's is."""
    for name in preload.present_in(project / "env"):
        (project / "env" / name).unlink()
    result = envfix("fix", "-p", "env", "--yes", "--json", cwd=project, env=no_driver)
    assert (result.code, result.json["outcome"]) == (0, "repaired"), result.err
    assert [each["id"] for each in result.json["found"]] == ["libstdcxx-glibcxx-too-old"]
    assert envfix("undo", "-p", "env", cwd=project, env=no_driver).code == 0
    assert "not found" in python(project / "env/bin/python", "prepare.py", cwd=project).stderr
