"""Files as people save them."""

import datetime as dt
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gbdt_gpu.cli.output import write_columns
from gbdt_gpu.cli.readers import delimited, plain
from gbdt_gpu.cli.readers.columns import Conventions, column_readers
from gbdt_gpu.cli.readers.formats import open_sheet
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
        readers, _ = column_readers(sheet, kinds, Conventions(**conventions))
        found = {sheet.names[index]: read() for index, read in readers.items()}
    return {k: (array_of(v) if isinstance(v, Coded) else v).tolist() for k, v in found.items()}


@pytest.fixture
def read(tmp_path):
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
    "comments": "# Exported today\n# by me\n" + CLEAN,
    "empty rows": CLEAN.replace("Oslo", "\n  \n,,,\nOslo") + ",,,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "NA": CLEAN.replace(",,", ",NA,").replace("\n,", "\nNA,"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_reads_as_the_clean_one(read, form):
    assert read(SAVED[form]) == EXPECTED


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
    assert column("1.234") == [1.234]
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
        ("title\nx,y\n1,2\n1,2,3\n", "Line: 4.*Expected Number of Columns: 2 Found: 3"),
        ("x,y\n1,2\n1\n", "Line: 3"),
        ('x,y\n1,2\n"1,2\n3,4\n', "unterminated quote"),
        ("x,y\na,1\nb,2\nTotal,3\n", "totals"),
        ("x,y\n2024-01-31,1\n2024-02-30,2\n", "dates.*'2024-02-30'"),
        ("x,y\n" + "".join(f"{n} kg,1\n" for n in range(30)), "unit"),
    ],
    ids=range(8),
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


@pytest.mark.parametrize("first", ["5", "0.5", "0,5"])
@pytest.mark.parametrize("missing", [[], ["-999"]])
def test_the_quick_reading_of_numbers_changes_nothing(read, tmp_path, monkeypatch, first, missing):
    """Each odd cell comes after one that suggests that its column is plain."""
    monkeypatch.setattr(delimited, "_HEAD_ROWS", 2)

    def text(cells):
        rows = [["y", *map(str, range(len(cells)))], [first] * (len(cells) + 1), ["1", *cells]]
        return "".join(";".join(row) + "\n" for row in rows)

    (path := tmp_path / "odd.csv").write_text(text(ODD))
    with open_sheet(path) as sheet:
        blanks = Conventions(missing=missing).blanks
        taken = plain.load_plain(sheet, set(range(1, len(ODD) + 1)), set(), None, blanks).columns
    cells = [ODD[index - 1] for index in taken]
    assert {"+1", " 7 ", "NA", "-999"} <= set(cells)
    quick = read(text(cells), "number", missing=missing)
    monkeypatch.setattr(plain, "_NUMBER", re.compile("never"))
    assert quick == read(text(cells), "number", missing=missing)


def test_a_column_of_whole_numbers_follows_the_others_only_if_they_agree(read, monkeypatch):
    monkeypatch.setattr(delimited, "_HEAD_ROWS", 2)
    assert read("x;z;y\n1;0,5;1\n1,234;1;1\n")["x"] == [1, 1.234]
    with pytest.raises(ValueError, match="'x' can be read in two ways"):
        read("x;z;y\n1;0,5;1\n1,234;1;0.5\n")
