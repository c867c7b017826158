"""Which torch a request gets when it leaves that open, between conda's builds and the wheels."""

import pytest

from envfix import api
from envfix.base.errors import BadInput, Unfit
from envfix.lock import formats
from envfix.lock.catalog import store
from support.channel import Channel, WheelIndex, serving
from support.cli import envfix
from support.locking import Site, gpu_node, versions

A100, NEWEST = gpu_node("535.104.05"), gpu_node("580.65.06")
H100 = gpu_node("575.57.08", "NVIDIA H100 80GB HBM3", "9.0")


@pytest.fixture
def site(db, tmp_path, isolated, monkeypatch):
    monkeypatch.setattr(store, "current", list)
    site = Site(db, tmp_path, Channel(tmp_path))
    site.python("3.11.9")
    site.pypi.add("numpy", "1.26.4")
    return site


def conda(site, torch, variant, *needs, torchvision=None):
    build = f"{variant}_py311_h0_303"
    site.channel.add("pytorch", torch, build, ["python 3.11.*", *needs])
    if torchvision:
        site.channel.add("torchvision", torchvision, build, ["pytorch"])


def wheels(site, *numbers):
    for number in numbers:
        site.pypi.add("torch", number)


def torch_of(lock):
    (torch,) = lock.stack.named("pytorch", "torch")
    return str(torch)


def said(site):
    return "\n".join(
        f"{event} {' '.join(event.finding.evidence) if event.finding else ''}"
        for event in site.said
    )


def test_fewer_advisories_come_before_the_source(site):
    conda(site, "2.9.1", "cuda129")
    assert torch_of(site.lock(host=A100)) == "pytorch 2.9.1"
    wheels(site, "2.9.1", "2.10.0")
    assert torch_of(site.lock(host=A100)) == "torch 2.10.0"


def test_conda_comes_first_unless_it_is_over_a_year_older(site, db):
    conda(site, "2.10.0", "cuda129")
    wheels(site, "2.16.0")
    assert torch_of(site.lock(host=NEWEST, explain=True)) == "pytorch 2.10.0"
    assert "passed over: torch 2.16 (CUDA 13.2) wheel: conda-forge has" in said(site)
    assert torch_of(site.lock(host=NEWEST, latest=True)) == "torch 2.16.0"
    site.release_day("2.16", "2027-01-22")
    assert torch_of(site.lock(host=NEWEST)) == "torch 2.16.0"


def test_a_companion_does_not_take_torch_back_while_a_wheel_can_keep_it(site):
    conda(site, "2.12.1", "cuda130", torchvision="0.27.1")
    conda(site, "2.13.0", "cuda130")
    assert torch_of(site.lock("torchvision", host=NEWEST)) == "pytorch 2.12.1"
    wheels(site, "2.13.0")
    site.pypi.add("torchvision", "0.28.0", ["torch==2.13.0"])
    assert torch_of(site.lock("torchvision", host=NEWEST)) == "torch 2.13.0"
    conda(site, "2.13.0", "cuda129", torchvision="0.28.0")
    assert torch_of(site.lock("torchvision", host=NEWEST)) == "pytorch 2.13.0"


@pytest.mark.slow
def test_a_bare_name_follows_the_wheel_to_pypi_unless_conda_is_insisted_on(site):
    conda(site, "2.5.1", "cuda118", torchvision="0.20.1")
    conda(site, "2.10.0", "cuda129")
    site.channel.add("timm", "1.0.27", depends=["pytorch", "torchvision"])
    wheels(site, "2.10.0")
    site.pypi.add("torchvision", "0.25.0", ["torch==2.10.0"])
    site.pypi.add("timm", "1.0.27", ["torch", "torchvision"])
    for old in (None, site.lock(host=A100)):
        lock = site.lock("timm", host=A100, old=old)
        assert (torch_of(lock), lock.stack.named("timm")[0].origin) == ("torch 2.10.0", "pypi")
    assert "From PyPI: timm" in said(site)
    assert site.again(lock) == formats.render(lock, formats.Format.EXPLICIT)

    target = {"gpu_model": "A100", "driver": "535"}
    for name in ("timm", "torchvision"):
        api.lock(f"conda:{name}", output=site.root / f"{name}.lock", **target)
        assert api.lock(output=site.root / f"{name}.lock", latest=True).stack.startswith(
            "torch 2.5"
        )


def test_a_wheel_stays_when_the_first_index_lacks_its_python(site, monkeypatch):
    """uv words its refusal differently for a dependency that has a marker."""
    house = WheelIndex(site.root / "house")
    house.add("triton", "3.6.0", tag="cp310-cp310-manylinux_2_17_x86_64")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", house.folder.as_uri())
    site.pypi.add("triton", "3.6.0", tag="cp311-cp311-manylinux_2_17_x86_64")
    site.pypi.add("torch", "2.10.0", ["triton==3.6.0; platform_machine == 'x86_64'"])
    wheels(site, "2.9.1")
    old = site.lock(host=A100)
    assert torch_of(site.lock(host=A100, old=old)) == torch_of(old) == "torch 2.10.0"


