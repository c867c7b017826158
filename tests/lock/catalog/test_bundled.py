"""The entries of lockfiles/, and `lock` answering from them. Nothing here needs the network."""

import itertools
import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from envfix.check.assess import assess
from envfix.check.fit import torch_build
from envfix.check.machines import TargetOptions, target_hosts
from envfix.check.target import reduce_target
from envfix.lock import formats
from envfix.lock.catalog import store
from envfix.lock.catalog.answer import from_catalog
from envfix.lock.catalog.entry import parse, render
from envfix.lock.catalog.match import judged
from envfix.lock.model import needs_of
from envfix.lock.request import Request
from support.cli import ENVFIX, envfix, environment
from support.rules import Offer, numbers

PATHS = store.paths_in(store.BUNDLED)
ENTRIES = [store.read(path) for path in PATHS]
A100 = ["--gpus", "2", "--gpu-model", "A100", "--driver", "535", "--glibc", "2.28"]
BAD_PYTHON = """
id = "site-python"
summary = "This Python is bad here."
cause = "python-bug"
kind = "version-bug"
severity = "{severity}"
confidence = "reproduced"
explanation = "It is."
remedy = "Use another."
sources = ["https://wiki.example/python"]
when = [{{ packages = {{ python = "{python}" }} }}]
"""


def answer(db, models, driver, *specs, gpus=2, glibc="2.28", even_outdated=False, **pins):
    target = TargetOptions((), tuple(models), driver, glibc)
    return from_catalog(
        db,
        ENTRIES,
        Request(specs, gpus=gpus, target=target, **pins),
        target_hosts(db, target, None),
        even_outdated=even_outdated,
    )


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_an_entry_breaks_no_advisory_and_agrees_with_the_tables(db, entry):
    build = torch_build(db, entry.torch, entry.platform)
    assert (build.archs, build.verified) == (entry.archs, True)
    for glibc, gpus in itertools.product(
        (entry.floors["glibc"], "2.36"), {entry.recipe.gpus, min(entry.recipe.gpus, 1)}
    ):
        hosts = [replace(host, glibc=glibc) for host in entry.recipe.hosts]
        (fit,) = judged(db, [entry], reduce_target(db, hosts, gpus))
        assert fit.objection is None
        assert [
            str(one)
            for one in assess(db, entry.stack, hosts, gpus, {}).findings
            if one.severity != "info"
        ] == []


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_an_entry_is_as_it_was_written_and_holds_no_address(path):
    text = path.read_text()
    assert render(parse(text, path.stem)) == text
    assert "://" not in text


