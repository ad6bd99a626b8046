"""The ways in which people write numbers, amounts, dates and times."""

import datetime as dt
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from gbdt_gpu.tables.values import EXACT_INTEGERS

FIRST_YEAR = 1930  # of the hundred that two digits stand for, as in spreadsheets
NO_MONTH = r"(?!0\d\.(?:19|20)\d\d$)"  # 01.2024 is no number
_LONGEST = 64  # characters in an amount or a date
_GAPS = " '\u2019\xa0\u202f"  # that may part thousands, whatever the decimal mark
_MONTHS = "january february march april may june july august september october november december"
# From ISO 4217, without those that are likelier to be words or other codes, as in TOP 10.
_CODES = """AED AFN ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN
    BZD CAD CDF CHF CLP CNY COP CRC CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP
    GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW
    KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MRU MUR MVR MWK MXN MYR MZN NAD NGN
    NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RMB RON RSD RUB RWF SAR SBD SCR SDG SEK SGD
    SHP SLE SLL SRD STN SYP SZL THB TJS TMT TND TRY TTD TWD TZS UAH UGX USD UYU UZS VED VES VND VUV
    WST XAF XCD XOF XPF YER ZAR ZMW ZWL"""
_CURRENCIES = re.compile("|".join([*_CODES.split(), r"usd|eur|gbp|(kr|Rs|Rp|Fr|zł|Kč)\.?"]))
_AMOUNT = re.compile(
    r"([-+(]*)([^-+(\d.,]*(?:(?<=\w)\. ?)?)([-+(]?) ?"  # a currency between signs
    rf"([.,]?\d+(?:[.,{_GAPS}]\d+)*)"
    r"(\)?)(.*?)([-)]?)"  # a unit between signs
)
_UNIT = re.compile(r"""([^\W\d_]|[%‰°"'/.²³]){1,10}( ([a-z]{1,6}|F[Tt])\.?|\^?[23])?""")
_MAGNITUDE = re.compile(r"[kKMB]|MM|(?i:bn|mn|mio\.?|mln|thousand|[mb]illion)|.+ [mb]")
# Quantities that no spelling reads, and that would be wasted as categories.
UNREAD = re.compile(
    r"""(?=.*(?<!\d)(19|20)\d\d(?!\d))                        # a year with other small numbers
        \D{0,10}(\d\d?|\d{4})(\D{1,15}(\d\d?|(19|20)\d\d))+(\D{0,6}|\ ?[-+]\d{4})
    | (?=.*\d)(\d\d?\W?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\W{0,2}\d?\d?
    | \d\d[-./]\d\d\.? | \d\d/\d\d/\d\d                # with no year, or a short one
    | [-\d./]+\ \d\d?:\d\d.* | \d+[:h]\d\d([.,]\d+)?          # other times
    | (\d+\ ?([dhms'"]|min|ft|in)\ ?){2,}                     # several units, as in 1h 30m
    | ([a-z]{2,3}\.?|r\ )\ ?\d[\d,.\ ]*[.,]\d\d               # a rarer currency
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Spelling(NamedTuple):
    """One way to write a kind of value."""

    kind: str
    read: Callable[[str], Any]  # raises ValueError for a trimmed cell that is written otherwise
    convention: str | None = None  # the option's value that selects it, where it has a rival


class Amount(NamedTuple):
    """A number with a unit before or after it, or with an accountant's sign."""

    number: str  # with a leading sign, and a percentage as hundredths
    unit: str

    @property
    def is_exact(self) -> bool:
        """Whether the unit leaves the number's size alone, which the k of 1.2k does not."""
        return not any(map(_MAGNITUDE.fullmatch, [self.unit, *self.unit.split()]))


def is_currency(unit: str) -> bool:
    """Whether it has a currency's symbol, as R$ does, or is a common currency's code."""
    has_symbol = len(unit) < 5 and "Sc" in map(unicodedata.category, unit)
    return has_symbol or bool(_CURRENCIES.fullmatch(unit))


def amount(cell: str) -> Amount | None:
    """Split a cell such as `USD 12`, `12 m2` or `($12)`. Only a currency may come first."""
    if len(cell) > _LONGEST or not (match := _AMOUNT.fullmatch(cell.replace("\u2212", "-"))):
        return None
    sign, digits = "".join(match.group(1, 3, 5, 7)), match[4]
    before, after = match[2].strip(), match[6].strip()
    if sign not in ("", "+", "-", "()") or not _is_unit(before, after):
        return None
    number = "-" * (sign in ("-", "()")) + digits + "e-2" * (after == "%")
    return Amount(number, f"{before} {after}".strip())


@lru_cache(1024)
def _is_unit(before: str, after: str) -> bool:
    if before and not is_currency(before):
        return False
    return not after or is_currency(after) or (after[0] != "." and bool(_UNIT.fullmatch(after)))


def _number(decimal: str, thousands: str) -> Callable[[str], float]:
    """A reader of numbers with these marks. An integer too long for a float stays exact."""
    gaps = thousands + _GAPS
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{gaps}]\d{{2,3}})*[{gaps}]\d{{3}})"
    finite = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"
    is_number = re.compile(
        rf"{NO_MONTH}[-+\u2212]?(?:{finite}|inf|infinity)", re.IGNORECASE
    ).fullmatch
    is_plain = re.compile(rf"{NO_MONTH}-?\d+(?:[{decimal}]\d+)?").fullmatch
    to_plain = str.maketrans(f"{decimal}\u2212", ".-", gaps)

    def read(cell: str) -> float:
        if not (plain := is_plain(cell)) and not is_number(cell):
            raise ValueError(cell)
        text = cell.replace(",", ".") if plain else cell.translate(to_plain)
        value = float(text)
        return int(text) if abs(value) >= EXACT_INTEGERS and text.lstrip("+-").isdigit() else value

    return read


