"""What the user named outranks what came with it, with the real solvers on local indexes."""

import random

import pytest

from envfix.lock.choice import NoBuild
from envfix.packages.demand import Demand
from envfix.packages.versions import version
from support.channel import Channel
from support.locking import Site, changes, gpu_node, versions

A100, V100 = gpu_node("535.104.05"), gpu_node("470.82.01", "Tesla V100-SXM2-32GB", "7.0")
NEWEST = gpu_node("580.65.06")


@pytest.fixture
def site(db, tmp_path, isolated):
    """Each driver has its own newest torch, and the oldest of them an older Python."""
    site = Site(db, tmp_path, Channel(tmp_path))
    for python in ("3.10.22", "3.13.16"):
        site.python(python)
    site.channel.add("pytorch", "2.5.1", "cuda118_py310_h0_303", ["python 3.10.*"])
    site.channel.add("pytorch", "2.10.0", "cuda129_py313_h0_303", ["python 3.13.*"])
    site.channel.add("pytorch", "2.11.0", "cuda130_py313_h0_303", ["python 3.13.*"])
    return site


def publish_transformers(site):
    for hub in ("0.36.2", "1.4.0", "2.9.0"):
        site.pypi.add("huggingface-hub", hub)
    site.pypi.add("transformers", "2.3.0")
    site.pypi.add("transformers", "4.51.3", ["huggingface-hub<1"])
    site.pypi.add("transformers", "5.0.0", ["huggingface-hub>=1,<2"])
    site.pypi.add("transformers", "5.27.1", ["huggingface-hub>=2"])


@pytest.mark.slow
def test_other_gpus_do_not_take_transformers_back_to_keep_its_dependency(site):
    publish_transformers(site)
    old = site.lock("pypi:transformers", host=A100)
    site.said.clear()
    new = site.lock("pypi:transformers", host=V100, old=old)
    assert (versions(old)["transformers"], versions(new)["transformers"]) == ("5.27.1", "4.51.3")
    first = next(event.text for event in site.said if event.kind in ("notice", "warning"))
    assert first.startswith("Downgraded: transformers 5.27.1 becomes 4.51.3.")
    assert "refuse to resume a checkpoint" in first


@pytest.mark.slow
def test_a_downgrade_that_was_asked_for_is_not_announced(site):
    publish_transformers(site)
    old = site.lock("pypi:transformers", host=A100)
    new = site.lock("pypi:transformers<5", host=A100, old=old)
    assert changes(old, new) == {"transformers": "4.51.3", "huggingface-hub": "0.36.2"}
    assert not [note for note in new.meta.notes if note.startswith("Downgraded")]


@pytest.mark.slow
def test_a_repair_moves_indirect_packages_before_a_named_one(site):
    publish_transformers(site)
    site.pypi.add("fsspec", "1.0")
    site.pypi.add("fsspec", "2.0")
    site.pypi.add("datasets", "0.0.9")
    site.pypi.add("datasets", "5.1.0", ["huggingface-hub", "fsspec<2"])
    site.pypi.add("datasets", "5.2.0", ["huggingface-hub>=2", "fsspec"])
    specs = ("pypi:transformers", "pypi:datasets")
    old = site.lock(*specs, host=A100)
    repair = Demand("limit", "transformers", "<5", reason="peft fails to import")
    new = site.lock(*specs, host=A100, old=old, repairs=(repair,))
    assert changes(old, new) == {
        "transformers": "4.51.3",
        "datasets": "5.1.0",
        "huggingface-hub": "0.36.2",
        "fsspec": "1.0",
    }


@pytest.mark.parametrize("mark", ["", "pypi:"])
def test_a_new_package_is_the_newest_and_others_make_room(site, mark):
    def publish(name, number, *needs):
        if mark:
            site.pypi.add(name, number, needs)
        else:
            site.channel.add(name, number, depends=[each.replace(">", " >") for each in needs])

    for name in ("base", "bystander"):
        publish(name, "1.0")
    publish("tool", "1.0", "base", "bystander")
    old = site.lock(f"{mark}tool", host=A100)
    for name in ("base", "bystander"):
        publish(name, "2.0")
    publish("tool", "1.1", "base", "bystander")
    publish("addon", "1.0", "base")
    publish("addon", "1.1", "base>=2")
    new = site.lock(f"{mark}tool", f"{mark}addon", host=A100, old=old)
    assert changes(old, new) == {"addon": "1.1", "base": "2.0"}


def test_torch_moves_for_a_new_package_only_to_gain_a_major_version(site):
    old = site.lock(host=A100)
    site.channel.add("trainer", "1.0", depends=["pytorch"])
    site.channel.add("trainer", "1.1", depends=["pytorch >=2.11"])
    assert changes(old, site.lock("trainer", host=NEWEST, old=old)) == {"trainer": "1.0"}
    site.channel.add("trainer", "2.0", depends=["pytorch >=2.11"])
    new = site.lock("trainer", host=NEWEST, old=old)
    assert changes(old, new) == {"trainer": "2.0", "pytorch": "2.11.0"}


