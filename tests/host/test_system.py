"""Limits and system facts, from recorded trees."""

import pytest

from envfix.host import cgroup, nvml
from envfix.host.detect import assemble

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
    return assemble(nvml.Survey(state, unknown={"driver": "NVML: why"}), environ or {}, root)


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


def test_container_and_wsl(tree):
    found = host(
        tree({"run/.containerenv": "", "dev/dxg": "", "proc/cpuinfo": "flags\t: fpu hypervisor\n"})
    )
    assert (found.container, found.wsl, found.virtual_machine) == ("podman", True, True)


def test_python_passes_over_a_missing_tmpdir(tree, tmp_path):
    assert host(
        tree({}), {"TMPDIR": str(tmp_path / "missing"), "TEMP": str(tmp_path)}
    ).limits.tmpdir == str(tmp_path)
