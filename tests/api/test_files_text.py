"""Text tables: the forms that are read, the notes on what is left out, and the refusals."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from macgrid.files import disk, read_array, read_text, rows
from macgrid.spec.errors import MacgridError, MacgridWarning

FLOATS = [[1.5, -2.0, 3000.25], [4.0, 0.125, -6.0]]
PLAIN = "1.5,-2,3000.25\n4,0.125,-6\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Read text or bytes as a file. Return the array and the one warning, or an empty string."""
    path = tmp_path_factory.mktemp("tables") / "a.csv"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            array = read_array(str(path), **options)
        assert [warning.category for warning in caught] in ([], [MacgridWarning])
        return array, "".join(str(warning.message) for warning in caught)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r\r\n"),
        PLAIN.replace("\n", ",\n") + ",,,\n\n",
        PLAIN.replace(",", ",\t"),
        *(PLAIN.replace(",", delimiter) for delimiter in (";", "\t", "|", " ", " , ", "   ", ",\u00a0")),
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        "1,5;-2;3\u00a0000,25\n4;0,125;-6\n".encode("cp1252"),
        "1,5;\u22122;3.000,25\n4;0,125;\u22126\n",
        "1,5\t-2\t3 000,25\n4\t0,125\t-6\n",
        "1,5 -2 3000,25\n4 0,125 -6\n",
        "1.5;-2;3'000.25\n4;.125;-6.\n",
        '1.5,-2,"3,000.25"\n4,0.125,-6\n',
        '"1,5" ,"-2","3000,25"\n"4","0,125","-6"\n',
        "1,5E+00;-2;3,00025e3\n+4;125e-3;-6\n",
        "sep=:\n" + PLAIN.replace(",", ":"),
        '# say "hi, 1\n% note\n1.5,-2,3000.25\n#7,8,9\n4,0.125,-6\n',
        f"```csv\n{PLAIN}```\n",
    ],
)
def test_forms_read_without_a_word(read, content):
    array, note = read(content)
    assert (array.tolist(), array.dtype, note) == (FLOATS, np.float64, "")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a,b,c\n" + PLAIN, "the header on line 1 ('a,b,c')"),
        ("Weights; final,,\n,,\na,b,c\n" + PLAIN, "the title on line 1 ('Weights; final,,'), the header on line 3"),
        ("Layer,3\nSaved by,me\n\n" + PLAIN, "the title on line 1 ('Layer,3')"),
        ("a,b,c\n,kg,kg\n" + PLAIN, "the header on line 2"),
        ('"long\nname",b,c\n' + PLAIN, "the header on line 1"),
        (",0,1,2\n0,1.5,-2,3000.25\n1,4,0.125,-6\n", "the header on line 1 (',0,1,2'), the labels in column 1"),
        ("step,0,1,2\n0,1.5,-2,3000.25\n1,4,0.125,-6\n", "the labels in column 1"),
        (",a,b,c\n17,1.5,-2,3000.25\n4,4,0.125,-6\n", "the labels in column 1 ('17' and below)"),
        (",2020,2021,2022\nx,1.5,-2,3000.25\ny,4,0.125,-6\n", "the header on line 1"),
        ("#,a,b,c\n1,1.5,-2,3000.25\n2,4,0.125,-6\n", "the labels in column 1"),
        ('"","V1","V2","V3"\n"1",1.5,-2,3000.25\n"2",4,0.125,-6\n', "the labels in column 1"),
        ('"";"V1";"V2";"V3"\n"1";1,5;-2;3000,25\n"2";4;0,125;-6\n', "the labels in column 1"),
        ('"a" "b" "c"\n"1" 1.5 -2 3000.25\n"2" 4 0.125 -6\n', "the labels in column 1"),
        ("V1 V2 V3\n1 1.5 -2 3000.25\n2 4 0.125 -6\n", "the labels in column 1"),
        ("2024-01-01,1.5,-2,3000.25\n2024-01-02,4,0.125,-6\n", "the labels in column 1"),
        ("a,b,c,note\n1.5,-2,3000.25,good\n4,0.125,-6,bad\n", "the labels in column 4"),
        (",1.5,,-2,3000.25\n,,,,\n,4,,0.125,-6\n", "the empty line 2, the empty column 1, the empty column 3"),
    ],
)
def test_what_is_skipped_is_said_once(read, content, said):
    array, note = read(content)
    assert array.tolist() == FLOATS
    assert said in note


