"""Reports what envfix assumes of torch that PyPI's newest release no longer matches.

Run it with `make newest-torch`. It exits with 1 if there is any mismatch. What it looks for is read
from the source and from compat/, so a new name, signature or release needs no change here.
"""

import argparse
import ast
import importlib.metadata
import json
import mmap
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from ahocorasick_rs import BytesAhoCorasick

from envfix.base import toml
from envfix.diagnose.ranks import places
from envfix.diagnose.ranks.model import Frame
from envfix.knowledge import database
from envfix.packages.stack import Package
from envfix.packages.versions import major_minor, version
from support import newest_torch

HERE = Path(__file__).parent
SOURCE = database.BUNDLED.parent
TEXTS = HERE / "torch-texts.toml"
PRIVATE = re.compile(r"_[A-Za-z]\w*")
LOADED = re.compile(r"(\w+) = sys\.modules\['(torch[\w.]*)'\]")  # the hook imports nothing
TORCHS_FILE = re.compile(r"torch/[\w/]+(?:\.py|/)")
# The code looks for these only for the sake of old releases, and has another way on new ones.
OLD_NAMES = {"_default_pg"}
PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
SHORTEST_TEXT = 12  # a shorter one is in any large program by chance


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-p", "--prefix", type=Path, help="an environment that is already made")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        prefix = options.prefix or newest_torch.make(Path(folder, "env"))
        site, db = newest_torch.site_packages(prefix), database.bundled()
        trees = {path: ast.parse(path.read_text()) for path in sorted(SOURCE.rglob("*.py"))}
        probed = probe(prefix, trees)
        mismatches = [
            *(f"name: {text}" for text in probed["missing"]),
            *(f"name: {text}" for text in of_places(trees, site, probed["collectives"])),
            *(f"text: {text}" for text in of_texts(db, site / "torch")),
            *(f"table: {text}" for text in of_tables(db, prefix, probed)),
        ]
    print(*mismatches, f"torch {probed['version']}: {len(mismatches)} mismatches", sep="\n")
    return 1 if mismatches else 0


