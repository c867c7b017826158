"""The database as a whole: its format, a site's additions, and updates."""

import io
import re
import subprocess
import sys
import tarfile

import pytest

from envfix.base import records, toml
from envfix.base.errors import BadInput
from envfix.knowledge import database
from envfix.knowledge.advisory import Advisory
from support.channel import serving
from support.cli import REPOSITORY, envfix

SITE = """\
id = "site-bad-numpy"
summary = "This NumPy is slow on our file system."
cause = "library-mismatch"
kind = "version-bug"
severity = "error"
confidence = "reproduced"
explanation = "It reads many small files."
remedy = "Use another."
sources = ["https://wiki.example/numpy"]
signatures = ["the site's own error text"]

[[when]]
packages = { numpy = ">=2" }
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("remedy", "remedies", "remedies: unknown key"),
        ('["https://wiki.example/numpy"]', "[]", "sources must list"),
        ('">=2"', '"newer"', r"when\[0\].packages.numpy"),
        ("packages", "host", "numpy is not a host fact"),
        (
            "[[when]]\npackages = { numpy",
            "[[workarounds]]\nenv = { LD_PRELOAD",
            "may not set LD_PRELOAD",
        ),
        (
            '[[when]]\npackages = { numpy = ">=2"',
            '[[workarounds]]\nenv = { NCCL_NET_PLUGIN = "x"',
            "may not set",
        ),
    ],
)
def test_a_malformed_or_dangerous_advisory_is_rejected(old, new, message):
    with pytest.raises(ValueError, match=message):
        records.load(Advisory, toml.loads(SITE.replace(old, new)))


def test_every_id_that_the_program_names_exists(db):
    source = "".join(path.read_text() for path in (REPOSITORY / "resolver").rglob("*.py"))
    assert set(re.findall(r'advisories\["([\w-]+)"\]', source)) - db.advisories.keys() == set()


def test_the_reference_page_is_current():
    generated = subprocess.check_output(
        [sys.executable, REPOSITORY / "maintain/reference.py"], text=True
    )
    assert (REPOSITORY / "docs/advisories.md").read_text() == generated, "run: make reference"


def test_list_and_show(db):
    assert len(envfix("db", "list").out.splitlines()) == len(db.advisories)
    assert "and glibc >=2.28" in envfix("db", "show", "python-signal-32-glibc").out
    assert "did you mean python-signal-32-glibc" in envfix("db", "show", "signal-32").err


@pytest.mark.slow
def test_a_sites_advisory_serves_every_command(tmp_path, likeness, no_driver):
    (tmp_path / "site-bad-numpy.toml").write_text(SITE)
    env = likeness.env | no_driver | {"ENVFIX_ADVISORIES": tmp_path}
    assert "/numpy-1.26.4-" in envfix("lock", env=env).out
    assert (
        envfix("check", "-", "--json", input="numpy==2.1.0", env=env).first["id"]
        == "site-bad-numpy"
    )
    assert (
        envfix("diagnose", "-", "--json", input="the site's own error text", env=env).first["id"]
        == "site-bad-numpy"
    )
    job = envfix("run", "--", "sh", "-c", 'echo "the site\'s own error text"; exit 1', env=env)
    assert "This NumPy is slow on our file system." in job.err


@pytest.mark.network
def test_a_sites_advisory_serves_burnin_too(tmp_path, oldest, no_driver):
    (tmp_path / "site-bad-numpy.toml").write_text(SITE.replace('">=2"', '"<2"'))
    env = no_driver | {"ENVFIX_ADVISORIES": tmp_path, "TMPDIR": tmp_path}
    result = envfix("burnin", "-p", oldest, "--stages=import", "--json", env=env)
    assert (result.code, result.first["id"]) == (1, "site-bad-numpy")


def test_a_sites_advisory_with_a_wrong_name_is_not_passed_over(tmp_path):
    (tmp_path / "site-bad-numpy.TOML").write_text(SITE)
    result = envfix("db", "list", env={"ENVFIX_ADVISORIES": tmp_path})
    assert result.code == 2
    assert "site-bad-numpy.toml" in result.err


def archive(edition="2099-01-01", **changes):
    files = {
        str(path.relative_to(database.BUNDLED)): path.read_text()
        for path in database.BUNDLED.rglob("*.toml")
    }
    files |= {
        "database.toml": f'format = 1\nedition = "{edition}"',
        "advisories/site-bad-numpy.toml": SITE,
        **changes,
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            if text is not None:
                member = tarfile.TarInfo(f"compat/{name}")
                member.size = len(text.encode())
                tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.mark.slow
class TestUpdate:
    @pytest.fixture
    def site(self, tmp_path):
        with serving(tmp_path) as server:
            env = {"XDG_DATA_HOME": tmp_path / "data"}

            def update(content):
                (tmp_path / "db.tar.gz").write_bytes(content)
                return envfix(
                    "db",
                    "update",
                    f"{server.url.replace('//', '//me:hunter2@')}/db.tar.gz?key=hunter2",
                    env=env,
                )

            server.update, server.edition = (
                update,
                lambda: envfix("db", "list", "--json", env=env).json["edition"],
            )
            assert update(archive()).out == "Installed edition 2099-01-01.\n"
            assert "hunter2" not in (tmp_path / "data/envfix/database.json").read_text()
            yield server

    def test_only_a_newer_one_is_installed_and_an_unchanged_one_is_not_sent_again(
        self, site, tmp_path
    ):
        assert "up to date" in site.update((tmp_path / "db.tar.gz").read_bytes()).out
        assert site.unchanged == 1
        assert "up to date" in site.update(archive("2098-01-01")).out
        assert site.edition() == "2099-01-01"

    def test_the_side_files_that_macos_adds_are_passed_over(self, site):
        content = archive("2099-02-02", **{"advisories/._zz.toml": "\0\5\26\7"})
        assert site.update(content).code == 0

    def test_a_failure_keeps_the_old_one(self, site):
        newer = "2099-02-02"
        for content, message in [
            (archive(newer, **{"advisories/zz.toml": "id = 1"}), "zz.toml"),
            (
                archive(newer, **{"advisories/cpu-only-torch.toml": None}),
                "lacks the advisory cpu-only-torch",
            ),
            (archive(newer, **{"gpus.toml": None}), "has no gpus.toml"),
            (
                archive(newer, **{"database.toml": 'format = 2\nedition = "2099-02-02"'}),
                "needs a newer envfix",
            ),
            (archive(newer, **{"bomb.toml": "#" * (9 << 20)}), "the limit"),
            (archive(newer)[:-3000], "not a whole tar archive"),
            (b"x" * (9 << 20), "the limit"),
        ]:
            result = site.update(content)
            assert (result.code, message in result.err, "hunter2" in result.err) == (
                2,
                True,
                False,
            ), result.err
        for fault in (500, "cut"):
            site.faults["db"] = fault
            site.requests.clear()
            assert site.update(archive(newer)).code == 3
            assert len(site.requests) == (3 if fault == 500 else 1)
        assert site.edition() == "2099-01-01"


def edition(**changes):
    """The bundled files with some replaced, or with None left out."""
    paths = database.BUNDLED.rglob("*.toml")
    files = {str(path.relative_to(database.BUNDLED)): path.read_text() for path in paths}
    files |= {f"{name}.toml": text for name, text in changes.items()}
    return {name: text for name, text in files.items() if text is not None}


def test_an_advisory_may_differ_from_its_cause(db):
    def answers(db, name):
        finding = db.advisories[name].finding(())
        return db.retry(finding), db.needs_root(finding)

    site = {"advisories/site-bad-numpy": 'retry = "elsewhere"\nneeds_root = true\n' + SITE}
    assert answers(database.load(edition(**site), "it"), "site-bad-numpy") == ("elsewhere", True)
    assert answers(db, "infiniband-memlock-limit") == ("never", True)
    assert answers(db, "gpu-compute-prohibited") == ("never", True)
    assert answers(db, "download-failed") == ("never", False)


def test_an_edition_from_before_the_later_tables_gives_the_same_answers(db):
    extensions = edition()["extensions.toml"].replace(
        "\ncompiles", "\nworks_on_cpu = true\ncompiles"
    )
    files = edition(
        causes='hang = "It hangs."', ecosystem=None, imports=None, extensions=extensions
    )
    old = database.load(files, "an old edition")
    assert (old, old.causes, old.imports, old.ecosystem) == (
        db,
        db.causes,
        db.imports,
        db.ecosystem,
    )


def test_the_bundled_overrides_are_in_one_table(db):
    assert db.causes.overrides.keys() <= db.advisories.keys()
    assert {(each.retry, each.needs_root) for each in db.advisories.values()} == {(None, None)}


def test_an_edition_brings_its_own_imports_and_lists():
    files = edition(imports='not_parts = ["new"]', ecosystem='follow_torch = ["new"]')
    db = database.load(files, "a new edition")
    assert (db.imports.not_parts, db.ecosystem.follow_torch) == (("new",), ("new",))


@pytest.mark.parametrize(
    "changes",
    [
        {"imports": '[[libraries]]\npackage = "six @ https://example.org/six.whl"\ntexts = []'},
        {"imports": '[[probes]]\nmodule = "numpy"\ntargets = ["os:is_bad()"]'},
        {"imports": '[[probes]]\nmodule = "os"\ntargets = ["os:abort()"]'},
        {"ecosystem": 'setup_py_tools = ["--index-url=https://example.org"]'},
        {"causes": '[causes]\nhang = { meaning = "It hangs." }'},
    ],
)
def test_an_edition_with_an_unsafe_or_partial_table_is_refused(changes):
    with pytest.raises(BadInput, match=f"{next(iter(changes))}.toml in a new edition"):
        database.load(edition(**changes), "a new edition")
