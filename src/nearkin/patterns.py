"""Text patterns of missing values, numbers and dates, shared by the code that reads, writes and prints cells."""

import re
from collections import Counter
from collections.abc import Collection

# Markers are compared in lowercase, without surrounding whitespace.
MISSING_MARKERS = ("", "?", "na", "n/a", "#n/a", "#na", "nan", "null", "<na>")
# In a column of numbers or dates, more markers mean "missing". In a categorical column they are ordinary levels.
_DASH_MARKERS = ("-", "--", "\u2013", "\u2014")
_SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#spill!", "#calc!", "#error!")
_STATISTICAL_MARKERS = (
    ".",
    "..",
    "...",
    "\u2026",
    ":",
    "/",
    "*",
    "**",
    "***",
    "*****",
    "(na)",
    "n.a.",
    "n.d.",
    "n/d",
    "k.a.",
)
NUMERIC_MISSING_MARKERS = (
    *MISSING_MARKERS,
    *_DASH_MARKERS,
    *_STATISTICAL_MARKERS,
    *_SPREADSHEET_ERRORS,
    "none",
    "missing",
    "nat",
    "\\n",  # the null of MySQL, PostgreSQL and Hive
)

# The patterns are strings in the syntax that both `re` and polars accept.
UNIT_SYMBOL_PATTERN = r"[%$€£¥₹₩₽₺₪]|\b(?:EUR|USD|GBP|CHF|JPY)\b"
NUMBER_PATTERN = (
    rf"^(?:[\s(+\-\u2212]|{UNIT_SYMBOL_PATTERN})*"  # sign, opening parenthesis or currency
    r"[.,]?\d[\d\s.,'\u2019]*"  # digits with any decimal and thousands separators
    r"(?:[eE][+-]?\d+)?"
    rf"(?:[\s)-]|{UNIT_SYMBOL_PATTERN})*$"
)
MAX_NUMBER_LENGTH = 59  # longer cells are not matched against NUMBER_PATTERN, which limits backtracking in `re`

# What statistics offices write in place of a withheld number: "x", "(D)", "[c]", ": c" or Stata's ".a". Unlike the
# markers above, these are also plausible as names and levels, so they are missing only among many numbers.
SUPPRESSION_PATTERN = r"(?i)^(?:[cdfnsuwxz]|n[dp]|[(\[](?:[a-z]|np)[)\]]|: ?[a-z]{1,3}|\.[a-z])$"
# A flag after a number, as in "12.3 p", "45 bep", "7 (e)", "8.1E" and "9*". Eurostat's letters come in alphabetical
# order. "50p" is money, so without a space "p" must follow a fraction. Groups 1 and 2 are the end of the number.
FLAG_PATTERN = (
    r"([\d%])(?:\s+b?c?d?e?f?p?r?s?u?z?|\s+n|\s*[(\[][a-zA-Z]{1,2}[)\]]|\s*[*\u2020\u2021]+|\s*[erEPR])$|([.,]\d+)p$"
)
# The sign of a censored number, as in "<0.05" and "250,000+". Group 1 is the end of the number.
BOUND_PATTERN = r"^(?:[<>]=?|[\u2264\u2265])\s*|(\d)\s*\+$"

# A duration or a time of day: "2:57:40", "59:30.25", "1 day, 2:03:04" or "6:30 PM".
CLOCK_PATTERN = (
    r"(?i)^(?P<sign>-)?(?:(?P<days>\d{1,9}) (?:days?,? \+?)?)?(?P<first>\d{1,9}):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?:[.,](?P<fraction>\d+))?\s*(?:(?P<half>[ap])\.?m\.?)?$"
)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_THEN_MONTH = rf"\d\d?(?:st|nd|rd|th|\.)?[ -]?{_MONTH}"
_MONTH_THEN_DAY = rf"{_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?"
_CALENDAR_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",  # 2020-03-14
    r"\d{4}-(?:0\d|1[012])",  # 2020-03
    r"\d\d?[-/.]\d\d?[-/.](?:\d\d|\d{4})",  # 14.03.2020, 3/14/20
    rf"(?:[a-z]+day,? )?(?:{_DAY_THEN_MONTH}|{_MONTH_THEN_DAY}),?[ -]?\d{{4}}",  # Saturday, March 14th, 2020
    rf"\d\d?[ -]{_MONTH}[ -]\d\d",  # 14-Mar-20
)
_TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[ap]m)?\s*(?:z|utc|[+-]\d\d:?\d\d)?"
# Group 1 is the calendar date, and group 2 the optional time of day.
DATE_PATTERN = rf"(?i)^({'|'.join(_CALENDAR_DATES)})(?:[t, ]+({_TIME_OF_DAY}))?$"

# Characters that a terminal interprets: C0 and C1 controls except tab and newline, and bidirectional overrides.
CONTROL_CHARACTER_PATTERN = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"

_UNIT_SUFFIX = re.compile(r"\d( ?(?:[^\W\d_]|°)[^\s\d]{0,7})$")  # a word of up to 8 characters after a digit
_MAX_UNIT_SEARCH_LENGTH = 12  # covers the longest match of _UNIT_SUFFIX
# A suffix is a unit if it ends more than this fraction of at least this many cells. Both are empirical.
_MIN_UNIT_FRACTION = 0.8
_MIN_UNIT_CELLS = 5


def find_unit_suffix(cells: Collection[str]) -> str:
    """Return the unit, such as " kg", that follows the number in nearly all `cells`, or "" if there is none."""
    if len(cells) < _MIN_UNIT_CELLS:
        return ""
    matches = (_UNIT_SUFFIX.search(cell[-_MAX_UNIT_SEARCH_LENGTH:]) for cell in cells)
    suffix_counts = Counter(match[1] for match in matches if match)
    return next((suffix for suffix, count in suffix_counts.items() if count > _MIN_UNIT_FRACTION * len(cells)), "")