def test_a_kept_torch_is_warned_of_again_for_another_target(site):
    conda(site, "2.5.1", "cuda118")
    conda(site, "2.10.0", "cuda129")
    old = site.lock(host=gpu_node("470.82.01"))
    site.said.clear()
    assert torch_of(site.lock(host=A100, old=old)) == "pytorch 2.5.1"
    assert "torch-load-runs-code" in said(site) and "--latest" in said(site)


def test_typing_mistakes_lead_to_no_other_source(site):
    with pytest.raises(BadInput, match="pip: is not a source"):
        site.lock("pip:timm")
    with pytest.raises(Unfit) as refusal:
        site.lock("torchvison")
    assert refusal.value.hint == "did you mean torchvision?"


def test_a_lock_that_records_a_mistyped_source_can_be_made_again(site):
    conda(site, "2.10.0", "cpu")
    site.channel.add("timm", "1.0.27")
    path = site.root / "env.lock"
    api.lock("timm", gpus=0, output=path)
    path.write_text(path.read_text().replace('"specs": ["timm"]', '"specs": ["pip:timm"]'))
    assert "pip:timm" in api.lock(output=path).meta.request


def test_checks_command_for_a_lock_keeps_its_gpus_and_comes_only_if_it_helps(site):
    conda(site, "2.5.1", "cuda120")
    site.pypi.add("transformers", "4.57.1")
    path = site.root / "env.lock"
    api.lock("pypi:transformers", gpus=2, gpu_model="A100", driver="535", output=path)
    found = {each.id: each for each in api.check(path, gpu_model="A100", driver="470").findings}
    assert "--gpus" not in found["driver-too-old-for-cuda"].command
    refusal = found["transformers-refuses-torch-load"]
    assert (refusal.command, "transformers<4.52" in refusal.remedy) == (None, True)


def test_a_build_that_fails_by_itself_leaves_conda_its_lead(site):
    conda(site, "2.12.1", "cuda130", torchvision="0.27.1")
    conda(site, "2.13.0", "cuda130", "missing", torchvision="0.28.0")
    wheels(site, "2.13.0")
    site.pypi.add("torchvision", "0.28.0")
    assert torch_of(site.lock("torchvision", host=NEWEST)) == "pytorch 2.12.1"


def test_a_package_that_is_built_for_one_torch_chooses_it(site):
    wheels(site, "2.14.0", "2.16.0")
    site.pypi.add("vllm", "0.1.0", ["torch>=2"])
    site.pypi.add("vllm", "0.30.0", ["torch==2.14.0"])
    assert versions(site.lock("pypi:vllm", host=NEWEST))["vllm"] == "0.30.0"


def test_a_site_without_pypi_gets_condas_best_and_is_told(site, monkeypatch):
    conda(site, "2.5.1", "cuda120")
    with serving(site.root) as server:
        server.faults["/pypi/"] = 503
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/pypi")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        assert torch_of(site.lock(host=A100)) == "pytorch 2.5.1"
    assert "Passed over torch" in said(site) and "torch-load-runs-code" in said(site)


def test_the_cpu_gets_cuda_wheels_only_as_a_last_resort_and_with_their_size(site):
    wheels(site, "2.3.1", "2.16.0")
    conda(site, "2.3.1", "cpu")
    assert torch_of(site.lock(gpus=0)) == "pytorch 2.3.1"
    assert "cuda-wheels-for-cpu" not in said(site)

    site.pypi.add("torchaudio", "2.3.1", ["torch==2.3.1"])
    pins = ["torch==2.3.1", "torchaudio==2.3.1"]
    lock = site.lock(pip=pins, gpus=0, relax=True)
    assert lock.meta.stack.startswith("torch 2.3.1 (CUDA 12.1)")
    assert (
        "[cuda-wheels-for-cpu] torch 2.3.1 (CUDA 12.1) runs on the CPU too, but the download is"
        in said(site)
    )

    index = WheelIndex(site.root / "whl/cpu")
    index.add("torch", "2.3.1+cpu")
    index.add("torchaudio", "2.3.1+cpu", ["torch==2.3.1"])
    assert torch_of(site.lock(pip=pins, gpus=0, relax=True)) == "torch 2.3.1+cpu"


@pytest.mark.parametrize("pin", ["torch==1.11.0", "torch>=2.1,<2.3"])
def test_a_wheel_whose_nccl_is_warned_of_is_passed_over(site, pin):
    for torch, nccl, day in (("2.1.2", "2.18.1", "2023-12-14"), ("2.2.2", "2.19.3", "2024-03-27")):
        site.pypi.add("nvidia-nccl-cu12", nccl, uploaded="2023-01-01")
        site.pypi.add("torch", torch, [f"nvidia-nccl-cu12=={nccl}"], uploaded=day)
    site.pypi.add("numpy", "1.22.4", uploaded="2022-05-20")
    lock = site.lock(pip=[pin], host=H100, gpus=2, relax=True, as_of="2023-12-20")
    assert torch_of(lock) == "torch 2.2.2"
    assert not [event for event in site.said if event.kind in ("finding", "warning")]
    assert torch_of(site.lock(pip=["torch==2.1.2"], host=H100, relax=True)) == "torch 2.1.2"
    assert "nccl-2181-ll128-corruption" in said(site)


