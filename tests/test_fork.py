"""py-rattler's threads do not survive a fork."""

import subprocess
import sys

import pytest

from support.cli import environment

PROGRAM = """
import multiprocessing
from envfix import api

def lock_in_a_child(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        try:
            print(pool.apply_async(api.lock, (), options).get(30).stack)
        except api.EnvfixError as error:
            print(error.hint)

options = dict(gpus=0, python="3.6", torch="1.6")
lock_in_a_child("fork")
api.lock(**options)
lock_in_a_child("fork")
lock_in_a_child("spawn")
"""


@pytest.mark.slow
def test_a_child_that_would_hang_is_told_to_spawn(likeness):
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], env=environment(likeness.env), text=True
    )
    before, after, spawned = output.splitlines()
    assert before == spawned and before.startswith("torch 1.6")
    assert "spawn" in after