def probe(prefix, trees):
    """Asks the real torch for the names that the code inside a job or a burn-in uses."""
    uses = {}
    for path, tree in trees.items():
        used = names_used(tree)
        if "hook" in path.parts or "workload" in path.parts or used["dotted"]:
            uses[str(path.relative_to(SOURCE))] = used
    command = [prefix / "bin/python", "-I", HERE / "torch_probe.py"]
    done = subprocess.run(command, input=json.dumps(uses), stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit("name: torch_probe.py failed in this torch")
    return json.loads(done.stdout.splitlines()[-1])


def names_used(tree):
    """`dotted` are whole paths from torch. Of a `private` name, the owner is not known."""
    imported, own, words = {}, set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported |= {each.asname or each.name: each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported |= {
                each.asname or each.name: f"{node.module}.{each.name}" for each in node.names
            }
        elif isinstance(node, ast.Assign) and (found := LOADED.fullmatch(ast.unparse(node))):
            imported[found[1]] = found[2]
        elif isinstance(node, ast.FunctionDef):
            own.add(node.name)
        elif isinstance(node, ast.Attribute):
            (own if ast.unparse(node.value) == "self" else words).add(node.attr)

    dotted = set(imported.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", ast.unparse(node)):
            first, _, rest = ast.unparse(node).partition(".")
            dotted.add(f"{imported.get(first)}.{rest}")
    for text in strings(tree):
        if re.fullmatch(r"[\w.]+", text) and not text.startswith("_envfix"):
            words.add(text)
        dotted |= set(re.findall(r"\b(torch\._C\.\w+)\(", text))  # in code that is run with -c
    return {
        "dotted": sorted(name for name in dotted if name.startswith("torch.")),
        "private": sorted(
            set(filter(PRIVATE.fullmatch, words - own - frame_names(tree) - OLD_NAMES))
        ),
        "words": sorted(words | set(imported.values())),
    }


def strings(tree):
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [node.value for node in nodes if isinstance(node.value, str)]


def frame_names(tree):
    """The private functions that the hook looks for in a stack."""
    comparisons = (node for node in ast.walk(tree) if isinstance(node, ast.Compare))
    of_frames = (node for node in comparisons if "co_name" in ast.unparse(node))
    return {text for node in of_frames for text in strings(node) if PRIVATE.fullmatch(text)}


def of_places(trees, site, collectives):
    """The files and functions of torch by which a stack is understood."""
    for path, tree in trees.items():
        where = path.relative_to(SOURCE)
        files = set(filter(TORCHS_FILE.fullmatch, strings(tree)))
        for file in sorted(files):
            if not (site / file).exists():
                yield f"{where} looks for {file}, which is gone"
        for file, function in files_with_functions(tree) if files else ():
            if (site / file).is_file() and f"def {function}(" not in (site / file).read_text():
                yield f"{where} looks for {function} in {file}, which has none"
        for function in frame_names(tree):
            if not any(
                f"def {function}(" in each.read_text() for each in site.glob("torch/**/*.py")
            ):
                yield f"{where} looks for {function}, which torch does not define"
    for function in collectives:
        if not places.call_of([Frame("torch/distributed/distributed_c10d.py", 1, function)]):
            yield f"diagnose/ranks/places.py does not know {function} as a wait for other ranks"


def files_with_functions(tree):
    """Wherever one of torch's files is followed by a name, in a tuple or a call."""
    constants = {
        ast.unparse(node.targets[0]): node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Tuple | ast.Call):
            parts = node.elts if isinstance(node, ast.Tuple) else node.args
            parts = [constants.get(ast.unparse(part), part) for part in parts[-2:]]
            texts = [str(part.value) for part in parts if isinstance(part, ast.Constant)]
            if len(texts) == 2 and TORCHS_FILE.fullmatch(texts[0]) and texts[1].isidentifier():
                yield texts


def our_texts(db):
    """The literal texts that logs are searched for, each with where it is written down."""
    texts = dict.fromkeys([*db.log_patterns.wrappers, *db.log_patterns.aftermath], "logs.toml")
    for name, advisory in db.advisories.items():
        for signature in advisory.signatures:
            texts |= dict.fromkeys([signature.text, *signature.also], name)
    return texts


def of_texts(db, torch):
    """Most signatures are other programs'. One is torch's once a wheel has been seen to have it."""
    ours, listed = our_texts(db), toml.loads(TEXTS.read_text())
    entries = [*listed["printed"], *listed["by_chance"], *listed["gone"]]
    unlisted = {}
    for text, owner in ours.items():
        message = re.sub(r"^(?:\w*Error)?: ", "", text).strip()  # Python adds the type
        if len(message) >= SHORTEST_TEXT and message not in entries:
            unlisted[message] = owner
    found = found_in(torch, [*listed["printed"], *unlisted])
    for entry in entries:
        owners = sorted({owner for text, owner in ours.items() if entry in text})
        if not owners:
            yield f"{TEXTS.name} lists {entry!r}, which is in no signature"
        elif entry in listed["printed"] and entry not in found:
            yield f"torch no longer has {entry!r}, of {', '.join(owners)}"
    for text in sorted(found & unlisted.keys()):
        yield f"torch has {text!r}, of {unlisted[text]}, which {TEXTS.name} does not list"


def found_in(torch, texts):
    search, found = BytesAhoCorasick([text.encode() for text in texts]), set()

    def scan(data):
        found.update(texts[each[0]] for each in search.find_matches_as_indexes(data, True))

    for path in torch.rglob("*.py"):
        if "testing" not in path.relative_to(torch).parts:
            without_comments = re.sub(rb"\n *#.*", b"", path.read_bytes())
            scan(re.sub(rb'"\n *f?"', b"", without_comments))  # a message may take several lines
    for path in [*torch.glob("lib/libtorch*.so"), *torch.glob("lib/libc10*.so")]:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            scan(data)
    return found


def of_tables(db, prefix, probed):
    torch, cuda, platform = probed["version"], probed["cuda"], PLATFORMS[probed["machine"]]
    series = "{}.{}".format(*major_minor(torch))
    site = newest_torch.site_packages(prefix)
    (wheel,) = importlib.metadata.distributions(name="torch", path=[str(site)])

    recorder = toml.loads((database.BUNDLED / "recorder.toml").read_text())
    if major_minor(recorder["newest"]) < major_minor(torch):
        yield f"recorder.toml ends at {recorder['newest']}"
    if cuda not in db.drivers.paired or str(major_minor(cuda)[0]) not in db.drivers.floors:
        yield f"drivers.toml lacks CUDA {cuda}"
    required = {each.name for each in newest_torch.requirements(prefix)}
    for library in db.libraries.libraries:
        if not required & set(db.names.pypi[library]):
            yield f"packages.toml lacks the name under which torch requires {library}"
    for arch in probed["archs"]:
        if not db.gpus.architecture(arch):
            yield f"gpus.toml lacks the architecture {arch}"

    release = db.releases.of(torch)
    if not release:
        yield f"releases.toml has no row for {series}"
    else:
        python = re.search(r">=([0-9.]+)", wheel.metadata["Requires-Python"])[1]
        glibc = ".".join(re.search(r"manylinux_(\d+)_(\d+)", wheel.read_text("WHEEL")).groups())
        for what, ours, theirs in (
            ("oldest Python", release.oldest_python, python),
            ("glibc", release.wheel_glibc or "2.17", glibc),
            ("CUDA on PyPI", release.cuda_on_pypi(platform) or "0", cuda),
        ):
            if version(ours) != version(theirs):
                yield f"releases.toml gives {ours} as the {what} of {series}, not {theirs}"

    builds = {(cuda, platform): probed["archs"]}
    for variant in release.wheel_cudas if release else ():
        for machine, archs in probed["release_archs"].get(variant, {}).items():
            builds.setdefault((variant, PLATFORMS[machine]), archs)
    for (variant, platform), archs in builds.items():
        row = db.wheel_builds.archs(Package("torch", torch), variant, platform)
        if not row or set(row.kernels) != set(archs):
            yield (
                f"builds-wheels.toml gives {row or 'nothing'} for {series} with CUDA {variant}"
                f" on {platform}, not {' '.join(archs)}"
            )


if __name__ == "__main__":
    sys.exit(main())