@pytest.mark.parametrize(
    ("content", "options", "want", "said"),
    [
        ("7", {}, [[7]], ""),
        ("1,-2,3", {}, [[1, -2, 3]], ""),
        ("1.125\n2.250\n", {}, [[1.125], [2.25]], ""),
        ("1 200\n2 300\n", {}, [[1, 200], [2, 300]], ""),
        ("9007199254740993,-9223372036854775808", {}, [[2**53 + 1, -(2**63)]], ""),
        ("1;9223372036854775808", {}, [[1.0, 2.0**63]], "past int64"),
        ("1.0;2", {}, [[1.0, 2.0]], ""),
        ("1e3;2", {}, [[1000.0, 2.0]], ""),
        ("1;-0", {}, [[1.0, -0.0]], ""),
        ("inf,-Infinity,NaN", {}, [[np.inf, -np.inf, np.nan]], ""),
        ("1.234.567;2", {}, [[1234567, 2]], ""),
        ("1.234;2", {"decimal": "point"}, [[1.234, 2.0]], ""),
        ("1.234;2", {"decimal": "comma"}, [[1234, 2]], ""),
        ("1,5\n2,25\n", {}, [[1, 5], [2, 25]], "'1,5' on line 1 is read as two columns"),
        ("1,5\n2,25\n", {"decimal": "point"}, [[1, 5], [2, 25]], ""),
        ("1,5\n2,25\n3\n", {"decimal": "comma"}, [[1.5], [2.25], [3.0]], ""),
        ('"1,5",2\n3,4\n', {"decimal": "comma"}, [[1.5, 2.0], [3.0, 4.0]], ""),
        ("0,1,2\n3,4,5\n", {}, [[0, 1, 2], [3, 4, 5]], "line 1 ('0,1,2') is read as data"),
        ("0,1,2\n3,4,5\n", {"header": False}, [[0, 1, 2], [3, 4, 5]], ""),
        ("Title\n0,1,2\n3,4,5\n", {"header": True}, [[3, 4, 5]], "the header on line 2"),
        ("a,b,c\n3,4,5\n6,7,8\n", {"header": True}, [[3, 4, 5], [6, 7, 8]], "the header on line 1"),
        ("col a col b\n3 4\n6 7\n", {"header": True}, [[3, 4], [6, 7]], "line 1"),
        (",0,1\n9,4,5\n2,7,8\n", {"header": True}, [[4, 5], [7, 8]], "the labels in column 1"),
        ("n,x\n1,5\n2,6\n3,7\n", {}, [[1, 5], [2, 6], [3, 7]], "column 1 counts the rows and is read as data"),
        ("My weights\n1 2 3\n2 5 6\n", {}, [[1, 2, 3], [2, 5, 6]], "the title on line 1"),
    ],
)
def test_values_and_dtype(read, content, options, want, said):
    array, note = read(content, **options)
    want = np.array(want)
    assert (array.dtype, array.shape, array.tobytes()) == (want.dtype, want.shape, want.tobytes())
    assert said in note if said else not note


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows of numbers"),
        ("a,b\n", {}, "no rows of numbers"),
        ("1,2,3\n", {"header": True}, "nothing below its header"),
        ("a,b,c\n1,2,3\n", {"header": False}, "'a' on line 1, column 1 is not a number"),
        ("1,2,3\n4,5\n6,7,8\n", {}, "line 2: '4,5' has 2 values where line 1 has 3"),
        ("1,5\n2,5\n3\n", {}, "line 3.*--decimal comma"),
        ("1,05\n2,50\n", {}, "line 1: '1,05' could be one number or two"),
        ("1,2,3\n4,,6\n", {}, "empty cell on line 2, column 2"),
        (",1,2\n4,5,6\n", {}, "empty cell on line 1, column 1.*--header"),
        ('""\n1.5\n2.5\n', {}, "empty cell on line 1"),
        ("a,b,c\n1,2,\n4,5,\n", {}, "names columns with no values"),
        ("NA\n1\n", {}, "'NA' on line 1, column 1 stands for a missing value"),
        ("1,2,3\n#DIV/0!,5,6\n", {}, "'#DIV/0!' on line 2"),
        ("1,2,3\n####,5,6\n", {}, "'####' on line 2"),
        ("1.5kg\n2\n", {}, "'1.5kg' on line 1"),
        ("x,2,3\n", {}, "'x' on line 1"),
        ("x,2,3\n4,5,6\n", {}, "'x' on line 1.*--header"),
        ("1,2,3\nTotal,2,3\n", {}, "'Total' on line 2"),
        ("1;1_000\n", {}, "'1_000' on line 1, column 2 is not a number"),
        ("1;12,34,56\n", {}, "'12,34,56'"),
        ("1;1e999\n", {}, "'1e999'.*too large"),
        ("1.234;5\n", {}, "'1.234' on line 1, column 1 could hold.*--decimal point or --decimal comma"),
        ('5,"1,234"\n', {}, "'1,234' on line 1, column 2 could hold"),
        ("1.5;2\n3;4,5\n", {}, "'1.5' on line 1, column 1 and '4,5' on line 2, column 2 use different"),
        ("1,5;2\n", {"decimal": "point"}, "'1,5'.*not a number with a decimal point"),
        ("1\n", {"decimal": "dot"}, "unknown decimal mark 'dot'"),
        ("0,1,2\n0.5,1.0,2.5\n", {}, "line 1.*--header or --no-header"),
        ('1,2,3\n4,"5,6\n7,8,9\n', {}, "line 2.*quotes"),
        ('1,2,3\n4,"5\n5",6\n', {}, "line 2, column 2 is not a number"),
        (bytes(range(256)), {}, "is not text"),
        (PLAIN.encode("utf-16")[:-1], {}, "is not text, or is damaged"),
    ],
)
def test_refusals_name_the_place_and_the_mend(read, content, options, message):
    with pytest.raises(MacgridError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("module", "limit"), [(disk, "MAX_TEXT_BYTES"), (rows, "MAX_LINES"), (rows, "MAX_CELLS")], ids=str
)
def test_limits(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 4)
    assert read("1;2\n")[0].tolist() == [[1, 2]]
    with pytest.raises(MacgridError, match=r"past the limit.*\.npy"):
        read("1;2\n" * 5)


