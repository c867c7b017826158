"""Headers as the first release wrote them."""

import json
from pathlib import Path

import pytest

from envfix.base.migrations import upgraded_header
from envfix.lock.formats import read_lock
from envfix.lock.recorded import made_for, request_in_header

RELEASED = Path(__file__).parents[1] / "released"
SYSTEM = {"platform": "linux-64", "glibc": "2.28"}


def upgraded(**header):
    keys = {name.replace("_", "-"): text for name, text in header.items()}
    return upgraded_header({"envfix-lock": "1", **keys}, "linux-64")


@pytest.mark.parametrize(
    ("devices", "hosts"),
    [
        ("CPU", [{}]),
        ("8 GPUs", [{}]),
        ("4 per node of H100 with driver 550", [{"driver": "550", "gpus": [["H100", None, 4]]}]),
        (
            "3 per node of H100, compute capability 8.6 with driver 550; no GPU",
            [{"driver": "550", "gpus": [["H100", None, 2], [None, "8.6", 1]]}, {}],
        ),
    ],
)
def test_the_target_in_words_becomes_hosts(devices, hosts):
    found = upgraded(target=f"{devices}; glibc 2.28; linux-64 (platform of the machine)")
    assert json.loads(found["made-for"]) == [SYSTEM | host for host in hosts]


def test_the_profiles_in_words_become_hosts():
    words = ["any GPU with driver 470, glibc None, linux-aarch64", "A100, glibc 2.28, linux-64"]
    assert json.loads(upgraded(request=json.dumps({"profiles": words}))["profiles"]) == [
        {"platform": "linux-aarch64", "driver": "470"},
        SYSTEM | {"gpus": [["A100", None, 1]]},
    ]


@pytest.mark.parametrize(
    ("header", "reason"),
    [
        ({"target": "CPU, as the project asks; glibc 2.36", "request": "{}"}, "project"),
        ({"target": "CPU; glibc 2.36", "request": '{"gpus": 0}'}, "asked"),
        ({"target": "CPU; glibc 2.36", "request": "{}"}, "no-gpu"),
        ({"target": "8 GPUs; glibc 2.36", "needs_driver": "525"}, None),
    ],
)
def test_why_a_lock_is_for_the_cpu(header, reason):
    assert upgraded(**header).get("cpu-reason") == reason


def test_a_moved_pin_shows_that_relax_was_given():
    assert upgraded(note_1="Unverified", note_2="Relaxed: a==1 becomes 2")["relax"] == "true"
    assert "relax" not in upgraded(note_1="Unverified")


def test_what_a_header_states_stays():
    header = {"target": "CPU; glibc 2.28", "made-for": "[7]", "cpu-reason": "asked"}
    assert (upgraded_header(header, "linux-64"), upgraded_header({}, "linux-64")) == (header, {})


@pytest.mark.parametrize(
    "text", ["{", "7", '{"profiles": 7}', '{"profiles": [7, "x"]}', "[" * 9999], ids=len
)
def test_what_cannot_be_read_is_left_out(text):
    assert not {"profiles", "made-for"} & upgraded(request=text, target=text).keys()


@pytest.mark.parametrize("name", ["explicit-1.txt", "conda-lock-1.yml"])
def test_a_lock_of_the_first_release_gives_its_machines(db, name, tmp_path):
    lock = read_lock(RELEASED / name)
    (host,), (profile,) = made_for(db, lock), request_in_header(db, lock, tmp_path).target.profiles
    assert [gpu.compute_capability for gpu in (*host.gpus, *profile.gpus)] == ["8.0"] * 4
    assert (host.driver, host.glibc, profile.driver) == ("535.104.05", "2.36", "535.104.05")
