"""Limits and system facts, from recorded trees."""

import json

import pytest

from envfix.cli.detect import _rdma_rows
from envfix.host import cgroup, nvml
from envfix.host.detect import assemble
from envfix.host.model import Gpu, InfinibandPort
from envfix.host.profile import parse_profiles
from support.profiles import profile_of

GIB = 1 << 30
V2 = "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 24 0:27 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "32 24 0:28 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 24 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)
JOB = "system.slice/slurmstepd.scope/s5K1KKYAYG5D00"
GPU = "sys/bus/pci/devices/0000:01:00.0"
ON_BUS = {f"{GPU}/vendor": "0x10de", f"{GPU}/class": "0x030200", "sys/kernel/notes": ""}


@pytest.fixture
def tree(tmp_path):
    def write(files):
        for name, text in {"proc/meminfo": f"MemTotal:  {256 << 20} kB\n", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
        return tmp_path

    return write


def host(root, environ=None, state="absent"):
    return assemble(nvml.GpuInventory(state, unknown={"driver": "NVML: why"}), environ or {}, root)


def test_v2_takes_the_smallest_limit_on_the_way_up(tree):
    root = tree(
        {
            "proc/self/mountinfo": V2,
            "proc/self/cgroup": f"0::/{JOB}/step_0/user/task_0\n",
            f"sys/fs/cgroup/{JOB}/memory.max": 8 * GIB,
            f"sys/fs/cgroup/{JOB}/cpu.max": "50000 100000",
            f"sys/fs/cgroup/{JOB}/step_0/user/task_0/memory.max": "max",
            f"sys/fs/cgroup/{JOB}/step_0/user/task_0/cpu.max": "max 100000",
            f"sys/fs/cgroup/{JOB}/step_0/user/task_0/memory.events": "oom 4\noom_kill 3\n",
        }
    )
    limits = host(root).limits
    assert (limits.memory_bytes, limits.memory_source, limits.cpus) == (8 * GIB, "cgroup", 0.5)
    assert cgroup.oom_kills(root) == 3


@pytest.mark.parametrize(("mounted", "folder"), [("/", "docker/abc/"), ("/docker/abc", "")])
def test_v1_on_a_hybrid_host_and_in_a_container(tree, mounted, folder):
    root = tree(
        {
            "proc/self/mountinfo": V1.format(mounted),
            "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n",
            f"sys/fs/cgroup/memory/{folder}memory.limit_in_bytes": 2 * GIB,
            f"sys/fs/cgroup/memory/{folder}memory.oom_control": "oom_kill_disable 0\nunder_oom 0\n",
            f"sys/fs/cgroup/cpu,cpuacct/{folder}cpu.cfs_quota_us": -1,
            f"sys/fs/cgroup/cpu,cpuacct/{folder}cpu.cfs_period_us": 100000,
        }
    )
    assert (cgroup.memory_limit(root), cgroup.cpu_quota(root), cgroup.oom_kills(root)) == (
        2 * GIB,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, (256 * GIB, "physical")),
        ({"SLURM_MEM_PER_NODE": "0"}, (256 * GIB, "physical")),
        ({"SLURM_MEM_PER_NODE": "4096"}, (4 * GIB, "slurm")),
        ({"SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_ON_NODE": "3"}, (6 * GIB, "slurm")),
        ({"SLURM_MEM_PER_GPU": "8192", "SLURM_GPUS_ON_NODE": "2"}, (16 * GIB, "slurm")),
    ],
)
def test_without_a_cgroup_limit(tree, environ, expected):
    files = {"proc/self/mountinfo": V1.format("/"), "proc/self/cgroup": "4:memory:/\n"}
    limits = host(
        tree(files | {"sys/fs/cgroup/memory/memory.limit_in_bytes": 9223372036854771712}), environ
    ).limits
    assert (limits.memory_bytes, limits.memory_source) == expected


