"""Files as people save them."""

import datetime as dt
from decimal import Decimal
from functools import partial
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gbdt_gpu.cli.readers import delimited
from gbdt_gpu.cli.readers.columns import ColumnReader
from gbdt_gpu.cli.readers.conventions import Conventions
from gbdt_gpu.cli.readers.formats import open_sheet
from gbdt_gpu.cli.readers.totals import Totals
from gbdt_gpu.cli.writers import write_columns
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.held import array_of

CLEAN = "city,day,size,y\nZürich,2024-01-31,1234.5,1\nOslo,2024-02-01,,0\n,2024-03-02,-0.25,1\n"
EXPECTED = {
    "city": ["Zürich", "Oslo", None],
    "day": [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1), dt.datetime(2024, 3, 2)],
    "size": [1234.5, None, -0.25],
    "y": [1, 0, 1],
}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def columns(path, kind=None, expected=(), encoding="utf-8", **conventions):
    with open_sheet(path, expected, encoding) as sheet:
        kinds = {index: kind for index, name in enumerate(sheet.names) if name}
        reader = ColumnReader(sheet, kinds, Conventions(**conventions))
        found = {sheet.names[index]: reader.read(index) for index in kinds}
        reader.refuse_totals()
    return {k: (array_of(v) if isinstance(v, Coded) else v).tolist() for k, v in found.items()}


@pytest.fixture(params=["short", "long"])
def read(tmp_path, monkeypatch, request):
    """Runs a test once with the parser of short files and once with that of long ones."""
    monkeypatch.setattr(delimited, "_LEAST_ROWS", 0 if request.param == "long" else np.inf)

    def read(text, kind=None, **conventions):
        path = tmp_path / "it's [a] file*.csv"
        path.write_bytes(text.encode())
        return columns(path, kind, ["y"], **conventions)

    return read


@pytest.fixture
def column(read):
    def column(*cells, delimiter="\t", **options):
        return read(f"x{delimiter}y\n" + "".join(f"{c}{delimiter}0\n" for c in cells), **options)[
            "x"
        ]

    return column


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": "Sales, by city\n\n" + SEMICOLONS,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "inch in the title": 'Sales of 12" pipes\n' + CLEAN,
    "open quote in the title": '"Sales\n' + CLEAN,
    "title that names the target": "y\n" + CLEAN,
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "spaces round quotes": CLEAN.replace("Oslo,2024-02-01", ' "Oslo" , "2024-02-01"'),
    "comments": "# Exported today\n# by me\n" + CLEAN,
    "empty rows": CLEAN.replace("Oslo", "\n  \n,,,\nOslo") + ",,,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace(",,", ",NA,").replace("\n,", "\nNA,"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "wide digits": CLEAN.replace("1234.5", "\uff11234\uff0e5"),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_reads_as_the_clean_one(read, form):
    assert read(SAVED[form]) == EXPECTED


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_plain_file_is_read_where_it_lies(read, monkeypatch, end):
    monkeypatch.setattr(delimited, "_BYTES_PER_BLOCK", 7)
    monkeypatch.delattr(delimited.DelimitedSheet, "_write_copy")
    text = '\ufeff12" pipes\n\n' + CLEAN.replace("city", '"city"').rstrip()
    assert read(text.replace("\n", end)) == EXPECTED


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("1,2,3\n4\n", "Line 202 .* should have 2 cells"),
        ("X,Y\n", "Line 202 .* repeats the header"),
    ],
)
def test_a_late_fault_in_a_plain_file_is_found(read, monkeypatch, lines, message):
    monkeypatch.setattr(delimited, "_BYTES_PER_BLOCK", 500)
    with pytest.raises(ValueError, match=message):
        read("x,y\n" + "1,2\n" * 200 + lines)


def test_names_and_text_may_hold_anything(read):
    text = '"a\nb","x""); DROP TABLE sheet; --",y\n#1,"p,\nq",1\n\'s,$path,2\n'
    expected = {"a\nb": ["#1", "'s"], 'x"); DROP TABLE sheet; --': ["p,\nq", "$path"], "y": [1, 2]}
    assert read(text) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ("31/01/2024", "1/2/2024"),
        ("1/31/2024", "2/1/2024"),
        ("1/31/24", "2/1/24"),
        ("31.01.2024", "01.02.2024"),
        ("2024/01/31", "2024/02/01"),
        ("31 Jan 2024", "1-Feb-24"),
        ("January 31, 2024", "Feb 1, 2024"),
        ("2024-01-31T09:00:00+09:00", "2024-02-01 00:00Z"),
        ("31Jan2024", "01FEB2024"),
        ("Wed, 31 Jan 2024 01:00:00 +0100", "Thursday, February 1st, 2024"),
        ("2024年1月31日", "2024.2.1"),
        ("2024-01-31 00:00:00 UTC", "2024-02-01 01:00 Europe/Paris"),
        ("1/31/2024 12:00 AM", "2/1/2024 0:00:00"),
    ],
)
def test_date_spellings(column, cells):
    assert column(*cells) == [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1)]


