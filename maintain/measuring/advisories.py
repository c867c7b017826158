"""Turns the record of trials into advisories."""

import datetime
import hashlib
import json
import re
import textwrap
from dataclasses import replace
from pathlib import Path

from envfix.burnin.requirements.exercises import steps_of
from envfix.check.assess import assess
from envfix.host.model import Host
from envfix.knowledge import database
from envfix.knowledge.advisory import MEASURED
from envfix.packages.stack import Package, Stack
from envfix.packages.versions import version
from measuring.record import IMPORT, WORKS, blocks_of, module_of, read_repositories, trials_of
from measuring.walk import name_in

COMPAT = Path(__file__).parents[2] / "compat"
HEADER = "# Written by `make pairs` from maintain/pair-trials.tsv. Do not edit."
SHORTEST_SIGNATURE = 20  # characters
MOST_WORKING = 4  # in a remedy


def written_by_hand():
    db = database.bundled()
    advisories = {name: each for name, each in db.advisories.items() if not each.measured_library}
    return replace(db, advisories=advisories)


def write(pairs, trials):
    """Replaces the measured advisories. If that changes anything, it is a new edition."""
    folder = COMPAT / "advisories"
    before = {path.stem: path.read_text() for path in folder.glob(f"{MEASURED}*.toml")}
    after = texts_of(pairs, trials)
    for name in before.keys() - after.keys():
        (folder / f"{name}.toml").unlink()
    for name, text in after.items():
        (folder / f"{name}.toml").write_text(text)
    if after != before:
        about, edition = COMPAT / database.ABOUT, f'edition = "{datetime.date.today()}"'
        about.write_text(re.sub(r'edition = ".*"', edition, about.read_text()))


def texts_of(pairs, trials):
    """The text of each advisory, under its id. There is one for each error of each pair."""
    db, texts = written_by_hand(), {}
    for pair in pairs:
        own, by_id = trials_of(pair, trials), {}
        for block in blocks_of(pair, own):
            if not _is_known(db, pair, block):
                by_id.setdefault(id_of(pair, *block.failure), []).append(block)
        texts |= {name: _text(name, pair, blocks, own) for name, blocks in by_id.items()}
    return texts


def id_of(pair, result, error):
    """It depends on the error alone, so that further trials leave it as it is."""
    word = name_in(error) or hashlib.sha256(error.encode()).hexdigest()[:6]
    words = [pair.library, pair.partner, "" if result == IMPORT else result, word]
    return MEASURED + "-".join(re.findall(r"[a-z0-9]+", " ".join(words).lower()))


def errors_of(db, pair, point):
    """What `check` says of these two releases."""
    stack = Stack((Package(pair.library, point[0]), Package(pair.partner, point[1])))
    findings = assess(db, stack, [Host("linux-64")], 0, None).findings
    return [finding.id for finding in findings if finding.severity == "error"]


def _is_known(db, pair, block):
    return all(errors_of(db, pair, corner) for corner in block.corners)


def _text(name, pair, blocks, trials):
    result = blocks[0].failure[0]
    failures = {block.failure for block in blocks}
    failed = [each for each in trials if each.failure in failures]
    failed = [each for each in failed if any(each.point in block for block in blocks)]
    working = [trial for trial in trials if trial.result == WORKS]
    errors = sorted(error for _, error in failures)
    explanation = (
        f"{_attempt(pair, result)} ends in {errors[0].rstrip('.')}."
        f" That was seen with {_listed(pair, failed)}."
        " The releases between these are taken to fail too."
    )
    keys = {
        "id": name,
        "summary": _summary(pair, result),
        "cause": "library-mismatch",
        "kind": "version-bug",
        "severity": "error" if result == IMPORT else "warning",
        "confidence": "reproduced",
        "explanation": explanation,
        "remedy": _remedy(pair, blocks, working),
    }
    lines = [HEADER, *(f"{key} = {_quoted(text)}" for key, text in keys.items())]
    lines.append(f"sources = [{json.dumps(read_repositories()[pair.library])}]")
    if signatures := list(dict.fromkeys(filter(None, map(_signature, errors)))):
        lines += ["signatures = [", *(f"    {each}," for each in signatures), "]"]
    for block in blocks:
        spans = {pair.library: block.releases, pair.partner: block.partner_releases}
        ranges = [
            f'{package} = "{_range(spans[package])}"'
            for package in _too_old_and_too_new(pair, block, working)
        ]
        lines += ["", "[[when]]", f"packages = {{ {', '.join(ranges)} }}"]
    return "\n".join(lines) + "\n"


