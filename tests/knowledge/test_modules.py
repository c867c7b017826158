"""The table of which package provides a module."""

import sys
from collections import Counter

import pytest
from packaging.requirements import Requirement

from envfix.knowledge.modules import module_table

TABLE = module_table()


def test_each_module_has_one_provider_and_is_not_pythons_own():
    names = [*TABLE.same_name, *TABLE.pypi, *TABLE.conda, *TABLE.git]
    assert [name for name, count in Counter(names).items() if count > 1] == []
    assert set(names) & sys.stdlib_module_names <= {"distutils"}
    assert not any(Requirement(each).url for each in (*TABLE.pypi.values(), *TABLE.conda.values()))
    assert all(Requirement(each.requirement).url for each in TABLE.git.values())


def test_no_package_that_is_a_strangers_on_pypi_is_taken_from_there(db):
    supplied = set(map(TABLE.on_pypi, [*TABLE.same_name, *TABLE.pypi]))
    assert not supplied & {*db.translations.not_on_pypi, *db.translations.stubs}


@pytest.mark.parametrize(
    ("module", "requirement"),
    [
        ("PIL.Image", "pillow"),
        ("pytorch_lightning", "pytorch-lightning"),
        ("google.protobuf.text_format", "protobuf"),
        ("google.colab", None),
        ("clip", None),
        ("utils", None),
    ],
)
def test_a_name_is_looked_up_and_never_guessed(module, requirement):
    assert TABLE.on_pypi(module) == requirement