def test_other_types(column):
    assert column("TRUE", "false", "") == [True, False, None]
    assert column("9:30", "11:15 PM") == [dt.time(9, 30), dt.time(23, 15)]
    assert column(2**62 + 1, "?", "3.0") == [2**62 + 1, None, 3]
    assert column("inf", "-Infinity", "\u22121.5") == [float("inf"), float("-inf"), -1.5]
    assert column("None", "-", "Full") == ["None", "-", "Full"]
    assert column("NA", "EU", "nil", missing=["nil"]) == ["NA", "EU", None]
    assert column("a b", "a\xa0b", "a  b", "c\xa0d") == ["a b", "a b", "a b", "c\xa0d"]
    assert column("007", "7", kind="label") == ["007", "7"]
    assert column("7.0", "8", kind="label") == [7, 8]
    assert column("1", "2", kind="text") == ["1", "2"]


def test_ambiguous_numbers_and_dates_need_evidence_or_an_option(read, column):
    with pytest.raises(ValueError, match=r"'1,234' in data row 2.*--decimal comma"):
        column("5", "1,234")
    with pytest.raises(ValueError, match="--decimal point"):
        column("1.234", delimiter=";")
    with pytest.raises(ValueError, match=r"'01/02/2024'.*--dates day-first"):
        column("01/02/2024")
    with pytest.raises(ValueError, match="--decimal point"):
        column("987", *(f"{n}.250" for n in range(1, 20)))
    assert column("1.234") == [1.234]
    assert read("y\n1,5\n2\n") == {"y": [1.5, 2]}
    assert column("1,234", chosen={"number": "point"}) == [1234]
    assert column("01/02/2024", usual={"datetime": "month-first"}) == [dt.datetime(2024, 1, 2)]
    assert read("x;y\n1.234;0,5\n", usual={"number": "point"}) == {"x": [1234], "y": [0.5]}


@pytest.mark.parametrize("stray", ["approx 3", "#DIV/0!", "1,5"])
@pytest.mark.parametrize("rows", [3, 3000])
def test_one_stray_cell_does_not_make_categories(column, stray, rows):
    with pytest.raises(ValueError, match=f"'x' should hold numbers.*row {rows + 1} has '{stray}'"):
        column(*[0.5] * rows, stray)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("title\nx,y\n1,2\n1,2,3\n", "Line 4 .* should have 2 cells, but has 3"),
        ("x,y\n1,2\n1\n", "Line 3 "),
        ('x,y\n1,2\n"1,2\n3,4\n', "Line 3 .* opens a quote that is not closed"),
        ("x,y\na,1\nb,2\nTotal,3\n", "totals"),
        ("x,y\n2024-01-31,1\n2024-02-30,2\n", "dates.*'2024-02-30'"),
        ('x,y\na,1\n",2\nb,3\n",4\nc,5\n', "Line 3 .* opens a quote that runs on to line 5"),
        ('x,y\n",2\n",4\n', "Line 2 .* opens a quote that runs on to line 3"),
        ('x\ty\n"a\tp\nb\tq\n12"\tr\n', "Line 2 .* opens a quote"),
        ('x,y\n"a,1\n"b",2\n', "Line 2 .* opens a quote"),
        ("x,y\na,p\nX,Y\nb,q\n", "Line 3 .* repeats the header"),
        ('x,y\na,p\n\ufeff"y","x"\nq,b\n', "Line 3 .* repeats the header"),
    ],
)
def test_a_broken_file_gets_its_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_encodings(tmp_path):
    path = tmp_path / "old.csv"
    for encoding in ("cp1252", "utf-16"):
        path.write_text(CLEAN, encoding)
        assert columns(path, encoding=encoding) == EXPECTED
        with pytest.raises(ValueError, match="--encoding"):
            columns(path)


def test_parquet_keeps_its_types_unless_training_had_others(tmp_path):
    path = tmp_path / "key=1" / "data[1].parquet"
    path.parent.mkdir()
    pq.write_table(pa.table({"a": ["1", None], "A": [3, None], "d": [Decimal("0.07"), None]}), path)
    assert columns(path) == {"a": ["1", None], "A": [3, None], "d": [0.07, None]}
    assert columns(path, "number")["a"] == [1, None]
    assert columns(path, "text")["A"] == ["3", None]