def test_a_wheel_whose_cudnn_lacks_the_gpu_is_not_taken(site):
    conda(site, "1.11.0", "cuda112")
    site.pypi.add("nvidia-cudnn-cu11", "9.1.0.70")
    WheelIndex(site.root / "whl/cu118").add("torch", "2.7.1+cu118", ["nvidia-cudnn-cu11"])
    assert torch_of(site.lock(host=gpu_node("470.82.01"))) == "torch 2.7.1+cu118"
    assert torch_of(site.lock(host=gpu_node("470.82.01", "Tesla K80", "3.7"))) == "pytorch 1.11.0"


def test_a_dated_project_keeps_its_date_and_is_told_of_the_risk_once(site):
    for torch in ("2.1.2", "2.10.0"):
        conda(site, torch, "cpu")
    old = site.lock(pip=["torch"], as_of="2024-01-01")
    assert torch_of(old) == "pytorch 2.1.2"
    site.lock(pip=["torch"], old=old)
    assert said(site).count("torch-load-runs-code") == 1


def test_a_cuda_that_the_project_names_is_kept(site):
    conda(site, "2.5.1", "cuda118")
    conda(site, "2.10.0", "cuda129")
    (site.root / "environment.yml").write_text("dependencies: [pytorch, pytorch-cuda=11.8]")
    assert torch_of(site.lock(file=site.root / "environment.yml", host=A100)) == "pytorch 2.5.1"


@pytest.mark.parametrize(
    ("torch", "expected"), [("2.9", ("0.9.1", "0.15.0")), ("2.10", ("0.10.0", "0.16.0"))]
)
def test_torchcodec_and_torchao_follow_torch(site, torch, expected):
    wheels(site, "2.9.1", "2.10.0")
    site.channel.add("ffmpeg", "7.1")
    for number in ("0.9.1", "0.10.0", "1.0.0"):
        site.pypi.add("torchcodec", number)
    for number in ("0.15.0", "0.16.0", "0.18.0"):
        site.pypi.add("torchao", number)
    found = versions(site.lock("torchcodec", "pypi:torchao", torch=torch, host=A100))
    assert (found["torchcodec"], found["torchao"], found["ffmpeg"]) == (*expected, "7.1")
    assert torch_of(site.lock("pypi:torchcodec==0.9.1", host=A100)) == "torch 2.9.1"


def test_the_end_of_the_tables_is_named(site, db):
    last = db.releases.newest.series
    following = f"2.{int(last[2:]) + 1}"
    wheels(site, "2.10.0", f"{last}.0", f"{following}.0")
    assert torch_of(site.lock(host=NEWEST)) == f"torch {last}.0"
    assert f"torch {following}.0 is out" in said(site) and "db update" in said(site)
    with pytest.raises(Unfit) as refusal:
        site.lock(host=NEWEST, torch=following)
    assert "db update" in refusal.value.hint
    assert refusal.value.details[-1].endswith(f"becomes {last}.0")


@pytest.mark.slow
def test_check_and_diagnose_know_what_lock_does(tmp_path):
    def found(*lines):
        result = envfix("check", "-", "--gpus", "0", "--json", input="\n".join(lines))
        return {finding["id"]: finding["severity"] for finding in result.json["findings"]}

    assert found("torch==2.10.0", "transformers==4.57.1", "torchcodec==0.10.0") == {}
    assert found("torch==2.9.1") == {"torch-load-corrupts-memory": "warning"}
    assert "transformers-refuses-torch-load" in found("torch==2.5.1", "transformers==4.57.1")
    assert found("torch==2.10.0", "torchcodec==0.7.0") == {"torchvision-mismatch": "error"}
    (tmp_path / "job.log").write_text(
        'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
        "ValueError: Due to a serious vulnerability issue in `torch.load`, even with ...\n"
    )
    cause = envfix("diagnose", tmp_path / "job.log", "--json").first
    assert (cause["severity"], "torch 2.6" in cause["remedy"]) == ("error", True)


def test_a_wheel_is_not_kept_at_the_price_of_years(site):
    wheels(site, "2.0.1", "2.10.0")
    conda(site, "2.5.1", "cuda118")
    old = site.lock(pip=["torch"], host=A100, relax=True)
    new = site.lock(pip=["torch"], host=gpu_node("470.82.01"), relax=True, old=old)
    assert (torch_of(old), torch_of(new)) == ("torch 2.10.0", "pytorch 2.5.1")


def test_relax_takes_no_python_that_a_plain_solve_would_avoid(site):
    for python in ("3.13.16", "3.14.8"):
        site.python(python)
    wheels(site, "2.10.0")
    site.pypi.add("tool", "1.0")
    assert versions(site.lock("pypi:tool==0.9", host=A100, relax=True))["python"] == "3.13.16"
