import re
from typing import get_args

import pytest

from envfix import api
from envfix.base import toml
from envfix.knowledge import database, observations
from envfix.knowledge.finding import Cause
from support.cli import REPOSITORY, envfix

SOURCE = "".join(path.read_text() for path in (REPOSITORY / "resolver").rglob("*.py"))
RULES = "".join(
    (REPOSITORY / "compat" / name).read_text() for name in ("endings.toml", "exceptions.toml")
)
TABLE = toml.loads(observations.PATH.read_text())


def test_the_table_and_the_code_have_the_same_ids():
    in_rules = set(re.findall(r'^finding = "([\w-]+)"', RULES, re.MULTILINE)) - {"host-oom-sigkill"}
    assert set(re.findall(r'observed\(\s*"([\w-]+)"', SOURCE)) | in_rules == TABLE.keys()


@pytest.mark.parametrize("name", TABLE)
def test_db_show_explains_an_observation_and_its_variants_differ(name):
    assert api.db_show(name).sections["Explanation"] == [TABLE[name]["explanation"]]
    for variant in TABLE[name].get("variants", ()):
        assert f'"{variant}"' in SOURCE + RULES
        assert observations.observed(name, (), variant=variant) != observations.observed(name, ())


def test_db_show_explains_every_cause():
    assert list(database.bundled().causes.causes) == list(get_args(Cause))
    assert "dataloader-fd-limit: " in envfix("db", "show", "fd-limit").out
