"""Translates a project's PyPI requirements and constraints, and collects their hashes."""

import re
from dataclasses import replace

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet

from envfix.base.errors import BadInput
from envfix.base.text import redact
from envfix.knowledge.database import Database
from envfix.knowledge.translations import among
from envfix.lock.solve import hashes
from envfix.lock.solve.requirements import HashPin, Requirement
from envfix.lock.solve.translation.changes import COME_WITH_TORCH, VARIANT, TranslationNotes
from envfix.lock.solve.translation.indexes import IndexChoices, has_private_source
from envfix.packages.accelerator import accelerator_in
from envfix.packages.names import CONDA_TORCH
from envfix.packages.stack import normalised
from envfix.project import markers
from envfix.project.model import Pin
from envfix.project.requirement import pep508, split_hash

_ARCHIVES = (".whl", ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_GIT_PROTOCOL = re.compile(
    r"(?<![\w+])(?:git\+)?git://(?:git@)?(?:www\.)?github\.com/", re.IGNORECASE
)
_NO_TRITON = "its version is for torch to choose, and this build of torch comes without it"


class PypiLines:
    def __init__(
        self, db: Database, platform: str, changes: TranslationNotes, indexes: IndexChoices
    ) -> None:
        self._db, self._known, self._platform = db, db.translations, platform
        self._changes, self._indexes = changes, indexes
        self.packages: list[Requirement] = []
        self.constraints: list[str] = []
        self.hash_pins: list[HashPin] = []

    def add(self, pin: Pin) -> None:
        pin = self._over_https(pin)
        try:
            parsed = Pep508(pin.text)
        except InvalidRequirement:
            self._add_bare_address(pin)
            return
        name = parsed.name = normalised(parsed.name)
        marker = str(parsed.marker or "")
        pythons = markers.pythons_for(marker, self._platform, pin.where)
        if not pythons:
            return
        is_pinned_triton = name == "triton" and "==" in str(parsed.specifier)
        comes_with_torch = is_pinned_triton or among(name, self._known.cuda_wheels)
        is_left_to_torch = comes_with_torch and not has_private_source(pin, parsed)
        has_hashes = self._take_hashes(pin, parsed, is_constraint=is_left_to_torch)
        if is_left_to_torch:
            if is_pinned_triton:  # unlike NVIDIA's libraries, projects import it
                self._changes.left_out[name] = _NO_TRITON
            self._changes.tell_among(name, COME_WITH_TORCH)
            if has_hashes and not parsed.url:  # should torch bring it, the hashes are of this one
                self.constraints.append(f"{name}{parsed.specifier}; {marker}".removesuffix("; "))
            return
        text = str(parsed)
        if name in self._db.torch_family:
            text = self._of_torch_family(pin, parsed)
        elif pin.index and (name != "triton" or has_private_source(pin, parsed)):
            # PyTorch's index has the same triton as PyPI.
            self._indexes.bind(pin, pin.index, parsed)
        versions = ""
        if pythons == markers.ALL_PYTHONS:
            versions = _in_conda_syntax(Pep508(text).specifier)
        self.packages.append(
            Requirement(
                name, text, conda=False, where=pin.where, versions=versions, has_hashes=has_hashes
            )
        )

    def _over_https(self, pin: Pin) -> Pin:
        text = _GIT_PROTOCOL.sub("git+https://github.com/", pin.text)
        if text != pin.text:
            self._changes.tell(
                f"{pin.where}: git:// becomes https://, as GitHub no longer serves git://"
            )
        return replace(pin, text=text)

    def _add_bare_address(self, pin: Pin) -> None:
        """uv finds its name."""
        address, _, marker = pin.text.partition(" ; ")
        if not markers.pythons_for(marker, self._platform, pin.where):
            return
        address, in_fragment = split_hash(address)
        for pinned in filter(None, (pin.hashes, in_fragment)):
            sha256 = hashes.sha256_among(pinned, pin.where)
            self.hash_pins.append(HashPin("", sha256, pin.where, address=address, marker=marker))
        text = f"{address} ; {marker}" if marker else address
        self.packages.append(Requirement(name="", text=text, conda=False, where=pin.where))

    def add_constraint(self, pin: Pin) -> None:
        pin = self._over_https(pin)
        parsed = pep508(pin.text, pin.where)
        name = parsed.name = normalised(parsed.name)
        if not markers.pythons_for(str(parsed.marker or ""), self._platform, pin.where):
            return
        has_hashes = self._take_hashes(pin, parsed, is_constraint=True)
        if name in self._db.torch_family:
            self.constraints.append(self._of_torch_family(pin, parsed))
        elif has_hashes or not among(name, self._known.cuda_wheels):
            self.constraints.append(str(parsed))

    def _take_hashes(self, pin: Pin, parsed: Pep508, *, is_constraint: bool) -> bool:
        """An address loses its hash: uv would repeat that unchecked, and not look at the file."""
        in_fragment: tuple[str, ...] = ()
        if parsed.url:
            parsed.url, in_fragment = split_hash(parsed.url)
        pypi_names = {CONDA_TORCH: "torch", **self._db.names.pypi_names}
        for pinned in filter(None, (pin.hashes, in_fragment)):
            self.hash_pins.append(
                HashPin(
                    parsed.name,
                    hashes.sha256_among(pinned, pin.where),
                    pin.where,
                    marker=str(parsed.marker or ""),
                    conda_names=tuple(
                        normalised(name) for name in pypi_names if pypi_names[name] == parsed.name
                    ),
                    is_constraint=is_constraint,
                )
            )
        return bool(pin.hashes or in_fragment)

    def _of_torch_family(self, pin: Pin, parsed: Pep508) -> str:
        """The requirement, without what ties it to one build."""
        if parsed.url:
            if has_private_source(pin, parsed):
                raise BadInput(
                    f"{pin.where}: the source of {parsed.name} cannot be followed:"
                    " envfix locks only released builds of torch and its companions",
                    hint="remove it from [tool.uv.sources], and pip install it afterwards",
                )
            parsed.specifier, parsed.url = _pin_of_wheel(parsed.url), None
            self._changes.tell(f"{pin.where}: the address of {parsed.name} becomes {parsed}")
        text = self._without_variant(str(parsed))
        if pin.index and has_private_source(pin, parsed):
            self._indexes.bind(pin, pin.index, parsed)
        elif pin.index:
            self._indexes.prefer(pin.index.url)
        return text

    def _without_variant(self, text: str) -> str:
        """torch==2.1.0+cu118 becomes torch==2.1.0."""
        found = re.match(rf"(?P<pin>torch\w*==[0-9.]+)\+(?P<variant>{VARIANT})(?P<rest>.*)", text)
        if not found:
            return text
        self._changes.choose(
            accelerator_in(found["variant"]), f"the +{found['variant']} of {found['pin']}"
        )
        return found["pin"] + found["rest"]


def command_line_pin(db: Database, spec: str) -> Pin:
    """uv reads its requirements as a file's lines, where options and paths would count too."""
    where = f"pypi:{redact(spec)[:80]}"
    hint = "write pypi:NAME or 'pypi:NAME>=1.2'; paths and options belong in a file given with -f"
    try:
        parsed = pep508(spec, where)
    except BadInput:
        raise BadInput(f"{where} is not a PyPI requirement", hint=hint) from None
    is_local = parsed.url and not re.match(r"(https?|git\+\w+)://", parsed.url)
    if is_local or parsed.name.lower().endswith(_ARCHIVES) or re.search(r"\s[-#]", spec):
        raise BadInput(f"{where} is not a PyPI requirement", hint=hint)
    if extra := db.translations.extra_for_torch.get(normalised(parsed.name)):
        parsed.extras.add(extra)
    return Pin(str(parsed))


def _pin_of_wheel(url: str) -> SpecifierSet:
    found = re.search(r"-([0-9.]+(?:\+[\w.]+)?)-cp", url.replace("%2B", "+"))
    return SpecifierSet(f"=={found[1]}" if found else "")


def _in_conda_syntax(specifiers: SpecifierSet) -> str:
    """conda has no `===`, and writes `==1.2.*` as `1.2.*`."""
    terms = (str(specifier).replace("===", "==") for specifier in specifiers)
    return ",".join(
        sorted(term.removeprefix("==") if term.endswith(".*") else term for term in terms)
    )
