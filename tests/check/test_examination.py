"""`check` of a prefix sees what would be imported and loaded, and not only what is listed."""

import json
import subprocess
import sys

import pytest

from envfix.environment.search_path import USER_SITE_LAST, USER_SITE_LAST_TEXT, search_path
from support.cli import envfix
from support.packages import Packages, write

SERIES = "{}.{}".format(*sys.version_info)


@pytest.fixture
def packages(tmp_path):
    packages = Packages(tmp_path / "my env")
    packages.pip("numpy", {"numpy/__init__.py": ""}, version="1.24.4")
    return packages


@pytest.fixture
def check(packages, no_driver, tmp_path):
    def check(*options, **variables):
        variables = no_driver | {"HOME": tmp_path / "home"} | variables
        options = options or ("--gpus", "0")
        report = envfix("check", "-p", packages.prefix, *options, "--json", env=variables).json
        return {
            finding["id"]: finding
            for finding in report["findings"]
            if finding["cause"] != "security"
        }

    return check


def add_torch(packages, version="2.1.2", cuda=None):
    files = {"torch/version.py": f"cuda = {cuda!r}", "torch/nn/__init__.py": ""}
    packages.pip("torch", files, version=version)
    return packages.site / "torch/lib"


def library(path, source="", *needed):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-Wl,--no-as-needed", *needed]
    name = f"-Wl,-soname,{'.'.join(path.name.split('.')[:3])}"
    subprocess.run([*command, name, "-o", path], input=source.encode(), check=True)
    return path


@pytest.mark.parametrize("way", ["user site", "PYTHONPATH", "pth"])
@pytest.mark.slow
def test_a_package_from_outside_is_judged_in_place_of_the_own(packages, check, tmp_path, way):
    add_torch(packages)
    assert not check()
    folder, variables = tmp_path / "other", {}
    if way == "user site":
        folder = tmp_path / "home/.local/lib/python3.8/site-packages"
    elif way == "PYTHONPATH":
        variables = {"PYTHONPATH": folder}
    else:
        write(packages.site, {"a.pth": f"import sys; sys.path.insert(0, '{folder}')"})
    write(folder, {"numpy-2.0.2.dist-info/METADATA": ""})
    found = check(**variables)
    assert list(found) == ["package-shadowed", "torch-numpy2-abi"]
    assert f"numpy 2.0.2 is imported from {folder}" in found["package-shadowed"]["evidence"][0]
    assert bool(check(**variables, PYTHONNOUSERSITE="1")) == (way != "user site")


def test_a_harmless_package_from_outside_is_no_error(packages, check, tmp_path):
    add_torch(packages)
    write(tmp_path / "other", {"tool-0.8.dist-info/METADATA": "Requires-Dist: absent"})
    assert not check(PYTHONPATH=tmp_path / "other")
    write(tmp_path / "other", {"numpy-1.26.4.dist-info/METADATA": ""})
    assert check(PYTHONPATH=tmp_path / "other")["package-shadowed"]["severity"] == "warning"


@pytest.mark.parametrize("options", [[], ["--system-site-packages"]])
@pytest.mark.parametrize("user_site_last", [False, True])
def test_the_search_path_is_pythons_own(tmp_path, options, user_site_last):
    prefix, user = tmp_path / "venv", tmp_path / f"home/.local/lib/python{SERIES}/site-packages"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", *options, prefix], check=True)
    write(tmp_path, {f"{name}/file": "" for name in ("first", "last", "path", "users")})
    write(user, {"u.pth": f"{tmp_path}/users"})
    lines = {"b.pth": f"# comment\r\n{tmp_path}/last\r\n{tmp_path}/absent\r\n"}
    lines["a.pth"] = f"import sys; sys.path.insert(0, '{tmp_path}/first')"
    if user_site_last:
        lines[USER_SITE_LAST] = USER_SITE_LAST_TEXT
    write(prefix / f"lib/python{SERIES}/site-packages", lines)
    variables = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path / "path")}
    ask = [prefix / "bin/python", "-c", "import sys, json; print(json.dumps(sys.path))"]
    real = dict.fromkeys(json.loads(subprocess.check_output(ask, env=variables)))
    ours = [str(place.folder) for place in search_path(prefix, SERIES, variables)]

    def in_the_test(folders):
        return [folder for folder in folders if folder.startswith(str(tmp_path))]

    assert in_the_test(ours) == in_the_test(real)


def test_a_numpy_for_another_python_is_an_error(packages, check, tmp_path):
    add_torch(packages)
    write(tmp_path / "module", {"numpy-1.26.4.dist-info/WHEEL": "Tag: cp310-cp310-linux_x86_64"})
    assert check(PYTHONPATH=tmp_path / "module")["package-shadowed"]["severity"] == "error"


def test_missing_files_are_an_error_with_a_command_that_names_the_environment(packages, check):
    add_torch(packages)
    (packages.site / "torch/nn/__init__.py").unlink()
    finding = check()["files-missing"]
    assert finding["evidence"] == ["torch 2.1.2 lacks 1 file, such as torch/nn/__init__.py"]
    assert finding["command"] == f"envfix fix -p '{packages.prefix}' --gpus 0"


def test_requirements_that_conflict_are_a_warning(packages, check):
    add_torch(packages)
    packages.pip("scipy", requires=["numpy>=1.25"])
    finding = check()["requirements-conflict"]
    assert finding["severity"] == "warning"
    assert finding["evidence"] == ["scipy 1.0 requires numpy>=1.25, and 1.24.4 is installed"]


@pytest.mark.parametrize(("symbol", "loads"), [("_ZN3c103newEv", True), ("_ZN3c103oldEv", False)])
def test_an_extension_is_held_against_the_symbols_of_this_torch(packages, check, symbol, loads):
    torch = library(add_torch(packages) / "libtorch_cpu.so", "void _ZN3c103newEv(void) {}")
    packages.pip("causal-conv1d", {"conv.so": ""}, version="1.4.0")
    library(
        packages.site / "conv.so", f"void {symbol}(void); void f(void) {{ {symbol}(); }}", torch
    )
    assert ("extension-for-other-torch" not in check()) == loads


@pytest.mark.parametrize(
    ("number", "severity"), [("9.0.0", "error"), ("9.1.0", None), ("9.8.0", "warning")]
)
@pytest.mark.slow
def test_a_modules_cudnn_ahead_of_the_environments(
    packages, check, no_driver, tmp_path, number, severity
):
    folder = add_torch(packages, "2.5.1", "12.4")
    packages.pip("nvidia-cudnn-cu12", version="9.1.0.70")
    cudnn = library(tmp_path / f"module/libcudnn.so.{number}")
    cudnn.with_name("libcudnn.so.9").symlink_to(cudnn)
    library(folder / "libtorch_cuda.so", "", cudnn)
    found = check(LD_LIBRARY_PATH=f"{cudnn.parent}:{no_driver['LD_LIBRARY_PATH']}")
    assert found.get("library-from-outside", {}).get("severity") == severity


def test_the_architectures_of_a_source_build_are_read_from_its_binary(packages, check):
    folder = add_torch(packages, "2.6.0a0+ecf3bae40a.nv25.1", "12.8")
    library(folder / "libtorch_python.so", 'char flags[] = "\\0sm_80 sm_90";')
    assert not check("--gpu-model", "H100", "--driver", "570")
    found = check("--gpu-model", "V100", "--driver", "570")
    assert "has 8.0 9.0" in found["torch-build-lacks-gpu-arch"]["evidence"][0]
