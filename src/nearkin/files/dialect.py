"""The dialect stage: the separator of delimited text."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

lazy import clevercsv

from nearkin.patterns import DATE_PATTERN

WHITESPACE = "whitespace"  # as a separator, any run of spaces and tabs
SEPARATOR_HINT = re.compile(r'(?i)"?sep=([^\r\n])"?\1*\s*$')  # a first line that tells Excel the separator

_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_TAB_SUFFIXES = (".tsv", ".tab")
# The sample for clevercsv, whose time grows with its size; empirical.
_SCANNED_LINES = 200
_MAX_LINE_LENGTH = 50_000
_MIN_SAMPLE_LINES = 4
_MAX_SAMPLE_LINES = 40
_TARGET_SAMPLE_LENGTH = 40_000

_QUOTED_FIELD = re.compile(r'(?<![^\s,;|])"(?:[^"]++|"")*+"')
_QUOTED_PLACEHOLDER = "quoted"
_NUMBER_FIELD = re.compile(rf"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|{_QUOTED_PLACEHOLDER}")
_ALIGNED_NUMBERS = re.compile(r"\d {2,}-?\d")
_DECIMAL_COMMA_LINE = re.compile(r" *-?\d+,\d+( +-?\d+,\d+)+ *")
_GROUPED_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?: \d{3})*(?:\.\d+)?")


def detect_separator(block: bytes, suffix: str) -> str:
    """Return the separator of the UTF-8 text that starts with `block`, from a file whose name ends in `suffix`."""
    lines = list(islice(iter_lines(block), _SCANNED_LINES))
    if lines and (hint := SEPARATOR_HINT.match(lines[0])):
        return hint[1]
    if suffix in _TAB_SUFFIXES:
        return "\t"
    sample_lines = _sample_lines(lines)
    if _is_split_by_whitespace(sample_lines) or _has_padding_tabs(lines):
        return WHITESPACE
    sample = "".join(f"{line}\n" for line in sample_lines)
    candidates = [separator for separator in _SEPARATOR_NAMES if separator in sample]
    if len(candidates) <= 1:  # importing clevercsv takes as long as parsing half a million rows
        return candidates[0] if candidates else ","
    dialect = clevercsv.Detector().detect(sample, delimiters=candidates, method="consistency")
    return dialect.delimiter if dialect and dialect.delimiter else ","


def describe_separator(separator: str) -> str:
    return separator if separator == WHITESPACE else _SEPARATOR_NAMES.get(separator, repr(separator))


def iter_lines(data: bytes) -> Iterator[str]:
    """Iterate over the lines of `data`, each with its original line ending."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _sample_lines(lines: list[str]) -> list[str]:
    """Return evenly spaced `lines`, without comments and without the content of quoted fields."""
    text = _QUOTED_FIELD.sub(_QUOTED_PLACEHOLDER, "".join(lines))
    lines = [line[:_MAX_LINE_LENGTH] for line in re.split(r"[\r\n]+", text) if line.strip()]
    lines = [line for line in lines if not line.startswith("# ")] or lines
    line_count = max(_MIN_SAMPLE_LINES, _TARGET_SAMPLE_LENGTH // max(map(len, lines), default=1))
    return lines[:: 1 + len(lines) // min(line_count, _MAX_SAMPLE_LINES)]


def _is_split_by_whitespace(lines: list[str]) -> bool:
    """Return whether most `lines` are numbers or quoted fields with only whitespace between them.

    clevercsv cannot tell: it would also split a single column of names or dates.
    """
    rows = [fields for line in lines if len(fields := _split_at_whitespace(line)) > 1]
    if 2 * len(rows) <= len(lines):
        return False
    width = Counter(map(len, rows)).most_common(1)[0][0]
    first_width = len(lines[0].split())
    if first_width == 1 and all(_GROUPED_NUMBER.fullmatch(line.strip()) for line in lines[1:]):
        return False
    min_number_count = 1 if any(len(line.split()) == width and not re.search(r"\b\d", line) for line in lines) else 2
    return 2 * sum(sum(map(bool, map(_NUMBER_FIELD.fullmatch, row))) >= min_number_count for row in rows) >= len(rows)


def _has_padding_tabs(lines: list[str]) -> bool:
    """Return whether `lines` have different numbers of tabs, but the same number of fields between whitespace."""
    lines = [line for line in lines if line.strip()]
    tab_counts = {line.count("\t") for line in lines}
    return len(tab_counts) > 1 and 0 not in tab_counts and len({len(line.split()) for line in lines}) == 1


def _split_at_whitespace(line: str) -> list[str]:
    """Return the fields of `line`, or nothing if it has another separator or is one date."""
    if _DECIMAL_COMMA_LINE.fullmatch(line):
        return line.replace(",", ".").split()
    has_separator = re.search("[,;|]", line) or ("\t" in line and not _ALIGNED_NUMBERS.search(line))
    return [] if has_separator or re.match(DATE_PATTERN, line) else line.split()