def _range(span):
    return span.first if span.first == span.last else f">={span.first},<={span.last}"


def _summary(pair, result):
    if result == IMPORT:
        return f"This {pair.library} cannot be imported beside this {pair.partner}."
    step = _step(pair, result)
    use = "in use" if step.api == (step.module,) else f"in {step.api[0]}"
    return f"Beside this {pair.partner}, this {pair.library} imports, but fails {use}."


def _attempt(pair, result):
    if result == IMPORT:
        return "The import"
    return f"The exercise ({_step(pair, result).description})"


def _step(pair, name):
    return next(each for each in steps_of(module_of(pair.library)) if each.name == name)


def _too_old_and_too_new(pair, block, working):
    """The partner is too old if a later one was seen to work with a release in the block."""
    partners = [each.partner_release for each in working if each.release in block.releases]
    if any(version(each) > version(block.partner_releases.last) for each in partners):
        return pair.partner, pair.library
    return pair.library, pair.partner


def _nearest_working(pair, block, working):
    """The trial that worked with the least change of the partner, and that for the library."""
    with_library = [each for each in working if each.release in block.releases]
    with_library.sort(key=lambda each: version(each.partner_release))
    with_partner = [each for each in working if each.partner_release in block.partner_releases]
    with_partner.sort(key=lambda each: version(each.release))
    (oldest, oldest_partner), *_, (newest, newest_partner) = block.corners
    if _too_old_and_too_new(pair, block, working)[0] == pair.partner:
        later = [t for t in with_library if version(t.partner_release) > version(newest_partner)]
        earlier = [t for t in with_partner if version(t.release) < version(oldest)]
    else:
        later = [t for t in with_partner if version(t.release) > version(newest)]
        earlier = [t for t in with_library if version(t.partner_release) < version(oldest_partner)]
    return later[:1] + earlier[-1:]


def _remedy(pair, blocks, working):
    moves = dict.fromkeys(_too_old_and_too_new(pair, block, working) for block in blocks)
    if len(moves) == 1:
        advice = "Upgrade {}, or downgrade {}.".format(*next(iter(moves)))
    else:
        advice = f"Install releases of {pair.library} and {pair.partner} from about the same time."
    nearest = [each for block in blocks for each in _nearest_working(pair, block, working)]
    shown = list(dict.fromkeys(nearest))[:MOST_WORKING]
    return f"{advice} Seen to work: {_listed(pair, shown)}."


def _listed(pair, trials):
    partners = {}
    for trial in sorted(trials, key=lambda trial: [*map(version, trial.point)]):
        partners.setdefault(trial.release, []).append(trial.partner_release)
    return "; ".join(
        f"{pair.library} {release} and {pair.partner} {', '.join(others)}"
        for release, others in partners.items()
    )


def _signature(error):
    """The longest part of the message without a path, an address or a version."""
    kind, _, message = error.partition(": ")
    text = max(re.split(r"\b(?:PATH|URL|X)\b", message), key=len).strip(" .,:`")
    if len(text) < SHORTEST_SIGNATURE:
        return None
    if text.startswith(("cannot import name", "No module named", "module '")):
        return json.dumps(text)
    if "pip install" in message:  # it says the same when the partner is not installed at all
        return f"{{ text = {json.dumps(text)}, needs_condition = true }}"
    if re.match(r"\w+\.\w+\(\)", message):  # Trainer.train() must not match SFTTrainer.train()
        text = f"{kind}: {text}"
    # A mistake of the user's own could read the same.
    return f'{{ text = {json.dumps(text)}, confidence = "likely" }}'


def _quoted(text):
    escaped = json.dumps(text)[1:-1]
    lines = textwrap.wrap(escaped, 116, break_long_words=False, break_on_hyphens=False)
    return f'"{escaped}"' if len(escaped) < 105 else '"""\n' + " \\\n".join(lines) + '"""'
