"""What becomes of the names, exports and CUDA extensions in a project's files."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement as Pep508

from envfix.lock.request import Request
from envfix.lock.solve.translation import translate
from envfix.packages.stack import normalised
from support.project_files import read_project

HASH = "--hash=sha256:" + "0a" * 32
SIGNS = ["_libgcc_mutex=0.1", "ca-certificates=2021.7.5", "ncurses=6.2", "readline=8.1"]


@pytest.fixture
def translated(db, tmp_path):
    def run(name, text, for_cpu=False, **request):
        (tmp_path / name).write_text(text)
        project = read_project([tmp_path / name], (), "linux-64")
        return translate(db, Request(project=project, **request), "linux-64", for_cpu=for_cpu)

    return run


def conda_file(*specs, channels=()):
    return f"channels: {list(channels)}\ndependencies: {list(specs)}\n"


def texts(requirements):
    return [package.text for package in requirements.packages]


def names_left_out(requirements):
    return [entry.partition(": ")[0] for entry in requirements.left_out]


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("sklearn==0.0", "scikit-learn"),
        (f"sklearn==0.0 {HASH}", "scikit-learn"),
        ("PIL>=1.1.6", "pillow"),
        ("Pillow_SIMD==9.0.0.post1", "pillow"),
        ("cv2; python_version > '3.8'", 'opencv-python; python_version > "3.8"'),
        ("pytorch==1.13.1+cu117", "torch==1.13.1"),
    ],
)
def test_a_misnamed_project_becomes_the_one_that_is_meant(translated, line, meant):
    requirements = translated("requirements.txt", line)
    assert texts(requirements) == [meant]
    assert "the project that it stands for" in requirements.changes[0]
    assert requirements.hashes == {} and requirements.left_out == ()


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("python_apt==2.0.1", "the system that the file was written on"),
        ("argparse", "part of Python"),
        ("mkl_fft==1.3.0", "Anaconda's builds"),
        ("pywin32==301", "Windows or macOS"),
    ],
)
def test_what_cannot_be_installed_goes_with_a_notice(translated, line, why):
    requirements = translated("requirements.txt", f"{line}\ntqdm\n")
    assert texts(requirements) == ["tqdm"] and requirements.left_out == ()
    [notice] = requirements.changes
    assert why in notice and notice.endswith(normalised(Pep508(line).name))


def test_a_line_for_another_platform_needs_no_notice(translated):
    requirements = translated("requirements.txt", "pywin32; sys_platform == 'win32'\ntqdm\n")
    assert texts(requirements) == ["tqdm"] and requirements.changes == ()


def test_a_name_with_an_address_or_on_the_command_line_is_meant_as_it_is(translated):
    line = "yaml @ git+https://git.example/yaml"
    specs = ("pypi:hydra", "pypi:flash-attn", "pyg")
    requirements = translated("requirements.txt", line, for_cpu=True, specs=specs)
    assert texts(requirements) == ["pyg", "hydra", "flash-attn", line]


@pytest.mark.parametrize(("python", "is_installed"), [("3.6", True), ("3.7", False)])
def test_a_backport_is_only_for_the_pythons_that_lack_it(translated, python, is_installed):
    [line] = texts(translated("requirements.txt", "dataclasses==0.8"))
    assert Pep508(line).marker.evaluate({"python_version": python}) == is_installed
    assert texts(translated("environment.yml", conda_file("dataclasses=0.7"))) == ["dataclasses"]


def test_a_strangers_namesake_is_not_installed(translated):
    requirements = translated("requirements.txt", "apex==0.1\ntqdm\n")
    assert texts(requirements) == ["tqdm"] and names_left_out(requirements) == ["apex"]
    with_index = translated("requirements.txt", "--extra-index-url https://lab.example/s\napex\n")
    assert texts(with_index) == ["apex"]


def test_what_may_be_imported_is_recorded_as_left_out_and_plumbing_is_not(translated):
    text = "triton==3.0.0\nnvidia-cublas-cu12==12.1.3.1\n./submodules/knn\ntqdm\n"
    requirements = translated("requirements.txt", text)
    assert texts(requirements) == ["tqdm"]
    assert names_left_out(requirements) == ["triton", "knn"]


@pytest.mark.parametrize(
    "line",
    [
        "flash_attn==2.5.8",
        "flash-attn @ git+https://git.example/attention",
        "https://files.example/flash_attn-2.5.8-cp310-cp310-linux_x86_64.whl",
    ],
)
def test_a_cpu_stack_leaves_out_a_cuda_extension(translated, line):
    requirements = translated("requirements.txt", f"{line}\ntqdm\n", for_cpu=True)
    assert texts(requirements) == ["tqdm"] and names_left_out(requirements) == ["flash-attn"]

    for_gpu = translated("requirements.txt", f"{line}\ntqdm\n")
    assert len(for_gpu.packages) == 2 and for_gpu.left_out == ()


@pytest.mark.parametrize(("gpus", "left_out"), [(None, ["mamba-ssm"]), (1, [])])
def test_a_projects_own_cpuonly_counts_unless_gpus_are_asked_for(translated, gpus, left_out):
    text = conda_file("cpuonly", {"pip": ["mamba-ssm"]})
    assert names_left_out(translated("environment.yml", text, gpus=gpus)) == left_out


def test_names_and_channels_become_those_of_conda_forge(translated):
    text = conda_file(
        "pyg=2.0.4",
        "rusty1s::pytorch-scatter",
        "pillow-simd=9.0.0.post1",
        "lab::ignite",
        "vs2015_runtime=14.27",
        channels=["pyg", "xformers", "bioconda"],
    )
    requirements = translated("environment.yml", text)
    assert texts(requirements) == [
        "pytorch_geometric=2.0.4",
        "pytorch_scatter",
        "pillow=9.0.0",
        "ignite",
    ]
    assert requirements.channels == ("bioconda", "lab")
    assert "pyg becomes conda-forge's pytorch_geometric" in requirements.changes


def test_an_export_without_build_strings_keeps_only_what_somebody_may_have_chosen(translated):
    low_level = ["qt=5.9.7", "gst-plugins-base=1.14.0", "icu=58.2", "cuda-gdb=11.7.91", "conda=4.9"]
    chosen = ["numpy=1.20.3", "librosa=0.8.1", "ffmpeg"]
    assert texts(translated("environment.yml", conda_file(*SIGNS, *low_level, *chosen))) == chosen

    by_hand = [*SIGNS[1:], *low_level, *chosen]
    assert texts(translated("environment.yml", conda_file(*by_hand))) == by_hand


def test_librosa_is_no_system_library(translated):
    text = conda_file("librosa=0.8.1=pyhd8ed1ab_0", "libpng=1.6.37=hbc83047_0")
    assert texts(translated("environment.yml", text)) == ["librosa=0.8.1"]


@pytest.mark.parametrize(
    ("conda_name", "project"),
    [
        ("huggingface_hub", "huggingface-hub"),
        ("TensorboardX", "tensorboardx"),
        ("pytorch_geometric", "torch-geometric"),
        ("py-opencv", "opencv-python-headless"),
        ("ffmpeg", None),
        ("graphviz", None),  # conda's is the program, and PyPI's a wrapper of it
    ],
)
def test_pypi_has_a_conda_package_only_where_that_is_known(db, conda_name, project):
    assert db.pypi_project(conda_name) == project


def test_the_tables_spell_names_as_they_are_looked_up(db):
    known = db.translations
    names = [*known.same_on_pypi, *known.compiled, *known.need_cuda_compiler, *known.not_on_pypi]
    names += [name for group in known.one_of for name in group]
    for table in (known.stubs, known.misnamed):
        names += [*table, *table.values()]
    names += [*db.names.pypi_names.values(), *known.replaced_on_pypi.values()]
    assert [name for name in names if name != normalised(name)] == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(data=st.data())
def test_translating_names_twice_changes_nothing_more(db, translated, data):
    known = db.translations
    names = st.sampled_from([*known.stubs, *known.misnamed, *known.backports])
    ends = st.sampled_from(["", "==1.2", "[all]>=1", "; python_version < '3.9'"])
    lines = data.draw(st.lists(st.tuples(names, ends).map("".join), min_size=1, max_size=4))
    once = translated("requirements.txt", "\n".join(lines))
    twice = translated("requirements.txt", "\n".join(texts(once)))
    assert twice.changes == ()
    assert {replace(each, where="") for each in twice.packages} == {
        replace(each, where="") for each in once.packages
    }


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("git+git://github.com/a/b.git@v1", "git+https://github.com/a/b.git@v1"),
        ("-e git://github.com/a/b#egg=b", "b @ git+https://github.com/a/b"),
        ("b @ git+git://github.com/a/b", "b @ git+https://github.com/a/b"),
        ("git+git://github.com.example/a/b", None),
        ("git+ssh://git@github.com/a/b", None),
    ],
)
def test_github_is_asked_over_https_in_place_of_the_git_protocol(translated, line, meant):
    requirements = translated("requirements.txt", line)
    assert [text.replace("b@ ", "b @ ") for text in texts(requirements)] == [meant or line]
    assert ("git:// becomes https://" in str(requirements.changes)) == bool(meant)


def test_anacondas_bundle_is_skipped_since_a_project_may_import_its_packages(translated):
    requirements = translated("environment.yml", conda_file("anaconda", "tqdm"))
    assert (texts(requirements), names_left_out(requirements)) == (["tqdm"], ["anaconda"])