def test_a_large_table_is_exact(tmp_path):
    want = np.random.default_rng(1).standard_normal((1000, 1000))
    np.savetxt(tmp_path / "a.txt", want, header="weights")
    assert np.array_equal(read_array(str(tmp_path / "a.txt")), want)


PIECES = [*'012,,;\t \n\n".-#e', "123", "a", "nan", "V1", "sep=", "\u00a0", "\u0131nf", '""']


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(PIECES), max_size=20).map("".join),
    st.sampled_from([None, "point", "comma"]),
    st.sampled_from([None, True, False]),
)
def test_any_text_gives_a_matrix_or_a_message(read, content, decimal, header):
    try:
        array, _ = read(content, decimal=decimal, header=header)
    except MacgridError:
        return
    assert array.ndim == 2 and array.size


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_read_text(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes("# Größe €\r\nrows = 4\r\n".encode(encoding))
    assert read_text(tmp_path / "a.toml") == "# Größe €\nrows = 4\n"


UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize(
    "text", ["", "5", "7\n", "1,2", "\x1b[32ma\x1b[0m", "\u22121", "1;\u22122\n", "1,2 ✓\n", "# coding: cp1252\n# é\n"]
)
@pytest.mark.parametrize("encoding", UNICODE)
def test_short_text_in_unicode(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv") == text


@pytest.mark.parametrize(
    "text", ["1\u00a0000", "1\u2019000;2\n", "\u20131;2\n", "Layer,M,N,K\nZoë,2,2,2\n", "µ;°C;±\n", "rows = 4 # café"]
)
@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_short_text_with_few_letters(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv") == text


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("lines", [1, 100_000])
def test_the_last_line_may_be_the_only_one_beyond_ascii(tmp_path, encoding, lines):
    text = "1;2\n" * lines + "3\u00a0000;4\n"
    (tmp_path / "a.csv").write_bytes(f"{text}\x1a".encode(encoding))
    assert read_text(tmp_path / "a.csv") == text


def test_read_text_refuses_a_folder(tmp_path):
    with pytest.raises(MacgridError, match="is a folder"):
        read_text(tmp_path)
