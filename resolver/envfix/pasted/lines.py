"""The lines of a pasted text, without what terminals, Markdown and web pages have added."""

import html
import re
import unicodedata
from dataclasses import dataclass

# Patterns that backtrack would take minutes over one long line. No line of a listing comes near.
_LONGEST_LINE = 1000

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m", re.I)
_LINE_BREAK_TAG = re.compile(r"<br ?/?>", re.I)
_DECORATION = re.compile(
    r"\*\*|`|</?(?:b|code|details|li|p|pre|strong|summary)>|\\(?=[\[\]_])"
    r"|[\ufeff\u200b\ufe0f\N{WHITE HEAVY CHECK MARK}\N{CROSS MARK}]",
    re.I,
)
# Quotes, bullets, numbers of a list, headings, and the left edge of a table.
_MARGIN = re.compile(r"(?:[\s>|│├└─]|[-*+•]\s|[0-9]{1,2}[.)]\s|#{2,6}\s)*")
_COLUMN_GAP = re.compile(r"[\s|│]{2,}|[\t|│]")
_DOTTED_LEADER = re.compile(r" \.{4,} ")
_COLLECT_ENV_LABEL = re.compile(
    r" (?=\[(?:pip3?|conda)\] |(?:is debug build|(?:cuda|rocm) used to build pytorch|os"
    r"|python platform|is \w+ available|gpu models and configuration|gpu [0-9]{1,2}"
    r"|(?:pytorch|gcc|libc|python|cuda runtime|nvidia driver|cudnn) version) {0,30}:)",
    re.I,
)
_ANSWER = re.compile(r"""['"]?(?:[0-9]+\.[0-9][\w.+]*|true|false|none)['"]?""", re.I)
_HAS_ANSWER = re.compile(r"[0-9]\.[0-9]|: ?\S")
_OTHER_SYSTEM = re.compile(
    r"^(?:os|operating system|system|(?:python |sys\.)?platform)(?: ?\([^)\n]*\))?[ :]+"
    r"(?:microsoft )?(windows|win(?= ?[0-9])|mac ?os|darwin)(?!.*(?:wsl|linux|ubuntu))",
    re.I | re.M,
)
# nvidia-smi's driver model, the banner of Python, and a path.
_WINDOWS_SIGN = re.compile(r"\bwddm  |\[msc v\.[0-9]|\b[c-h]:\\\w", re.I)


@dataclass(frozen=True)
class PastedLine:
    text: str  # columns are two spaces apart
    margin: int  # how far it was indented, bullets included


def plain_lines(text: str) -> list[PastedLine]:
    """Empty lines are left out."""
    lines: list[PastedLine] = []
    for raw in _with_line_breaks(text).split("\n"):
        if len(raw) > _LONGEST_LINE:
            raw = raw[:_LONGEST_LINE].rpartition(" ")[0]
        line = _plain(raw)
        if not line.text:
            continue
        # Python's prompt and GitHub's issue forms put an answer below its question.
        if lines and _ANSWER.fullmatch(line.text) and not _HAS_ANSWER.search(lines[-1].text):
            question = lines.pop()
            line = PastedLine(f"{question.text.rstrip(':')}: {line.text}", question.margin)
        lines.append(line)
    return lines


def plain_text(text: str) -> str:
    return "\n".join(line.text for line in plain_lines(text))


def other_system_in(plain: str) -> str | None:
    """The operating system that a plain text names, unless that is Linux."""
    found = _OTHER_SYSTEM.search(plain)
    if found:
        return "Windows" if found[1].lower().startswith("win") else "macOS"
    if _WINDOWS_SIGN.search(plain) and "linux" not in plain.lower():
        return "Windows"
    return None


def _with_line_breaks(text: str) -> str:
    """Outside a fence, a web page shows all of collect_env as one paragraph."""
    lines = _LINE_BREAK_TAG.sub("\n", text).splitlines()
    for index, line in enumerate(lines):
        parts = _COLLECT_ENV_LABEL.split(line)
        if len(parts) > 3:  # a sentence may hold a label or two
            lines[index] = "\n".join(parts)
    return "\n".join(lines)


def _plain(raw: str) -> PastedLine:
    # NFKC turns the full-width colon of an Asian keyboard, and an ellipsis, into ASCII.
    text = unicodedata.normalize("NFKC", html.unescape(_COLOUR.sub("", raw)))
    text = _DECORATION.sub("", text)
    content = _MARGIN.sub("", text, count=1)
    margin = len(text) - len(content)
    content = _COLUMN_GAP.sub("  ", _DOTTED_LEADER.sub(": ", content))
    return PastedLine(content.strip(), margin)
