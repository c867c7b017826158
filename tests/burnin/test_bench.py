"""The bench's own litter check, on which every fault test relies."""

import subprocess
from pathlib import Path


def test_it_sees_a_file_that_an_ended_process_left_and_the_machine_does_not(bench):
    path = Path("/dev/shm", bench.tmpdir.name)
    subprocess.run([*bench.inside, "touch", path], check=True)
    assert (bench.litter(), path.exists()) == ([path.name], False)
    subprocess.run([*bench.inside, "rm", path], check=True)
