"""Tables as people save them give the clean table's numbers, or a message with the cause."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mklfeat as mf
from mklfeat._cli import table
from mklfeat._cli.preprocessing import prepare

NAMES = ["dose", "Größe", "região", "y"]
ROWS = [
    [1.5, 1250.5, "São Paulo", 0.25],
    [-2.25, 2210.75, "Zürich", 1.5],
    [0.5, 980.25, "São Paulo", -0.75],
    [3.75, 3120.5, "Zürich", 2.0],
    [1.25, 1500.5, "Zürich", 0.5],
    [0.75, 1875.25, "São Paulo", 1.25],
]
LINES = [",".join(map(str, row)) for row in [NAMES, *ROWS]]
CLEAN = "\n".join(LINES) + "\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def prepared(text, target="y", *, encoding=None, delimiter=None, header=None, **options):
    data = text if isinstance(text, bytes) else text.encode()
    sheet = table.read(data, encoding=encoding, delimiter=delimiter, header=header)
    return prepare(sheet, target, **{"standardize": False} | options)


def with_column(name, values):
    return "\n".join(f"{cell},{line}" for cell, line in zip([name, *values], LINES, strict=True))


def assert_clean(data):
    assert list(data.inputs.table.columns) == NAMES[:3]
    assert data.inputs.table.to_numpy().tolist() == [row[:3] for row in ROWS]
    assert data.y.tolist() == [row[3] for row in ROWS]


SAME = {
    "clean": CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   ").replace("São Paulo", '"São Paulo"'),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1250,5", "1.250,5"),
    "thousands spaces": GERMAN.replace("1250,5", "1\N{NO-BREAK SPACE}250,5"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "exponent": CLEAN.replace("1250.5", "1.2505E+03"),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "separate accent": CLEAN.replace("ü", "u\N{COMBINING DIAERESIS}", 1),
    "target in capitals": CLEAN.replace(",y", ", Y "),
    **{
        name: GERMAN.encode(name)
        for name in ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
    },
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_saved_form_gives_the_clean_numbers(text):
    assert_clean(prepared(text))


NAMED = {
    "title": ("Trial, spring\n\n" + CLEAN, "skipped line 1"),
    "padded title": ("Trial;;;\nExported;2024;;\n;;;\n" + GERMAN, "skipped lines 1, 2"),
    "Excel's hint": ("sep=;\n" + GERMAN, "skipped line 1"),
    "unnamed index": (with_column("", range(6)), "row labels"),
    "index saved twice": (with_column("Unnamed: 0", range(6)), "row labels"),
    "both indices": (
        "\n".join(f"{at or ''},{at or 'Unnamed: 0'},{line}" for at, line in enumerate(LINES)),
        "column 2, as row labels",
    ),
    "R's row names": (with_column("", [f'"{k}"' for k in "312654"])[1:], "row labels"),
    "R's bare row names": (with_column("", "ABCDEF")[1:].replace(",", "\t"), "row labels"),
    "text identifier": (with_column("patient", "ABCDEF"), "dropped 'patient'"),
    "numeric identifier": (with_column("patient_id", range(101, 107)), "dropped 'patient_id'"),
    "empty column": (with_column("notes", [""] * 6), "dropped 'notes'"),
    "constant column": (with_column("year", [2024] * 6), "dropped 'year'"),
}


@pytest.mark.parametrize(("text", "step"), NAMED.values(), ids=NAMED)
def test_what_is_left_out_is_named(text, step):
    data = prepared(text)
    assert_clean(data)
    assert step in " ".join(data.steps)


REFUSED = {
    "stray word": (CLEAN.replace("3.75", "high"), "Line 5, column 'dose': 'high'"),
    "lines count as in the file": (
        "Title\n\n" + CLEAN.replace("São Paulo", '"São\nPaulo"', 1).replace("3.75", "high"),
        "Line 8, column 'dose'",
    ),
    "empty cell": (CLEAN.replace("3.75", ""), "Line 5, column 'dose': '' is a missing"),
    "NA": (CLEAN.replace("Zürich", "NA", 1), "Line 3, column 'região': 'NA' is a missing"),
    "overflow": (CLEAN.replace("3.75", "1e999"), "Line 5, column 'dose': '1e999'"),
    "superscript": (CLEAN.replace("3.75", "10²"), "Line 5, column 'dose'"),
    "mixed marks": (GERMAN.replace("3,75", "3.75"), "Line 5, column 'dose'.*decimal comma"),
    "percentages": (with_column("x", [f"{k}%" for k in range(6)]), "Line 2, column 'x': '0%'"),
    "1.234": ("x;y\n1.234;1\n2.345;2\n", "Line 2, column 'x'.*1.234 or 1234.*--decimal"),
    "1,234": ('x,y\n7,1\n"1,234",2\n', "Line 3, column 'x'.*1234 or 1.234.*--decimal"),
    "duplicate name": (CLEAN.replace("Größe", "dose"), "Line 1.*column 1 and column 2 'dose'"),
    "unnamed values": (CLEAN.replace("dose", ""), "Column 1 has values, but no name"),
    "long row": (CLEAN.replace("3.75", "3,75"), "Line 5 has 5 cells.*has 4"),
    "every row long": ("dose,y\n1,2,5\n2,4,1\n3,5,9\n", "Line 2 has 3 cells.*has 2"),
    "total above a note": (CLEAN + "1,2,Total,3\nSource,,,\n", "Line 8, column 'região'.*totals"),
    "subtotals": (CLEAN.replace("São Paulo", "Subtotal"), "Line 2.*totals.*--categorical"),
    "bare total above a row": (
        CLEAN.replace("0.75,1875", "5.5,10937.75,Zürich,4.75\n0.75,1875"),
        "Line 7, column 'dose'.*totals",
    ),
    "short row": (CLEAN.replace("3.75,", ""), "Line 5 has 3 cells.*has 4"),
    "footnote": (CLEAN + "Source: trial\n", "Line 8 has 1 cell,"),
    "open quote": (CLEAN.replace("3.75", '"3.75'), "Line 5 .*quotation"),
    "named total": (CLEAN + "1,2,Total,3\n", "Line 8, column 'região'.*totals"),
    "bare total": (CLEAN + "5.5,10937.75,Zürich,4.75\n", "Line 8, column 'dose'.*totals"),
    "units": (CLEAN.replace("y\n", "y\n-,cm,,kg\n"), "Line 2, column 'Größe'.*units"),
    "two spellings": (CLEAN.replace("Zürich", "ZÜRICH", 1), "Line 3, column 'região'.*nearly"),
    "free text": (
        "note,y\n" + "".join(f"{word},1\n" for word in "aabcdefgh"),
        "'note' has 8 different texts",
    ),
    "no header": ("\n".join(LINES[1:]), "Line 1 looks like data.*--header none"),
    "no rows": (LINES[0], "no rows"),
    "one row": ("x,y\n1,2\n", "At least 2"),
    "one column": ("y\n1\n2\n", "No input"),
    "empty": ("", "empty"),
    "xlsx": (b"PK\x03\x04\x14\x00", "spreadsheet.*CSV"),
    "binary": (bytes(range(256)) * 4, "not text"),
    "no such target": (CLEAN.replace(",y", ",z"), "--target names 'y'.*'dose', 'Größe'"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_a_doubt_is_refused_with_its_place(text, message):
    with pytest.raises(mf.InputError, match=message):
        prepared(text)


@pytest.mark.parametrize(("mark", "expected"), [(".", [1.234, 2.345]), (",", [1234, 2345])])
def test_decimal_settles_an_ambiguous_file(mark, expected):
    assert prepared("x;y\n1.234;1\n2.345;2\n", decimal=mark).inputs.X["x"].tolist() == expected


def test_in_a_comma_separated_file_a_point_is_decimal():
    assert prepared("x,y\n1.234,1\n2.345,2\n").inputs.X["x"].tolist() == [1.234, 2.345]


def test_the_format_can_be_given():
    assert_clean(prepared(CLEAN.encode("mac_roman"), encoding="mac_roman"))
    assert_clean(prepared(CLEAN.encode("utf-8-sig"), encoding="utf-8"))
    assert_clean(prepared(CLEAN.replace(",", ":"), delimiter=":"))
    assert_clean(prepared('a,"b,c,d\n' + CLEAN, header=2))
    bare = prepared("\n".join(LINES[1:]), "x4", header=0)
    assert bare.inputs.table.to_numpy().tolist() == [row[:3] for row in ROWS]
    for encoding in ["ascii", "no-such-codec"]:
        with pytest.raises(mf.InputError, match=f"--encoding {encoding}"):
            prepared(CLEAN, encoding=encoding)


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(table, "MOST_BYTES", len(CLEAN) - 1)
    with pytest.raises(mf.InputError, match="limit"):
        prepared(CLEAN)


def test_rows_and_columns_can_be_chosen():
    data = prepared(CLEAN.replace("3.75", "?"), skip_missing=True)
    assert data.y.tolist() == [0.25, 1.5, -0.75, 0.5, 1.25]
    assert "skipped line 5" in " ".join(data.steps)
    assert_clean(prepared(with_column("x", ["1", "?", "b", "", "3", "3"]), drop=["X"]))
    assert list(prepared(CLEAN, only=["região,DOSE"]).inputs.blocks) == ["região", "dose"]
    sampled = prepared(CLEAN, sample=4, only=["dose"])
    pairs = set(zip(sampled.inputs.X["dose"], sampled.y, strict=True))
    assert len(pairs) == 4
    assert pairs < {(row[0], row[3]) for row in ROWS}


def test_declared_categories_are_taken_as_spelled():
    data = prepared(with_column("g", ["AA", "Aa", "NA", "1", "AA", "1"]), categorical=["g"])
    indicators = data.inputs.X.iloc[:, data.inputs.blocks["g"]]
    assert indicators.sum().to_dict() == {"g=1": 2, "g=AA": 2, "g=Aa": 1, "g=NA": 1}


def test_a_declared_category_may_be_called_total():
    data = prepared(CLEAN.replace("Zürich", "Total"), categorical=["região"])
    assert data.inputs.X["região=Total"].sum() == 3


def test_inputs_are_standardised_in_any_unit():
    X = prepared("x,y\n1e200,1\n2e200,5\n3e200,2\n", standardize=True).inputs.X
    np.testing.assert_allclose(X["x"], [-1, 0, 1], atol=1e-12)


def test_labels_become_signs():
    in_zurich = [1.0 if row[2] == "Zürich" else -1.0 for row in ROWS]
    data = prepared(CLEAN, "região")
    assert (data.y.tolist(), data.loss) == (in_zurich, mf.losses.Hinge())
    assert (-prepared(CLEAN, "região", positive="são paulo").y).tolist() == in_zurich

    binary = "x,y\n1,10\n2,9\n3,10.0\n"
    assert prepared(binary).y.tolist() == [10, 9, 10]
    assert prepared(binary, loss=mf.losses.Logistic()).y.tolist() == [1, -1, 1]

    three = "x,y\n1,a\n2,b\n3,c\n4,a\n5,c\n"
    assert prepared(three, positive="c").y.tolist() == [-1, -1, 1, -1, 1]
    with pytest.raises(mf.InputError, match=r"line 3.*--positive"):
        prepared(three)
    with pytest.raises(mf.InputError, match="--positive is 'd'"):
        prepared(three, positive="d")


def test_a_target_outside_the_loss_is_placed():
    with pytest.raises(mf.InputError, match=r"Line 4, column 'y': '-0.75'.*Poisson"):
        prepared(CLEAN, loss=mf.losses.Poisson())


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=6),
    st.sampled_from([",.", ";,", ";.", "\t,", "\t."]),
)
def test_any_float_is_read_exactly(values, marks):
    delimiter, mark = marks
    rows = [f"{at}.5{delimiter}{value!r}" for at, value in enumerate(values)]
    text = "\n".join([f"x{delimiter}y", *rows]).replace(".", mark)
    assert prepared(text).y.tolist() == values
