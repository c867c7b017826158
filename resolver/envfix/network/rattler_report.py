"""Reads py-rattler's errors."""

import re

_SHARD_INDEX = "repodata_shards.msgpack.zst"
_OF_OTHER_BUILDS = re.compile(r"(python|python_abi|_python_rc|libpython|__win|__osx) ")


class RattlerReport:
    """What one of rattler's errors says.

    rattler reports in prose alone. All that envfix reads from it is in this class, and
    tests/network/test_rattler_contract.py holds each pattern against the installed rattler.
    """

    def __init__(self, error: BaseException) -> None:
        self._text, self._kind = str(error), type(error).__name__

    # Of a request that failed

    def root_cause(self) -> str:
        """The last and most specific of its chain of errors."""
        lines = [
            re.sub(r"^\s*([0-9]+: |Caused by: )?", "", each) for each in self._text.splitlines()
        ]
        return next((line for line in reversed(lines) if line), self._kind)

    def url(self) -> str | None:
        """The address that failed, with no mask left where a token was."""
        found = re.search(r"https?://[^\s)]+", self._text)
        return re.sub(r"/t/\*+", "", found[0]) if found else None

    def http_status(self) -> int | None:
        """The error with which the server answered, if it did."""
        found = re.search(r"\(([45][0-9][0-9]) ", self._text)
        return int(found[1]) if found else None

    def lacks_channel(self) -> bool:
        """Whether the server or the folder has no such channel."""
        return bool(re.search(r"\(404 |could not find subdir|No such file", self.root_cause()))

    def is_unanswered(self) -> bool:
        return "error sending request" in self._text

    def is_of_shards(self) -> bool:
        """Whether a part of a sharded index failed: a single shard, or the list of them."""
        return bool(re.search("shard|msgpack", self._text))

    def is_of_shard_index(self) -> bool:
        return _SHARD_INDEX in self._text

    def uncached_package(self) -> str | None:
        """The package whose shard was wanted offline."""
        found = re.search(r"shard for package '([^']+)'", self._text)
        return found[1] if found else None

    # Of a solve that failed. The solver draws a tree of all that it tried.

    def reason(self) -> str:
        """One line. What is missing says most, and then what clashes."""
        if missing := self.missing():
            return f"nothing provides {missing}"
        if clashing := self._clashing_specs():
            return f"conflict over {', '.join(clashing[-3:])}"
        if name := self._clashing_name():
            return f"conflict over {name}"
        return "its dependencies conflict"

    def missing(self) -> str | None:
        """The most telling of the specs that nothing meets."""
        specs: list[str] = re.findall(r"─ (.+), for which no candidates were found", self._text)
        specs += re.findall(r"No candidates were found for (.+?)\.?$", self._text, re.MULTILINE)
        if self._clashing_name():  # what is missing is then so only for builds that do not matter
            specs = [spec for spec in specs if spec.startswith("__glibc")]
        # Builds for other Pythons stand in every such tree, and say little.
        telling = [spec for spec in specs if not _OF_OTHER_BUILDS.match(spec)]
        # A virtual package, such as __glibc, is about the machine, which the user can act on.
        return min(
            telling or specs, key=lambda spec: (not spec.startswith("__"), spec), default=None
        )

    def packages(self) -> list[str]:
        """First those that others need, which stand deeper in the tree, then those asked for."""
        needed = re.findall(r"^[ │]+[├└]─ (?:the constraint )?([\w.-]+)", self._text, re.MULTILINE)
        at_the_top = r"(?:^[├└]─ |because of: |were found for |^)([\w.-]+) [<>=!~*0-9]"
        asked = re.findall(at_the_top, self._text, re.MULTILINE)
        others = [name for name in needed if name not in asked]
        return list(dict.fromkeys([*others, *asked]))

    def floors_of(self, name: str) -> list[str]:
        """The lowest versions of this package that others accept."""
        floor = rf"─ {re.escape(name)} [>=]=([0-9][0-9.]*[0-9])(?!.*would require)"
        return re.findall(floor, self._text)

    def _clashing_name(self) -> str | None:
        found = re.search(r"require conflicting versions of ([\w.-]+)", self._text)
        return found[1] if found else None

    def _clashing_specs(self) -> list[str]:
        specs = []
        around_the_spec = r"^the constraint |(,? which| cannot be| conflicts).*| \(.*"
        for line in self._text.splitlines():
            line = line.strip(" │├└─").removeprefix("Cannot solve the request because of: ")
            if "conflicts with" in line or "cannot be installed because" in line:
                spec = re.sub(around_the_spec, "", line)[:80]
                is_ours = "^" in spec  # a pattern of build strings, which means nothing to the user
                if spec and not is_ours and spec not in specs:
                    specs.append(spec)
        return specs