@given(
    st.lists(
        st.sampled_from(["3.7", "5.2", "6.1", "7.0", "8.0", "8.9", "9.0", "12.0", "13.0"]),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(
        ["410.48", "418.39", "450.80.02", "470.82.01", "520.61.05", "535.54.03", "575.57", "610.43"]
    ),
    st.sampled_from(["2.12", "2.17", "2.27", "2.28", "2.41"]),
    st.integers(1, 8),
    st.sampled_from([(), ("torchvision",)]),
)
@example(["3.7"], "418.39", "2.17", 2, ())
@example(["8.0"], "470.82.01", "2.17", 2, ("torchvision",))
@example(["6.1", "12.0"], "575.57", "2.28", 8, ())
@pytest.mark.slow
def test_without_a_network_it_answers_exactly_where_an_entry_fits(
    db, capabilities, driver, glibc, gpus, specs
):
    fitting = [
        entry.name
        for entry in ENTRIES
        if entry.recipe.gpus
        and all(map(entry.stack.named, specs))
        # These builds need an executable stack, which glibc 2.41 refuses.
        and not (glibc == "2.41" and (1, 10) <= numbers(entry.torch.version) < (2, 6))
        and not Offer.of(entry.stack, entry.floors["glibc"]).faults(
            capabilities, driver, glibc, gpus
        )
    ]
    written = answer(db, capabilities, driver, *specs, gpus=gpus, glibc=glibc, even_outdated=True)
    assert bool(written) == bool(fitting)
    if written:
        assert written.lock.meta.catalog in fitting
        hosts = target_hosts(db, TargetOptions((), tuple(capabilities), driver, glibc), None)
        lock = written.lock
        findings = [
            *assess(db, lock.stack, hosts, gpus, {}).findings,
            *needs_of(lock).unmet(db, hosts[0]),
        ]
        assert [
            one.id for one in findings if one.severity == "error" or one.cause == "arch-unsupported"
        ] == []
        assert len(lock.stack.named("pytorch", *specs)) == 1 + len(specs)


@pytest.mark.parametrize(
    ("model", "driver", "specs", "more", "name"),
    [
        ("A100", "535", [], {}, "cuda12.9"),
        ("A100", "535", [], {"gpus": 0}, "cpu"),
        ("A100", "535", [], {"glibc": "2.17"}, "cuda11.8"),
        ("A100", "535", [], {"torch": "<2.4"}, "cuda11.8"),
        ("A100", "535", [], {"python": "3.13"}, "cuda12.9"),
        ("A100", "535", ["numpy>=2", "torch"], {}, "cuda12.9"),
        ("A100", "535", ["TorchVision"], {}, "cuda11.8-torchvision"),
        ("A100", "535", ["torchvision"], {"gpus": 0}, "cpu-torchvision"),
        ("K80", "470", [], {}, "cuda11.2"),
        ("A100", "535", [], {"python": "3.1"}, None),
        ("A100", "535", [], {"gpus": 0, "glibc": "2.17"}, None),
        ("A100", "535", [], {"torch_from": "wheels"}, None),
        ("A100", "535", [], {"channels": ("ours",)}, None),
        ("A100", "535", ["scipy"], {}, None),
        ("A100", "535", ["ours::numpy"], {}, None),
        ("A100", "535", ["numpy<2"], {}, None),  # older entries have one, but only by chance
        ("H100", "580", ["torchvision"], {}, None),  # PTX is not what was verified
        ("H100", "470", [], {}, None),
    ],
)
def test_the_newest_entry_that_satisfies_the_request(db, model, driver, specs, more, name):
    written = answer(db, [model], driver, *specs, even_outdated=True, **more)
    assert (written and written.lock.meta.catalog) == name


def test_latest_is_mentioned_only_where_a_newer_torch_fits(db):
    assert "--latest" in answer(db, ["A100"], "535").notices[-1]
    assert "torch 2.12 also" in answer(db, ["A100"], "535", torch="<2.13").notices[-1]
    assert "--latest" not in " ".join(answer(db, ["A100"], "535", torch="2.10").notices)
    assert "--latest" not in " ".join(answer(db, ["TITAN V"], "418", torch="1.6.*|>=1.11").notices)
    newest = replace(db, releases=replace(db.releases, releases=(db.releases.of("2.10.0"),)))
    assert "--latest" not in " ".join(answer(newest, ["A100"], "535").notices)


@pytest.mark.parametrize(
    ("model", "driver", "specs", "more", "name"),
    [
        ("A100", "535", [], {}, "cuda12.9"),
        ("RTX 5090", "580", [], {}, "cuda12.9"),  # 2.16 came eleven months later
        ("A100", "535", [], {"gpus": 0}, "cpu"),
        ("A100", "535", ["torchvision"], {}, None),  # 2.5.1 has both flaws of torch.load
        ("A100", "535", ["torchvision"], {"gpus": 0}, None),  # it would take torch back to 2.13
        ("A100", "535", ["torchvision"], {"torch": "2.5"}, "cuda11.8-torchvision"),
        ("V100", "470", [], {}, None),  # the wheel of 2.7 has only one
        ("V100", "470", [], {"torch_from": "conda-forge"}, "cuda11.8-torchvision"),
    ],
)
def test_it_answers_only_if_the_tables_know_nothing_clearly_better(
    db, model, driver, specs, more, name
):
    written = answer(db, [model], driver, *specs, **more)
    assert (written and written.lock.meta.catalog) == name


def test_an_entry_is_outdated_a_year_after_its_torch_unless_it_is_the_sites(db, monkeypatch):
    *earlier, last = db.releases.releases
    later = (*earlier, replace(last, released="2027-01-22"))
    db = replace(db, releases=replace(db.releases, releases=later))
    assert answer(db, ["RTX 5090"], "580") is None
    monkeypatch.setitem(globals(), "ENTRIES", [replace(one, is_bundled=False) for one in ENTRIES])
    assert answer(db, ["RTX 5090"], "580").lock.meta.catalog == "cuda12.9"


def test_without_a_network_an_outdated_entry_comes_with_its_warnings(no_network, tmp_path):
    env = {"ENVFIX_CACHE_DIR": tmp_path}
    result = envfix("lock", "torchvision", *A100, env=env, before=no_network)
    assert (result.code, "# catalog: cuda11.8-torchvision\n" in result.out) == (0, True)
    for said in ("a newer one may fit", "[torch-load-runs-code]", "[torch-load-corrupts-memory]"):
        assert said in result.err


@pytest.mark.slow
def test_a_login_node_gets_the_widest_entry_or_none(no_driver, no_network, tmp_path):
    options = {"env": no_driver | {"ENVFIX_CACHE_DIR": tmp_path}, "before": no_network}
    result = envfix("lock", "--gpus", "2", "--glibc", "2.28", **options)
    assert "# catalog: cuda12.9\n" in result.out
    assert "--host node.json" in result.err
    assert "on the CPU only" in result.err
    assert (
        envfix("lock", "torchvision", "--offline", "--gpus", "2", "--glibc", "2.28", **options).code
        == 3
    )


@pytest.mark.parametrize(
    ("severity", "arguments", "name", "said"),
    [
        ("error", ["--explain", "--offline"], "cuda11.8-torchvision", "(cuda12.9): python 3.13"),
        ("error", ["--allow", "site-python"], "cuda12.9", "This Python is bad here."),
        ("warning", [], "cuda12.9", "This Python is bad here."),
    ],
)
@pytest.mark.slow
def test_an_advisory_that_came_later_counts(tmp_path, severity, arguments, name, said):
    (tmp_path / "site-python.toml").write_text(
        BAD_PYTHON.format(severity=severity, python="3.13.*")
    )
    result = envfix(
        "lock",
        *A100,
        *arguments,
        env={"ENVFIX_ADVISORIES": tmp_path, "ENVFIX_CACHE_DIR": tmp_path / "cache"},
    )
    assert f"# catalog: {name}\n" in result.out
    assert said in result.err


@pytest.mark.parametrize("form", formats.Format)
@pytest.mark.slow
def test_the_address_is_the_sites_and_without_its_credentials(form, tmp_path):
    env = {
        "CONDA_CHANNEL_ALIAS": "https://me:hunter2@mirror.example/t/se-cret/conda/",
        "ENVFIX_CACHE_DIR": tmp_path,
    }
    result = envfix("lock", *A100, "--format", form.value, env=env)
    lock = formats.parse(result.out, "lock")
    assert {one.url.rsplit("/", 2)[0] for one in lock.packages} == {
        "https://mirror.example/conda/conda-forge"
    }
    assert "on the CPU only" in lock.meta.verified
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()).decode(
        "latin-1"
    )
    assert not re.search("hunter2|se-cret", result.out + result.err + kept)