def test_a_long_file_keeps_its_row_order(read, tmp_path):
    numbers = list(range(260_000))  # more than two of DuckDB's row groups
    texts = [f"t{number}" for number in numbers]
    expected = {"x": texts, "y": numbers}
    assert read("x,y\n" + "".join(f"t{n},{n}\n" for n in numbers)) == expected
    path = tmp_path / "long.parquet"
    write_columns([(name, np.array(values)) for name, values in expected.items()], path)
    assert columns(path) == expected


ODD = [
    *["1_000", "0x1A", "1e", "1e5", "+1", "+-1", "1.", ".5", " 7 ", "1 000", "1d", "-0", "007"],
    *["nan", "-nan", "NA", "?", "inf", "1e400", str(2**53 + 1), "1,5", "1.5", "1.234", "1,234"],
    *["-999", "true"],
]


@pytest.mark.parametrize("read", ["long"], indirect=True)
@pytest.mark.parametrize("first", ["5", "0.5", "0,5"])
@pytest.mark.parametrize("missing", [[], ["-999"]])
def test_the_quick_reading_of_numbers_changes_nothing(read, monkeypatch, first, missing):
    """Each odd cell comes after one that suggests that its column is plain."""
    monkeypatch.setattr(delimited, "_HEAD_ROWS", 2)

    def outcome(cell):
        try:
            return read(f"y;x\n{first};{first}\n{first};{first}\n1;{cell}\n", missing=missing)
        except ValueError as error:
            return str(error)

    monkeypatch.setattr(delimited, "_LEAST_ROWS", 0)
    quick = list(map(outcome, ODD))
    monkeypatch.setattr(delimited, "_LEAST_ROWS", np.inf)
    assert quick == list(map(outcome, ODD))


def test_a_column_of_whole_numbers_follows_the_others_only_if_they_agree(read):
    assert read("x;z;y\n1;0,5;1\n1,234;1;1\n")["x"] == [1, 1.234]
    with pytest.raises(ValueError, match="'x' can be read in two ways"):
        read("x;z;y\n1;0,5;1\n1,234;1;0.5\n")


def test_quotes_that_are_text(read, column):
    cells = ['pipe 3/4"', 'the "Old" mill', '"Best" buy', "plain"]
    assert column(*cells) == column(*cells, delimiter=",") == cells
    # Each of these lines has two commas, but the numbers show that they are one record.
    assert read('n,x,y\n1,"Hi, Al\nBye, Jo",2\n')["x"] == ["Hi, Al\nBye, Jo"]
    texts = ["a, b\nc", "d\ne", "f\ng", "h\n\ni"]
    assert column(*(f'"{text}"' for text in texts), delimiter=",") == texts


def test_a_very_long_line(column):
    assert column("a", "b" * 3_000_000) == ["a", "b" * 3_000_000]


def test_a_wide_file_needs_no_database(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "Database", None)
    monkeypatch.setattr(delimited, "_LEAST_ROWS", 0)
    monkeypatch.setattr(delimited, "_CELLS_PER_BATCH", 4000)
    values = np.random.default_rng(0).random((5, 2100))
    header = ",".join(f"x{index}" for index in range(2100))
    np.savetxt(path := tmp_path / "wide.csv", values, delimiter=",", header=header, comments="")
    assert list(columns(path).values()) == values.T.tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["USD 12", "USD 1,300.5"], [12, 1300.5]),
        (["12 m2", "7m2", "NA"], [12, 7, None]),
        (["1 234,50 €", "-3,00 €"], [1234.5, -3]),
        (["($12)", "$3", "-$4", "$-5", "$(6.5)"], [-12, 3, -4, -5, -6.5]),
        (["(12)", "3", "4-"], [-12, 3, -4]),
        (["XOF 756", "XOF 12"], [756, 12]),
        (["Rs. 12", "Rs.7"], [12, 7]),
        (["7%", "12.5 %"], [0.07, 0.125]),
        (["1 days 00:00:01", "0 days 02:00:00"], [dt.timedelta(1, 1), dt.timedelta(hours=2)]),
    ],
)
def test_amounts(column, cells, values):
    assert column(*cells) == values


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-01", "2023-10"),
        ("01/2024", "10/2023"),
        ("01.2024", "10.2023"),
        ("Jan-24", "Oct-23"),
        ("January 2024", "Oct 2023"),
        ("2024M01", "2023M10"),
        ("2024Q1", "Q4 2023"),
        ("Q1-24", "Q4'23"),
        ("1Q24", "4Q2023"),
    ],
)
def test_a_month_or_a_quarter_is_its_first_day(column, cells):
    assert column(*cells) == [dt.datetime(2024, 1, 1), dt.datetime(2023, 10, 1)]