def test_a_new_transformers_takes_torch_along_sooner_than_refuse_to_resume(site):
    old = site.lock(host=V100)
    site.pypi.add("transformers", "4.51.3")
    site.pypi.add("transformers", "5.0.0")
    new = site.lock("pypi:transformers", host=A100, old=old)
    assert (versions(new)["transformers"], versions(new)["pytorch"]) == ("5.0.0", "2.10.0")


@pytest.mark.parametrize("with_a_bad_pin", [False, True])
@pytest.mark.parametrize("pin", ["timm==0.3.2", "capped==1.0"])
@pytest.mark.slow
def test_relax_moves_an_unpinned_torch_before_a_pin(site, pin, with_a_bad_pin):
    site.python("3.9.19")
    for number in ("1.7.1", "1.9.1", "1.10.2", "1.11.0", "1.12.1", "1.13.1"):
        site.torch(number, "3.9")
    site.pypi.add("timm", "0.3.2", ["torch"])  # only an advisory knows its bound
    site.pypi.add("timm", "0.4.5", ["torch"])
    site.pypi.add("capped", "1.0", ["torch<1.8"])
    site.pypi.add("capped", "2.0", ["torch"])
    site.pypi.add("tool", "1.0")
    site.pypi.add("tool", "1.1")
    pins = ["torch", pin, "tool==1.0.5" if with_a_bad_pin else "tool==1.0"]
    lock = site.lock(pip=pins, gpus=0, relax=True, as_of="today", torch_from="conda-forge")
    name, _, number = pin.partition("==")
    assert (versions(lock)[name], versions(lock)["pytorch"]) == (number, "1.7.1")
    assert sum(note.startswith("Relaxed") for note in lock.meta.notes) == with_a_bad_pin


def publish_at_random(site, dice):
    """Later releases need later dependencies, torch and Python. The first needs nothing."""
    names = {"": [f"lib{n}" for n in range(4)], "pypi:": [f"pkg{n}" for n in range(4)]}
    for mark, group in names.items():
        for place, name in enumerate(group):
            for number in (1, 2, 3, 4):
                needs = []
                for other in dice.sample(group[:place], min(place, 2)) if number > 1 else ():
                    needs.append(f"{other} {dice.choice(['==', '<=', '>='])}{number}")
                if number > 2 and dice.random() < 0.4:
                    torch = "torch" if mark else "pytorch"
                    needs.append(f"{torch} {dice.choice(['>=2.6', '>=2.11', '<2.11'])}")
                if mark:
                    site.pypi.add(name, str(number), needs)
                else:
                    needs += ["python >=3.11"] * (number == 4 and dice.random() < 0.5)
                    site.channel.add(name, str(number), depends=needs)
    return [mark + name for mark, group in names.items() for name in group[1:]]


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.slow
def test_on_another_target_a_named_package_is_as_it_was_or_as_new_as_in_a_fresh_lock(site, seed):
    dice = random.Random(seed)
    specs = dice.sample(publish_at_random(site, dice), dice.randint(2, 4))
    first, second = dice.sample([NEWEST, A100, V100], 2)
    options = {"torch_from": "conda-forge"}
    if dice.random() < 0.5:  # as a project, whose PyPI packages are in a file
        pip = [spec.removeprefix("pypi:") for spec in specs if spec.startswith("pypi:")]
        options |= {"relax": True, "pip": ["torch", *pip]}
        specs = [spec for spec in specs if not spec.startswith("pypi:")]
    old = site.lock(*specs, host=first, **options)
    fresh = site.lock(*specs, host=second, **options)
    new = site.lock(*specs, host=second, old=old, **options)
    fallen = []
    for name in set(old.meta.named) - {"pytorch"}:
        before, afresh, now = (version(versions(lock)[name]) for lock in (old, fresh, new))
        assert now >= min(before, afresh), name
        fallen += [name] * (now < before)
    told = [note.split()[1] for note in new.meta.notes[: len(fallen)]]
    assert sorted(told) == sorted(fallen)
    assert changes(new, site.lock(*specs, host=second, old=new, **options)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("mark", ["pypi:", ""])
@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        (["peft==0.17.1", "transformers"], ("0.17.1", "4.57.6")),
        (["peft", "transformers<4.40"], ("0.13.2", "4.39.3")),
    ],
)
def test_a_measured_clash_moves_the_free_package_towards_what_worked(site, mark, pins, expected):
    """Never to transformers 4.20, which is outside the ranges only because nobody has tried it."""
    publish = site.pypi.add if mark else site.channel.add
    for number in ("4.20.0", "4.39.3", "4.57.6", "5.0.0"):
        publish("transformers", number)
    for number in ("0.13.2", "0.14.0", "0.17.1"):
        publish("peft", number)
    locked = versions(site.lock(*(mark + pin for pin in pins), host=NEWEST))
    assert (locked["peft"], locked["transformers"]) == expected


@pytest.mark.slow
def test_no_further_torch_is_tried_for_two_pins_that_fail_together(site):
    site.pypi.add("peft", "0.14.0")
    site.pypi.add("transformers", "4.30.2")
    with pytest.raises(NoBuild) as refusal:
        site.lock("pypi:peft==0.14.0", "pypi:transformers==4.30.2", host=NEWEST)
    assert [each.advisory for each in refusal.value.rejections if each.advisory] == [
        "measured-peft-transformers-cache"
    ]
