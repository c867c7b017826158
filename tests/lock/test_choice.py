"""The choice of a build, with the real solver on a local likeness of conda-forge."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from envfix.base.errors import Unfit
from envfix.check.machines import TargetOptions, target_hosts
from envfix.lock.request import Request
from envfix.lock.solve.resolve import make_lock
from support.channel import Channel, torch_channel
from support.cli import envfix
from support.rules import Offer

# The CUDA stacks that the likeness holds.
OFFERS = [
    Offer("11.2", "8.4.1.50", "2.14.3.1"),
    Offer("11.8", "8.9.7.29", "2.14.3.1"),
    Offer("12.0", "9.10.2.21", "2.22.3.1"),
    Offer("12.9", "9.10.2.21", "2.22.3.1", glibc="2.28"),
    Offer("12.9", "9.10.2.21", "2.29.2.1", glibc="2.28"),
    Offer("13.0", "9.20.0.48", "2.29.3.1", glibc="2.28"),
]


@pytest.fixture(scope="module", autouse=True)
def use_likeness(likeness):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDA_CHANNEL_ALIAS", likeness.env["CONDA_CHANNEL_ALIAS"])
        yield


def lock(db, models, driver, *specs, gpus=2, glibc="2.36", **pins):
    target = TargetOptions((), tuple(models), driver, glibc)
    return make_lock(
        db,
        Request(specs, gpus=gpus, target=target, torch_from="conda-forge", **pins),
        target_hosts(db, target, None),
    )


def versions(locked):
    return {package.name: package.version for package in locked.lock.stack.packages}


@pytest.mark.parametrize(
    ("models", "driver", "torch", "cuda", "cudnn"),
    [
        (["H100"], "580.65.06", "2.11.0", "13.0", "9.20.0.48"),
        (["H100"], "579.99", "2.11.0", "12.9", "9.12.0.46"),
        (["A100"], "525.60.13", "2.11.0", "12.9", "9.12.0.46"),
        (["A100"], "525.60.12", "2.5.1", "11.8", "8.9.7.29"),
        (["V100"], "580", "2.11.0", "12.9", "9.10.2.21"),
        (["1080 Ti", "RTX 5090"], "575", "2.11.0", "12.9", "9.10.2.21"),
        (["K80"], "470", "1.11.0", "11.2", "8.4.1.50"),
    ],
)
def test_the_newest_that_runs(db, models, driver, torch, cuda, cudnn):
    chosen = versions(lock(db, models, driver))
    assert (chosen["pytorch"], chosen["cuda-version"], chosen["cudnn"]) == (torch, cuda, cudnn)


def test_within_a_release_the_newest_cuda_that_the_driver_knows_in_full(db):
    assert versions(lock(db, ["A100"], "535", torch="2.5"))["cuda-version"] == "12.0"


def test_nccl_must_have_kernels_too(db):
    assert versions(lock(db, ["M40"], "575"))["nccl"] == "2.22.3.1"
    assert versions(lock(db, ["P100"], "575"))["nccl"] == "2.29.2.1"


def test_an_old_glibc_moves_on_to_the_next_candidate(db):
    assert versions(lock(db, ["A100"], "535", glibc="2.17"))["pytorch"] == "2.5.1"


def test_the_family_matches_in_version_and_variant(db):
    locked = lock(db, ["A100"], "575", "torchvision")
    torch, vision = locked.lock.stack.named("pytorch", "torchvision")
    assert (torch.version, vision.version, vision.build) == ("2.10.0", "0.25.0", torch.build)
    assert "torch 2.11.0 (CUDA 12.9): no matching build of torchvision solves beside it" in map(
        str, locked.choice.rejections
    )


def test_ptx_is_a_last_resort_and_is_warned_about(db):
    locked = lock(db, ["RTX 5090"], "575", torch="<2.6")
    assert "ptx-only-gpu" in [finding.id for finding in locked.findings]
    assert versions(locked)["cuda-version"] == "12.9"
    assert not lock(db, ["RTX 5090"], "575").findings


def test_ptx_needs_a_driver_that_can_compile_it(db, tmp_path, monkeypatch):
    channel = Channel(tmp_path)
    channel.add("pytorch", "1.11.0", "cuda112py39h0_2")
    channel.add("pytorch", "2.10.0", "cuda130_py313_h0_303")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", channel.env["CONDA_CHANNEL_ALIAS"])
    assert versions(lock(db, ["H100"], "535"))["pytorch"] == "1.11.0"
    with pytest.raises(Unfit, match="no PyTorch build runs on H100"):
        lock(db, ["H100"], "470")  # it could compile CUDA 11.2's PTX, but does not know the GPU


def test_a_build_newer_than_the_database_is_judged_by_its_toolkit(db, tmp_path, monkeypatch):
    channel = torch_channel(tmp_path)
    channel.add("pytorch", "3.0.0", "cuda130_py313_h0_300", ["python 3.13.*"])
    channel.add("pytorch", "4.0.0", "cuda140_py313_h0_300", ["python 3.13.*"])
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", channel.env["CONDA_CHANNEL_ALIAS"])
    locked = lock(db, ["H100"], "580")
    assert versions(locked)["pytorch"] == "3.0.0"
    assert locked.lock.meta.notes[0].startswith("Unverified")
    assert versions(lock(db, ["V100"], "580"))["pytorch"] == "2.11.0"


def test_an_advisory_is_steered_around_and_named(db):
    locked = lock(db, ["A100"], "535", gpus=0, torch="2.1")
    assert (versions(locked)["numpy"], locked.lock.meta.advisories_avoided) == (
        "1.26.4",
        ("torch-numpy2-abi",),
    )


def test_a_pin_that_forces_a_known_bug_is_refused_unless_allowed(db):
    with pytest.raises(Unfit) as refusal:
        lock(db, ["A100"], "535", gpus=0, python="3.6.5")
    assert "--allow python-signal-32-glibc" in refusal.value.hint
    assert (
        versions(lock(db, ["A100"], "535", gpus=0, python="3.6.5", glibc="2.27"))["python"]
        == "3.6.5"
    )
    allowed = lock(db, ["A100"], "535", gpus=0, python="3.6.5", allow=("python-signal-32-glibc",))
    assert "python-signal-32-glibc" in allowed.lock.meta.advisories_met


@settings(max_examples=60)
@given(
    st.lists(
        st.sampled_from(["3.7", "5.2", "6.1", "7.0", "7.5", "8.0", "8.9", "9.0", "10.0", "12.0"]),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(
        [
            "418.39",
            "450.80.02",
            "470.82.01",
            "520.61.05",
            "535.54.03",
            "570.26",
            "580.65.06",
            "610.43",
        ]
    ),
    st.sampled_from(["2.17", "2.28"]),
    st.integers(1, 8),
)
@example(["3.7"], "470.82.01", "2.17", 2)
@example(["5.2", "9.0"], "535.54.03", "2.17", 2)
@example(["6.1", "12.0"], "570.26", "2.28", 2)
@example(["10.0"], "610.43", "2.28", 1)
@pytest.mark.slow
def test_a_lock_fits_and_is_refused_only_if_no_build_would(db, capabilities, driver, glibc, gpus):
    machine = (capabilities, driver, glibc, gpus)
    fitting = [offer for offer in OFFERS if not offer.faults(*machine)]
    try:
        locked = lock(db, capabilities, driver, gpus=gpus, glibc=glibc)
    except Unfit as refusal:
        assert (fitting, bool(refusal.details)) == ([], True)
        return
    needed = "2.28" if versions(locked)["pytorch"] in ("2.10.0", "2.11.0") else "2.17"
    assert Offer.of(locked.lock.stack, needed).faults(*machine, ptx=not fitting) == []
    assert (
        lock(db, capabilities[::-1], driver, gpus=gpus, glibc=glibc).lock.packages
        == locked.lock.packages
    )


@pytest.mark.slow
class TestCommand:
    @pytest.fixture
    def run(self, likeness, no_driver):
        source = ("--torch-from", "conda-forge")
        return lambda *arguments, env=no_driver, **more: envfix(
            "lock", *source, *arguments, env=likeness.env | env, **more
        )

    @pytest.fixture
    def profile(self, tmp_path):
        def write(name, env):
            (tmp_path / name).write_text(
                json.dumps(envfix("detect", "--json", env=env).json | {"hostname": name})
            )
            return ["--host", tmp_path / name]

        return write

    def test_no_driver_gives_cpu_with_a_notice(self, run):
        result = run()
        assert "/pytorch-2.14.1-cpu" in result.out
        assert "no NVIDIA driver" in result.err

    def test_a_login_node_gets_the_widest_cuda_stack_and_is_told(self, run):
        result = run("--gpus", "2", "--explain")
        assert "/pytorch-2.11.0-cuda129" in result.out
        assert "/cudnn-9.10" in result.out
        assert "torch 2.11.0 (CUDA 13.0): covers fewer current GPUs" in result.err
        for text in (result.err, result.out):
            assert "needs driver 525.60.13" in text
            assert "--host node.json" in text

    def test_a_broken_driver_fails_unless_the_target_is_elsewhere(self, run, nvml):
        broken = nvml("535.104.05", "A100", init="!18")
        for arguments in ([], ["--gpus", "2"]):
            result = run(*arguments, env=broken)
            assert (result.code, result.out) == (1, "")
            assert "driver-mismatch" in result.err
        assert run("--gpus", "0", env=broken).code == 0
        assert run("--gpu-model", "A100", "--driver", "535", env=broken).code == 0

    def test_conflicting_hosts_are_named_and_others_are_not(self, run, nvml, profile):
        hosts = [
            *profile("kepler", nvml("470.82.01", "K80")),
            *profile("ampere", nvml("535.104.05", "A100")),
            *profile("blackwell", nvml("575.57.08", "5090")),
        ]
        result = run(*hosts)
        assert (result.code, result.out) == (1, "")
        assert [name in result.err for name in ("(kepler)", "(ampere)", "(blackwell)")] == [
            True,
            False,
            True,
        ]
        assert "/pytorch-2.11.0-cuda129" in run(*hosts[2:]).out

    def test_the_same_bytes_whatever_the_limits_or_the_order(self, run, nvml, profile):
        first = profile("a", nvml("535.104.05", "A100")), profile("b", nvml("580.65.06", "H100"))
        limited = {"SLURM_MEM_PER_NODE": "100"}
        second = (
            profile("c", nvml("580.65.06", "H100") | limited),
            profile("d", nvml("535.104.05", "A100") | limited),
        )
        assert run(*first[0], *first[1]).out == run(*second[0], *second[1]).out != ""

    def test_a_failure_leaves_the_old_lock(self, run, tmp_path):
        old = run("--gpus", "0").out
        (tmp_path / "env.lock").write_text(old)
        unfit = ["--gpus", "2", "--gpu-model", "H100", "--driver", "470"]
        assert run(*unfit, "-o", tmp_path / "env.lock").code == 1
        assert [path.read_text() for path in tmp_path.iterdir()] == [old]

    @pytest.mark.parametrize(
        ("arguments", "code", "message"),
        [
            (["no-such-package"], 1, "nothing in conda-forge matches"),
            (["--torch", "2.2"], 1, "has CPU builds of 2.14.1"),
            (["torch>=2.14", "--gpus", "1"], 1, "no CUDA build"),
            (["numpy<2", "numpy>=2"], 1, "numpy<2 and numpy>=2 do not solve together"),
            (["numpy>>1"], 2, "not a package spec"),
            (["numpy\n@EXPLICIT"], 2, "control character"),
            (["--python", "latest"], 2, "not a version"),
            (["--gpu-model", "A100"], 2, "needs --driver"),
            (["--gpu-model", "A100", "--driver", "12.2"], 2, "looks like a CUDA version"),
            (["--host", "missing.json"], 2, "cannot read the host profile"),
            (["--allow", "python-signal-32"], 2, "did you mean python-signal-32-glibc"),
            (["--format", "explicit", "-o", "conda-lock.yml"], 2, "would take"),
            (["--channel", "/no/such/folder"], 3, "cannot read the index"),
        ],
    )
    def test_refusals(self, run, arguments, code, message):
        result = run(*arguments)
        assert (result.code, result.out) == (code, "")
        assert message in result.err


def test_a_ptx_build_that_does_not_solve_names_the_gpu(db):
    with pytest.raises(Unfit) as raised:
        lock(db, ["RTX 5090"], "575", torch="2.5", python="3.13")
    assert "no kernels for RTX 5090, of compute capability 12.0, and it" in str(raised.value)