@pytest.mark.parametrize(
    "forms",
    [
        ["{}.2k"],
        ["${}.5m"],
        ["{} kg", "{}0 g"],
        ["${}", "€{}"],
        ["{}k", "{}M", "{}00"],
        ["{} janv. 2024"],
        ["{}-Mar"],
        ["1h {}m"],
        ["Week {} 2024"],
        ["2024년 1월 {}일"],
        ["2024-01-{:02}_16-15"],
        ["Ksh {}.50"],
        ["Mon Jan {} 10:00:00 2024"],
    ],
    ids=str,
)
def test_quantities_that_cannot_be_read_do_not_become_categories(column, forms):
    cells = [form.format(n) for n in range(1, 29) for form in forms]
    with pytest.raises(ValueError, match=r"Column 'x'.*such as '.*--categorical-features"):
        column(*cells)
    assert column(*cells, kind="label") == cells


@pytest.mark.parametrize(
    "forms",
    [
        *[["p{}"], ["Store {}"], ["SKU {}"], ["INV-2024-00{}"], ["Ford 20{:02}"], ["{}.jpg"]],
        *[["{}A", "{}B", "{}C"], ["{} Elm St"], ["10.0.0.{}"], ["meet at 10:30 in room {}"]],
    ],
    ids=str,
)
def test_codes_stay_text(column, forms):
    cells = [form.format(n) for n in range(1, 29) for form in forms]
    assert column(*cells) == cells


def test_the_century_of_a_short_year(column):
    def years(short, **options):
        return [date.year for date in column(*(f"1/15/{y % 100:02}" for y in short), **options)]

    for settled in (range(1940, 1999), range(1935, 2020), range(1995, 2029), [2024]):
        assert years(settled) == list(settled)
    for unsettled in (range(1940, 1960), range(2024, 2036), range(1920, 1999)):
        with pytest.raises(ValueError, match=r"century of '1/15/.*--first-year"):
            years(unsettled)
        assert years(unsettled, first_year=unsettled[0]) == list(unsettled)


def test_a_short_year_may_come_first(column):
    cells = [f"24-01-{day:02}" for day in range(1, 29)]
    with pytest.raises(ValueError, match="--dates year-first"):
        column(*cells)
    assert column(*cells, chosen={"datetime": "year-first"})[-1] == dt.datetime(2024, 1, 28)


def test_a_text_column_has_one_marker_for_no_value(column):
    assert column("NA", "EU", "") == ["NA", "EU", None]
    assert column("NA", "EU", "NULL") == ["NA", "EU", None]
    assert column("NA", "EU") == [None, "EU"]


ROWS = [(f"t{n % 3}", 10 + 7 * n % 23, 100.5 + 13 * n % 41) for n in range(12)]


def with_totals(rows, label):
    return label, sum(row[1] for row in rows), round(sum(row[2] for row in rows) + 0.4, 1)


@pytest.mark.parametrize(
    ("rows", "row"),
    [
        ([*ROWS, with_totals(ROWS, "")], 13),
        ([*ROWS, with_totals(ROWS, "合計"), ("Mean", 20, 120)], 13),
        ([with_totals(ROWS, "Summe"), *ROWS], 1),
        ([*ROWS, ("All", "", with_totals(ROWS, "")[2])], 13),
        ([*ROWS[:6], ("", *np.sum([row[1:] for row in ROWS[:6]], axis=0)), *ROWS * 2], 7),
    ],
    ids=["last", "before a mean", "first", "of one column", "subtotal"],
)
def test_a_row_that_sums_others_is_refused(read, rows, row):
    with pytest.raises(ValueError, match=f"Data row {row} .* totals"):
        read("town,area,y\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))


def test_numbers_seldom_look_like_totals():
    rng = np.random.default_rng(0)
    draws = [rng.normal, rng.lognormal, partial(rng.poisson, 0.5), partial(rng.integers, -2, 3)]
    for draw, n_rows, n_columns, _ in product(draws, (5, 30, 500), (1, 2, 6), range(10)):
        totals = Totals(n_rows)
        for values in draw(size=(n_columns, n_rows)):
            totals.add(values)
        assert totals.row() is None
