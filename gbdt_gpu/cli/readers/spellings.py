"""The ways in which people write numbers and dates, as SQL over a trimmed `cell`."""

from typing import NamedTuple

_MINUS = "\u2212"
_SPACES = " \t\n\u00a0"


class Spelling(NamedTuple):
    kind: str
    sql: str  # the value, or NULL for a cell that is not written this way
    convention: str | None = None  # the option's value that selects it, where it has a rival


def is_filled(text: str, blanks: str) -> str:
    """Whether a text is a value, and not among those that the variable `blanks` lists."""
    return f"NOT list_contains(getvariable('{blanks}'), lower(trim({text}, '{_SPACES}')))"


def cell_of(text: str, blanks: str) -> str:
    return f"CASE WHEN {is_filled(text, blanks)} THEN trim({text}, '{_SPACES}') END"


def _number(decimal: str, thousands: str) -> str:
    """A number as plain text, so that long integers stay exact."""
    group = f"[{thousands} ''\u2019\u00a0\u202f]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    finite = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?"
    plain = f"translate(regexp_replace(cell, '{group}', '', 'g'), '{decimal}{_MINUS}', '.-')"
    # The first branch spares most cells the rewriting.
    return rf"""CASE WHEN regexp_full_match(cell, '-?\d+([{decimal}]\d+)?')
        THEN replace(cell, ',', '.')
        WHEN regexp_full_match(cell, '(?i)[-+{_MINUS}]?({finite}|inf|infinity)') THEN {plain} END"""


def _date(*orders: str, separators: str = "-./, ") -> str:
    times = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
    formats = [f"{order}/{y}{time}" for order in orders for y in ("%y", "%Y") for time in times]
    parts = rf"^(\w+)[{separators}]+(\w+)[{separators}]+(\d\d|\d{{4}})\b,?"
    return rf"""CASE WHEN regexp_matches(cell, '{parts}')
        THEN try_strptime(regexp_replace(cell, '{parts}', '\1/\2/\3'), {formats}) END"""


BOOLEAN = Spelling("number", "CASE lower(cell) WHEN 'true' THEN '1' WHEN 'false' THEN '0' END")
SPELLINGS = (
    Spelling("number", _number(".", ","), "point"),
    Spelling("number", _number(",", "."), "comma"),
    BOOLEAN,
    Spelling(
        "datetime",
        r"""CASE WHEN regexp_matches(cell, '^\d{4}[-./]\d\d?[-./]\d') THEN TRY_CAST(
        regexp_replace(cell, '^(\d+)\.(\d+)\.', '\1-\2-') AS TIMESTAMPTZ)::TIMESTAMP END""",
    ),
    Spelling("datetime", _date("%d/%m"), "day-first"),
    Spelling("datetime", _date("%m/%d", separators="-/"), "month-first"),
    Spelling("datetime", _date("%d/%b", "%d/%B", "%b/%d", "%B/%d")),
    Spelling(
        "time",
        "try_strptime(cell, ['%H:%M', '%H:%M:%S', '%H:%M:%S.%f', '%I:%M %p', '%I:%M:%S %p'])::TIME",
    ),
)
