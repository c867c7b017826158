"""Random commands, killed at random moments, with the user's files in the prefix."""

import os
import random
import signal
import subprocess
import time

import pytest

from envfix import api
from envfix.install.journal import Places
from envfix.lock.formats import read_lock
from support.project import SITE, Project

pytestmark = [pytest.mark.network, pytest.mark.heavy]

NAMES = ("alpha", "beta", "gamma", "delta")
SEEDS = int(os.environ.get("ENVFIX_TEST_SEEDS", "1"))


def publish(project, name, version):
    """Enough files, and a script slow enough, for a signal to arrive in the middle."""
    files = {f"{SITE}/{name}/v{version}/m{number}.py": "" for number in range(40)}
    files |= {f"etc/{name}/{name}.conf": version, f"bin/.{name}-post-link.sh": "sleep 0.02"}
    project.publish(name, version, **files)


def random_command(chance, project):
    name = chance.choice(NAMES)
    named = read_lock(project.lock).meta.named or NAMES
    return chance.choice(
        [
            ["up"],
            ["up", *chance.sample(NAMES, 2)],
            ["add", name],
            ["add", f"{name}={chance.choice('12')}"],
            ["remove", chance.choice(named)],
            ["update"],
            ["update", chance.choice(named)],
            ["install", "env.lock", "-p", "env"],
            ["undo"],
            ["undo"],
        ]
    )


def run_and_perhaps_kill(chance, project, command):
    """Returns whether it was killed while it was changing the environment."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with project.start(*command, start_new_session=True, **pipes) as process:
        moment = chance.choice(["never", "any", "changing", "changing"])
        delay = chance.uniform(0, 1 if moment == "any" else 0.05)
        number = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        while moment == "changing" and process.poll() is None:
            if Places(project.prefix).journal.exists():
                break
            time.sleep(0.001)
        was_changing = False
        if moment != "never" and process.poll() is None:
            time.sleep(delay)
            was_changing = Places(project.prefix).journal.exists()
            os.killpg(process.pid, number)
        output = process.communicate(timeout=300)[0].decode()
    assert "envfix/install/" not in output, output  # a traceback
    assert moment != "never" or process.returncode in (0, 2), output
    return was_changing


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_environment_works_matches_the_lock_and_has_the_users_files(
    tmp_path, oldest, no_driver, seed
):
    chance, project = random.Random(seed), Project(tmp_path, oldest, no_driver)
    newest = dict.fromkeys(NAMES, 2)
    for name in NAMES:
        publish(project, name, "1")
        publish(project, name, "2")
    project.run("up", "alpha=1", "beta")
    users_texts, kills_while_changing = set(), 0

    for step in range(14):
        name = chance.choice(NAMES)
        newest[name] += 1
        publish(project, name, str(newest[name]))
        # In a folder of the user's, in a package's folder, or where a package has its own file.
        place = chance.choice([f"runs/{step}", f"{SITE}/{name}/{step}", f"etc/{name}/{name}.conf"])
        path = project.prefix / place
        if not path.exists() or path.read_text() not in users_texts:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"the user's {step}")
            users_texts.add(path.read_text())

        command = random_command(chance, project)
        kills_while_changing += run_and_perhaps_kill(chance, project, command)

        assert not api.diff(project.lock, project.prefix), command
        locked = read_lock(project.lock).stack.named(*NAMES)
        assert project.programs() == {each.name: each.version for each in locked}, command
        for each in locked:
            assert len(list(project.prefix.glob(f"{SITE}/{each.name}/v*/*.py"))) == 40, command
        files = (path for path in project.prefix.rglob("*") if path.is_file())
        assert users_texts <= {path.read_text(errors="replace") for path in files}, command
    assert kills_while_changing
