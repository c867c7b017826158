"""Nodes in network namespaces of their own, and a real Slurm inside one."""

import contextlib
import ctypes
import itertools
import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.cli import environment
from support.waiting import wait_for

CLONE_NEWNET = 0x40000000
_networks = itertools.count()


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Network:
    """Node N has the address 10.77.0.N on eth0, on a bridge that reaches nothing else."""

    def __init__(self, count):
        stem = f"envfix-{os.getpid()}-{next(_networks)}"
        self._names = [f"{stem}-{number}" for number in range(count + 1)]
        switch = self._names[0]
        for name in self._names:
            ip("netns", "add", name)
            ip("-n", name, "link", "set", "lo", "up")
        ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        for number, name in enumerate(self._names[1:], 1):
            ip(
                "-n",
                switch,
                "link",
                "add",
                f"port{number}",
                "type",
                "veth",
                "peer",
                "name",
                "eth0",
                "netns",
                name,
            )
            ip("-n", switch, "link", "set", f"port{number}", "master", "bridge0", "up")
            ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
            ip("-n", name, "link", "set", "eth0", "up")

    def on(self, number):
        return ["ip", "netns", "exec", self._names[number]]

    def call(self, number, function, *arguments, **options):
        """On a thread of that node. The sockets and threads that it makes stay there."""

        def there():
            with open(f"/run/netns/{self._names[number]}") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return function(*arguments, **options)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(there).result()

    def cut(self, first, second):
        chain = f"type filter hook input priority 0; ip saddr 10.77.0.{second} drop;"
        rules = f"table inet cut {{ chain c {{ {chain} }}; }}"
        subprocess.run([*self.on(first), "nft", rules], check=True)

    def close(self):
        for name in self._names:
            for pid in subprocess.check_output(["ip", "netns", "pids", name]).split():
                with contextlib.suppress(ProcessLookupError):
                    if int(pid) != os.getpid():
                        os.kill(int(pid), signal.SIGKILL)
            ip("netns", "delete", name)


SLURM = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
DefMemPerNode=4000
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=1
ReturnToService=2
NodeName=DEFAULT CPUs=2 RealMemory=8000
NodeName=n[1-{nodes}] NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-1700{nodes}]
PartitionName=all Nodes=ALL Default=YES
"""


def munged(folder):
    """The command for a munged with a new key, on the socket `folder`/munge.socket."""
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    files = [
        f"--{kind}={folder}/munge.{kind.partition('-')[0]}"
        for kind in ("socket", "key-file", "pid-file", "log-file", "seed-file")
    ]
    return ["munged", "--force", *files]


@contextlib.contextmanager
def slurm(nodes=2, before_slurmd=()):
    """Yields a function that runs a command on the cluster."""
    names = [f"n{number}" for number in range(1, nodes + 1)]
    with contextlib.closing(Network(1)) as network, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(
            SLURM.format(folder=folder, nodes=nodes, host=os.uname().nodename.partition(".")[0])
        )
        (folder / "cgroup.conf").write_text(
            "CgroupPlugin=cgroup/v1\n"
        )  # none is used, and none is mounted to detect
        for node in names:
            (folder / f"spool-{node}").mkdir()
        settings = {"SLURM_CONF": folder / "slurm.conf", "GLOO_SOCKET_IFNAME": "eth0"}

        def run(*command, env=None, **options):
            variables = environment(settings | (env or {}))
            return subprocess.run(
                [*network.on(1), *map(str, command)],
                env=variables,
                capture_output=True,
                text=True,
                timeout=300,
                **options,
            )

        for daemon in (
            munged(folder),
            ["slurmctld"],
            *([*before_slurmd, "slurmd", "-N", node] for node in names),
        ):
            started = run(*daemon)
            assert started.returncode == 0, [
                daemon,
                started.stderr,
                *map(Path.read_text, folder.glob("*.log*")),
            ]
        wait_for(
            lambda: run("sinfo", "--noheader", "--format=%t %D").stdout.strip() == f"idle {nodes}",
            timeout=60,
        )
        yield run
