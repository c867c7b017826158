"""A list of changes starts with what matters, and folds the rest."""

from envfix.api._events import Reporter
from envfix.lock.announce import show_changes
from envfix.packages.changes import changes
from envfix.packages.stack import Package, Stack


def shown(old, new, named=()):
    said = []
    stacks = (Stack(tuple(Package(*text.split()) for text in each)) for each in (old, new))
    show_changes(Reporter(said.append), "env", changes(*stacks), named)
    return [event.text.strip() for event in said[1:]]


def test_a_long_list_keeps_downgrades_named_packages_torch_and_python():
    old = ["zarr 5.0", "pytorch 2.1", "python 3.10", "tzdata 2024a", "gone 1", "rc 2.0rc1"]
    new = ["zarr 4.9", "pytorch 2.2", "python 3.11", "tzdata 2025b", "my_tool 1", "rc 2.0"]
    assert shown(old, [*new, *(f"lib{number} 1" for number in range(91))], ["My-Tool"]) == [
        "+ my_tool 1",
        "~ python 3.10 -> 3.11",
        "~ pytorch 2.1 -> 2.2",
        "~ zarr 5.0 -> 4.9 (downgrade)",
        "other packages: 91 added, 1 removed, 2 moved",
    ]


def test_the_downgrade_of_a_named_package_comes_first():
    lines = shown(["abc 2", "zarr 5"], ["abc 1", "tool 1", "zarr 4"], ["tool", "zarr"])
    assert lines == ["~ zarr 5 -> 4 (downgrade)", "+ tool 1", "~ abc 2 -> 1 (downgrade)"]


def test_a_short_list_is_whole():
    assert shown([], ["a 1", "b 1", "z 1"], ["z"]) == ["+ z 1", "+ a 1", "+ b 1"]