@pytest.mark.parametrize("arguments", [["lock", *A100], ["detect"], ["check", "-"]])
@pytest.mark.slow
def test_the_quick_commands_load_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", ENVFIX, *arguments]
    for _ in range(2):
        done = subprocess.run(
            command, env=environment(), input="torch==2.8.0", capture_output=True, text=True
        )
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "typer" in loaded
    assert not loaded & {
        "rattler",
        "pydantic",
        "rich",
        "conda_lock",
        "requests",
        "asyncio",
        "psutil",
    }


def test_list():
    rows = envfix("catalog", "list", "--json").json["entries"]
    assert [row["name"] for row in rows] == [entry.name for entry in ENTRIES]
    assert envfix("catalog", "list").out.count("verified: 20") == len(ENTRIES)


@given(st.data())
@pytest.mark.slow
def test_a_damaged_entry_is_read_or_refused_with_a_reason(data):
    document = json.loads(PATHS[0].read_text())
    document["files"] = [
        file for file in document["files"] if file["name"].startswith(("python-", "pytorch-"))
    ]
    part = data.draw(
        st.sampled_from([document, document["recipe"], document["proofs"][0], document["files"][0]])
    )
    values = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=2)
    part[data.draw(st.sampled_from(list(part)))] = data.draw(values)
    try:
        entry = parse(json.dumps(document), "damaged")
    except ValueError as error:
        assert str(error)
    else:
        assert entry.proofs and entry.torch.name == "pytorch"
