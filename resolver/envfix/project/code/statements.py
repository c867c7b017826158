"""The import statements in Python source.

The source is searched as text. Parsing it would take ten times as long, and would fail on the
syntax of a Python that is older or newer than ours.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_COMMENT_OR_STRING = re.compile(
    r"#[^\n]*"
    r'|"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:""")?'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:''')?"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
    r"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'",
    re.DOTALL,
)
_KEYWORD = re.compile(
    r"\n(?<!\\\n)([ \t]*)(?:async +)?"
    r"(import|from|def|class|if|elif|else|try|except|finally|with|for|while|case)\b(?=([^\n]*))"
)
_IMPORT = re.compile(
    r"(?:from *(?P<origin>[\w.]+)[ \\\n]*)?\bimport\b *(?P<names>\([^)]*\)|(?:[^\n;\\]|\\\n)+)"
    r"(?:; *)?"
)
_IS_MAIN = re.compile(r" *\(? *__name__ *== *\(\) *\)? *:")


@dataclass(frozen=True)
class ImportStatement:
    module: str  # with its leading dots
    names: tuple[str, ...]  # empty for `import MODULE`
    line: int
    inside: frozenset[str] = frozenset()  # of "function", "try", "branch" and "main"

    @property
    def is_guarded(self) -> bool:
        """Whether an error may be caught."""
        return "try" in self.inside

    @property
    def targets(self) -> list[str]:
        """Each as MODULE or MODULE:NAME. A relative import has none."""
        texts = (f"{self.module}:{name}".removesuffix(":*") for name in self.names or "*")
        return [each for each in texts if all(map(str.isidentifier, re.split("[.:]", each)))]


def without_strings(source: str) -> str:
    """And without comments. The lines keep their numbers."""
    return _COMMENT_OR_STRING.sub(_emptied, source)


def _emptied(found: re.Match[str]) -> str:
    return "" if found[0][0] == "#" else "(" + "\n" * found[0].count("\n") + ")"


def imports_in(code: str) -> Iterator[ImportStatement]:
    """`code` is from `without_strings`."""
    code = "\n" + code
    blocks: list[tuple[int, str]] = []  # those around this line, each with its indentation
    line, counted = 0, 0
    for start in _KEYWORD.finditer(code, 0, code.rfind("import") + len("import")):
        depth, keyword = len(start[1].expandtabs()), start[2]
        if keyword in ("if", "else", "for") and not _may_open_a_block(start[3]):
            continue  # it is part of an expression
        while blocks and blocks[-1][0] >= depth:
            blocks.pop()
        if keyword not in ("import", "from"):
            is_fatal = keyword == "try" and _only_raises(code, start.end(), start[1])
            blocks.append((depth, "" if is_fatal else _kind_of_block(keyword, start[3])))
            continue
        line, counted = line + code.count("\n", counted, start.end()), start.end()
        inside = frozenset(kind for _, kind in blocks if kind)
        found = _IMPORT.match(code, start.start(2))
        while found:
            names = tuple(re.findall(r"([\w.*]+)[^,]*", found["names"]))  # without their `as`
            if found["origin"]:
                yield ImportStatement(found["origin"], names, line, inside)
            else:
                yield from (ImportStatement(name, (), line, inside) for name in names)
            found = _IMPORT.match(code, found.end())


def _only_raises(code: str, start: int, indent: str) -> bool:
    """Whether the handler of a `try` ends the program all the same."""
    inner = rf"(?:\n(?:{indent}[ \t][^\n]*|[ \t]*(?=\n)))*"
    found = re.compile(rf":[^\n]*{inner}\n{indent}except[^\n]*({inner})").match(code, start)
    lines = found[1].split("\n") if found else []
    words = [re.split(r"[ (]", line.strip())[0] for line in lines if line.strip()]
    is_plain = not {"if", "try:", "import", "from"}.intersection(words)
    return is_plain and bool({"raise", "sys.exit", "exit"}.intersection(words))


def _may_open_a_block(rest: str) -> bool:
    is_open = sum(map(rest.count, "([{")) > sum(map(rest.count, ")]}"))
    return ":" in rest or is_open or rest.endswith("\\")


def _kind_of_block(keyword: str, rest: str) -> str:
    """Empty for one that always runs."""
    if keyword == "def":
        return "main" if rest.startswith(" main(") else "function"
    if keyword in ("try", "except") or (keyword == "with" and "suppress" in rest):
        return "try"
    if keyword == "if" and _IS_MAIN.match(rest):
        return "main"
    return "" if keyword in ("class", "with", "finally") else "branch"
