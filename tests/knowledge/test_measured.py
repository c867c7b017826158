"""The measured advisories say what the trials showed, and the commands act on them."""

import pytest

from envfix.check.assess import assess
from envfix.diagnose.signatures import sightings
from envfix.host.model import Host
from envfix.knowledge import database
from envfix.knowledge.advisory import MEASURED
from envfix.knowledge.conditions import Situation, match_of, matches
from envfix.packages.stack import Package, Stack
from envfix.pasted.listing import parse_listing
from measuring import advisories
from measuring.record import WORKS, blocks_of, module_of, read_pairs, read_record, trials_of
from support.logs import SITE, diagnosis, uncaught

DB, TRIALS = database.bundled(), read_record()
ADVISORIES = {name: each for name, each in DB.advisories.items() if each.measured_library}


def situation_of(trial):
    packages = (
        Package(trial.library, trial.release),
        Package(trial.partner, trial.partner_release),
    )
    return Situation(stack=Stack(packages))


def test_they_follow_from_the_record():
    """`make pairs ARGS='--minutes 0'` writes them again."""
    paths = (advisories.COMPAT / "advisories").glob(f"{MEASURED}*")
    written = {path.stem: path.read_text() for path in paths}
    assert written == advisories.texts_of(read_pairs(), TRIALS)
    assert written.keys() == ADVISORIES.keys()


def test_no_error_of_a_library_is_laid_on_two_partners():
    """One of them only brought the other along: add the text to its `unrelated` in pairs.toml."""
    partners = {}
    for pair in read_pairs():
        for block in blocks_of(pair, trials_of(pair, TRIALS)):
            first = partners.setdefault((pair.library, block.failure), pair.partner)
            assert first == pair.partner, block.failure


def test_no_trial_that_worked_is_called_broken():
    for trial in TRIALS:
        if trial.result == WORKS:
            found = matches(DB, situation_of(trial), trial.library)
            wrong = [each for each in found if each.rules_out or each.advisory.measured_library]
            assert not wrong, trial


@pytest.mark.parametrize("name", ADVISORIES)
def test_diagnose_names_it_by_the_error_of_a_trial(name):
    advisory = ADVISORIES[name]
    failed = [each for each in TRIALS if each.error and match_of(DB, advisory, situation_of(each))]
    trial = next(each for each in failed if advisories.id_of(each, *each.failure) == name)
    if advisory.signatures:
        log = uncaught(trial.error, f"{SITE}/{module_of(trial.library)}/core.py")
        assert any(each.advisory is advisory for each in sightings(DB, log, situation_of(trial)))
        assert diagnosis(log, situation=situation_of(trial)).finding.cause == "library-mismatch"


def test_an_error_is_not_laid_on_a_library_that_had_no_part_in_it():
    error = "ImportError: cannot import name 'EncoderDecoderCache' from 'transformers'"
    name = "measured-peft-transformers-encoderdecodercache"
    assert diagnosis(uncaught(error, f"{SITE}/peft/peft_model.py <module>")).finding.id == name
    assert diagnosis(error).finding.id == name
    others = diagnosis(uncaught(error, f"{SITE}/other/models.py <module>"))
    assert name not in [finding.id for finding in others.findings]


def test_check_finds_one_in_a_text_without_torch_and_moves_past_all_errors():
    stack = parse_listing("Successfully installed peft-0.14.0 transformers-4.30.2")
    (finding,) = assess(DB, stack, [Host("linux-64")], 0, None).findings
    assert (finding.id, finding.severity) == ("measured-peft-transformers-cache", "error")
    (action,) = finding.actions
    assert action.specs[0].startswith("transformers>4.42.4")
