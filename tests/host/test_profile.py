import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.base.errors import BadInput
from envfix.check.assess import assess
from envfix.host.model import Gpu, Host
from envfix.host.profile import kinds_of_host, parse_profiles
from envfix.packages.stack import PYPI, Package, Stack
from support.profiles import profile_of

GPU = {"name": "NVIDIA A100-SXM4-80GB", "compute_capability": "8.0", "memory_bytes": 85899345920}
MINIMAL = {
    "schema": 1,
    "platform": "linux-64",
    "driver": "535.104.05",
    "glibc": "2.28",
    "gpus": [GPU],
}

gpus = st.builds(
    Gpu,
    name=st.text(),
    compute_capability=st.sampled_from([None, "8.6"]),
    ecc=st.none() | st.booleans(),
)
hosts = st.builds(
    Host, st.just("linux-64"), hostname=st.text(), gpus=st.lists(gpus, max_size=3).map(tuple)
)
values = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=3)


@given(
    st.lists(hosts, min_size=1, max_size=3),
    st.sampled_from([None, 2]),
    st.sampled_from(["\n", "\r\n\r\n"]),
)
def test_profiles_come_back_as_they_were_written(written, indent, separator):
    text = separator.join(
        [
            "$ srun envfix detect --json",
            *(json.dumps(profile_of(h), indent=indent) for h in written),
        ]
    )
    assert parse_profiles(text, "nodes.json") == written


@given(st.sampled_from(list(MINIMAL)), values)
def test_any_value_is_read_or_refused_by_name(key, value):
    try:
        (host,) = parse_profiles(json.dumps(MINIMAL | {key: value}), "node.json")
    except BadInput as error:
        assert key in error.message or "newer envfix" in error.message
    else:
        assert host.platform == "linux-64"


def test_a_lock_reads_one_profile_of_each_kind_and_misses_no_kind():
    changes = [
        {},
        {"limits": {"cpus": 2}},
        {},
        {"glibc": "2.17"},
        {"driver": "470.82"},
        {"driver_state": "mismatch"},
    ]
    changes += [
        {"gpus": [GPU, GPU | {"compute_capability": "7.0"}]},
        {"kernel": "3.10"},
        {"platform": "linux-aarch64"},
    ]
    text = "\n".join(
        json.dumps(MINIMAL | {"hostname": f"n{at}"} | change) for at, change in enumerate(changes)
    )
    first, *others = kinds_of_host(text, "nodes.json")
    assert first.hostname == "n[0-2]"
    assert others == parse_profiles(text, "nodes.json")[3:]


def test_labels_of_srun_and_keys_of_later_releases_are_passed_over():
    line = json.dumps(MINIMAL | {"later": 1})
    (host,) = parse_profiles(
        f"srun: job 7 queued\n 0: {line[:50]}\n 0: {line[50:]}\n", "nodes.json"
    )
    assert host.gpus[0].compute_capability == "8.0"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            json.dumps(MINIMAL) + "\n" + json.dumps(MINIMAL | {"gpus": 2}),
            "line 2: gpus: expected a list",
        ),
        ("", "holds no host profile"),
        (json.dumps(MINIMAL) + "\n" + json.dumps(MINIMAL)[:-9], "line 2: the JSON is damaged"),
        (json.dumps(MINIMAL) + "\nnode2 says " + json.dumps(MINIMAL), "line 2: text stands before"),
        (json.dumps(MINIMAL | {"schema": 2}), "a newer envfix"),
        (
            json.dumps(MINIMAL | {"gpus": [{"compute_capability": 8.0}]}),
            r"gpus\[0\].compute_capability: expected text",
        ),
    ],
)
@pytest.mark.parametrize("parse", [parse_profiles, kinds_of_host])
def test_refusals(parse, text, message):
    with pytest.raises(BadInput, match=message):
        parse(text, "nodes.json")


def test_the_profile_of_a_real_h200_is_read_whole_and_passes(db):
    text = (Path(__file__).parent / "real/h200.json").read_text()
    (host,) = parse_profiles(text, "h200.json")
    assert json.loads(json.dumps(profile_of(host))).items() <= json.loads(text).items()
    assert (host.gpus[0].compute_capability, host.gpus[0].retirement_pending) == ("9.0", None)
    stack = Stack((Package("python", "3.12.3"), Package("torch", "2.11.0", origin=PYPI)))
    assessment = assess(db, stack, [host], gpus=None, environ={})
    assert (assessment.findings, assessment.skipped) == ((), ())