def _boolean(cell: str) -> bool:
    return bool(("false", "true").index(cell.lower()))


_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?:([ap])\.?m\.?)?", re.IGNORECASE)
_DAY_CLOCK_ZONE = re.compile(
    r"(.+?)(?:(?:T|,? (?:at )? *)(\d\d?:\d\d.*?) ?(Z|[-+][\d:]+| \w{3}| \w+/.+)?)?"
)
_ISO = re.compile(r"\d{4}-[-W\d]{3,5}($|[T ]\d\d(:|$))|\d{8}T")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_PARTS = {
    "%Y": r"(?P<year>\d{4})",
    "%C": r"(?P<year>(?:1[89]|2[01])\d\d)",  # where little else tells a date from a code
    "%y": r"(?P<year>\d\d|\d{4})",
    "%m": r"(?P<month>\d\d?)",
    "%b": r"(?P<month>[a-z]{3,9})",
    "%q": r"q(?P<quarter>[1-4])",
    "%d": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "_": r"(?:[-./, 年月]+)",
}


def _time(cell: str) -> dt.time:
    if not (match := _CLOCK.fullmatch(cell)):
        raise ValueError(cell)
    hour, rest, half = int(match[1]), match[2], match[3]
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half in "pP")
    return dt.time.fromisoformat(f"{hour:02}{rest}")


def _duration(cell: str) -> dt.timedelta:
    if not (match := _DURATION.fullmatch(cell)):
        raise ValueError(cell)
    days, hours, minutes, seconds = map(float, match.groups("0"))
    return dt.timedelta(days, seconds, minutes=minutes, hours=hours)


def _day(patterns: Sequence[re.Pattern[str]], first_year: int, text: str) -> dt.date:
    """The day that the text names, or the first of its month or quarter."""
    for pattern in patterns:
        if match := pattern.fullmatch(_WEEKDAY.sub("", text.lower())):
            parts = {"day": "1", "quarter": "1", "month": ""} | match.groupdict()
            year, month = int(parts["year"]), parts["month"] or str(3 * int(parts["quarter"]) - 2)
            if len(parts["year"]) == 2:
                year = first_year + (year - first_year) % 100
            if month.isalpha():
                month = str([name.startswith(month) for name in _MONTHS.split()].index(True) + 1)
            return dt.date(year, int(month), int(parts["day"]))
    raise ValueError(text)


def _zone(text: str) -> dt.tzinfo | None:
    try:
        return ZoneInfo(text[1:]) if text[0] == " " else dt.time.fromisoformat(f"00{text}").tzinfo
    except (KeyError, OSError):
        raise ValueError(text) from None


def _date(first_year: int, *layouts: str) -> Callable[[str], dt.datetime]:
    """A reader of dates in layouts made of `_PARTS`, each with an optional time and zone."""
    patterns = [re.compile(re.sub("%.|_", lambda x: _PARTS[x[0]], each)) for each in layouts]
    # Timestamps seldom repeat, but their days and times do.
    day, time = lru_cache(1 << 16)(partial(_day, patterns, first_year)), lru_cache(1 << 17)(_time)

    def read(cell: str) -> dt.datetime:
        if len(cell) > _LONGEST or not (match := _DAY_CLOCK_ZONE.fullmatch(cell)):
            raise ValueError(cell)
        zone = _zone(match[3]) if match[3] else None
        return dt.datetime.combine(day(match[1]), time(match[2] or "0:00"), zone)

    return read


def _iso(cell: str) -> dt.datetime:
    if not _ISO.match(cell):  # Python would also take 20240131 and 2024-01-31_16-15
        raise ValueError(cell)
    return dt.datetime.fromisoformat(cell)


@lru_cache(16)
def spellings(first_year: int = FIRST_YEAR) -> tuple[Spelling, ...]:
    """Every spelling, by kind. A year of two digits lies in the hundred from `first_year`."""
    date = partial(_date, first_year)
    return (
        Spelling("number", _number(".", ","), "point"),
        Spelling("number", _number(",", "."), "comma"),
        Spelling("number", _boolean),
        Spelling("datetime", _iso),  # the next reads most of these too, but slowly
        Spelling("datetime", date("%Y_%m_%d日?", "%Y_%b_%d", "%d_?%b_?%y", "%b_?%d_%y")),
        Spelling("datetime", date("%C[-/m年]%m月?", "%m[-./]%C", "%b_?%C", "%b ?[-']%y", "%C_%b")),
        Spelling("datetime", date("%C_?%q", "%q_?%C", "%q ?[-/' ]%y", r"(?P<quarter>[1-4])q%y")),
        Spelling("datetime", date("%d[-./]%m[-./]%y", "%d_%m_%Y"), "day-first"),
        Spelling("datetime", date("%m[-/]%d[-/]%y"), "month-first"),
        Spelling("datetime", date("%y[-./]%m[-./]%d"), "year-first"),
        Spelling("time", _time),
        Spelling("duration", _duration),
    )