@pytest.mark.parametrize(("files", "state"), [({}, "absent"), (ON_BUS, "not-loaded")])
def test_a_library_without_its_module_is_a_fault_only_where_there_are_gpus(tree, files, state):
    assert host(tree(files), state="not-loaded").driver_state == state


@pytest.mark.parametrize(
    ("kind", "expected"), [(None, "off"), ("identity", "passthrough"), ("DMA-FQ", "on")]
)
def test_iommu(tree, kind, expected):
    assert (
        host(tree(ON_BUS | ({f"{GPU}/iommu_group/type": kind} if kind else {}))).iommu == expected
    )


def test_infiniband_ports(tree):
    cards = "sys/class/infiniband"
    files = {
        f"{cards}/mlx5_10/ports/1/state": "1: DOWN",
        f"{cards}/mlx5_10/ports/1/rate": "2.5 Gb/sec (1X SDR)",
        f"{cards}/mlx5_2/board_id": "MT_1",
        f"{cards}/mlx5_2/ports/1/state": "4: ACTIVE",
        f"{cards}/mlx5_2/ports/1/link_layer": "InfiniBand",
        f"{cards}/mlx5_2/ports/1/rate": "400 Gb/sec (4X NDR)",
        f"{cards}/mlx5_2/ports/1/counters/symbol_error": 7,
        f"{cards}/mlx5_2/ports/1/counters/link_downed": 0,
        f"{cards}/mlx5_2/ports/1/counters/port_rcv_errors": "N/A (no PMA)",
        f"{cards}/mlx5_2/ports/1/counters/port_xmit_wait": 99,
        "sys/module/nvidia/version": "",
    }
    found = host(tree(files))
    assert found.infiniband_ports == (
        InfinibandPort("mlx5_2", 1, "active", "InfiniBand", 400, {"symbol_error": 7}, "MT_1"),
        InfinibandPort("mlx5_10", 1, "down", None, 2.5),
    )
    assert parse_profiles(json.dumps(profile_of(found)), "profile") == [found]
    assert list(_rdma_rows(found)) == [
        ("RDMA", "mlx5_2:1: active, InfiniBand, 400 Gb/s, symbol_error 7"),
        ("", "mlx5_10:1: down"),
        ("", "nvidia-peermem not loaded"),
    ]


@pytest.mark.parametrize(
    ("module", "loaded"),
    [(None, None), ("nvidia", False), ("nvidia_peermem", True), ("nv_peer_mem", True)],
)
def test_peermem(tree, module, loaded):
    assert host(tree({f"sys/module/{module}/version": ""} if module else {})).peermem is loaded


@pytest.mark.parametrize(("slot", "most"), [(8, 8), (32, 16), (1, 16), (0, 16), ("", 16)])
def test_a_narrow_slot_lowers_the_widest_link(tree, slot, most):
    port = "sys/devices/pci0000:00/0000:00:01.0"
    card = f"{port}/0000:0a:00.0"
    root = tree(
        {f"{port}/max_link_width": slot, f"{card}/vendor": "0x10de", f"{card}/class": "0x030200"}
    )
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    (root / "sys/bus/pci/devices/0000:0a:00.0").symlink_to(root / card)
    gpu = Gpu(index=0, pci_bus_id="00000000:0A:00.0", pcie_width=8, pcie_max_width=16)
    assert assemble(nvml.GpuInventory("ok", gpus=(gpu,)), {}, root).gpus[0].pcie_max_width == most


def test_container_and_wsl(tree):
    found = host(
        tree({"run/.containerenv": "", "dev/dxg": "", "proc/cpuinfo": "flags\t: fpu hypervisor\n"})
    )
    assert (found.container, found.wsl, found.virtual_machine) == ("podman", True, True)


def test_python_passes_over_a_missing_tmpdir(tree, tmp_path):
    assert host(
        tree({}), {"TMPDIR": str(tmp_path / "missing"), "TEMP": str(tmp_path)}
    ).limits.tmpdir == str(tmp_path)
