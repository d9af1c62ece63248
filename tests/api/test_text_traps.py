"""Text that is easily taken for what it is not: whole numbers in floats' spelling, totals, and other formats."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

from macgrid.files import read_array
from macgrid.files.topology import read_topology
from macgrid.spec.errors import MacgridError, MacgridWarning

WHOLE = np.array([[1, -2, 3], [4, 0, -6], [7, 8, 15]])


@pytest.fixture
def multiply(cli):
    """Multiply a.csv by b.csv, which starts as the identity. Return D, whether it was quantised, and any warnings."""
    Path("b.csv").write_text("1,0,0\n0,1,0\n0,0,1\n")

    def multiply(flags=""):
        status, out, err = cli(f"matmul a.csv b.csv --array 3x2 --out d.npy --json {flags}")
        assert status == 0, err
        return np.load("d.npy"), json.loads(out)["quantized"], err

    return multiply


@pytest.mark.parametrize("spelling", ["%.18e", "%.1f", "%+g", "%d"])
def test_whole_numbers_are_integers_however_spelled(multiply, spelling):
    np.savetxt("a.csv", np.where(WHOLE == 0, -0.0, WHOLE), spelling, ",")
    np.savetxt("b.csv", np.eye(3), spelling, ",")
    np.savetxt("c.csv", [[1000, 0, -1]], spelling, ",")
    d, quantized, err = multiply("--c c.csv")
    assert (d.tolist(), d.dtype, quantized, err) == ((WHOLE + np.array([1000, 0, -1])).tolist(), np.int32, False, "")


def test_whole_numbers_stay_exact_beside_an_operand_that_is_quantised(multiply):
    np.savetxt("a.csv", WHOLE, delimiter=",")
    np.savetxt("b.csv", np.eye(3) / 2, delimiter=",")
    d, quantized, _ = multiply()
    assert quantized
    np.testing.assert_allclose(d, WHOLE / 2, rtol=1e-6)


def test_whole_numbers_take_no_block_scales(multiply):
    np.savetxt("a.csv", WHOLE, delimiter=",")
    d, quantized, _ = multiply("--arithmetic b200-mxe4m3-fp32 --array 1x1")
    assert (d.tolist(), quantized) == (WHOLE.tolist(), False)


@pytest.mark.parametrize(
    ("factor", "spelling", "flags"),
    [(1, "%e", "--quantize tensor"), (100, "%e", ""), (100, "%d", "--quantize channel")],
)
def test_whole_numbers_are_quantised_on_request_or_out_of_range(multiply, factor, spelling, flags):
    np.savetxt("a.csv", WHOLE * factor, spelling, ",")
    d, quantized, _ = multiply(flags)
    assert quantized
    np.testing.assert_allclose(d, WHOLE * factor, atol=0.1 * factor)


def test_fractions_in_c_need_a_scale_and_say_so(multiply):
    np.savetxt("a.csv", WHOLE, delimiter=",")
    Path("c.csv").write_text("0.5,0.5,0.5\n")
    d, quantized, err = multiply("--c c.csv")
    assert quantized and "C has fractions" in err
    np.testing.assert_allclose(d, WHOLE + 0.5, atol=0.15)


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.txt", **options):
        (tmp_path / name).write_text(text, "utf-8-sig")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            values = read_array(str(tmp_path / name), **options)
        return values.tolist(), "".join(str(each.message) for each in caught)

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%%MatrixMarket matrix coordinate integer general\n3 3 2\n1 1 5\n2 2 6\n", "Matrix Market"),
        ("%%MatrixMarket matrix array real general\n2 1\n1.5\n2.5\n", "Matrix Market"),
        ("# name: A\n# type: sparse matrix\n# nnz: 2\n1 1 5\n2 2 6\n", "Octave"),
        ("row,col,value\n0,0,5\n1,1,6\n", "coordinates"),
        (",row,col,data\n0,0,0,5\n1,1,1,6\n", "coordinates"),
        ('"","i","j","x"\n"1",1,1,5\n"2",2,2,6\n', "coordinates"),
        ("# row col value\n0 0 5\n1 1 6\n", "coordinates"),
        ("row_index,col_index,values\n0,0,5\n1,1,6\n", "coordinates"),
        ("rows,cols,weight\n0,0,5\n1,1,6\n", "coordinates"),
        ("P1\n2 2\n0 1\n1 0\n", "Netpbm"),
        ("@0\n10\n20\n", "hex dump"),
        ("@00 10 20\n@02 30 40\n", "hex dump"),
        ("// 0x00000000\n10\n20\n", "hex dump"),
        ("memory_initialization_radix=16;\nmemory_initialization_vector=\n10,\n20,\n", "memory image"),
        ("v2.0 raw\n10 20\n", "memory image"),
        ("00000000: 1011 1213\n00000004: 1415 1617\n", "hex dump"),
        ("ff fe\n10 20\n", "line 1: 'ff'.*hex dump"),
        ("a0 10\nb1 20\n", "line 1: 'a0'.*hex dump"),
        ("0x10,0x20\n", "hex or binary word"),
        ("11 10 03\n14 15 20\n", "'03' on line 1, column 3 is padded with zeros.*hex"),
        ("10,01,03\n", "padded with zeros"),
        ("0101\n1100\n", "padded with zeros"),
        ("0000000 10 20\n0000002 30 40\n", "padded with zeros"),
        ("name,x,y\na,1,-2\nb,4,50\nTotal,5,48\n", "line 4 is named 'Total'"),
        ("a,1,2\nSubtotal:,1,2\nb,3,4\n", "line 2 is named 'Subtotal:'"),
        (",x,y\n0,1,2\n1,3,4\nmean,2,3\n", "line 4 is named 'mean'"),
        ("a;1;2\nb;3;4\nSumme;4;6\n", "named 'Summe'"),
        ("a,1,2\nb,3,4\nSum of all layers,4,6\n", "named 'Sum of all layers'"),
        ("a,1,2\nb,3,4\nAverage,2,3\nMax,3,4\n", "named 'Average'"),
        ("a,1,2\nb,3,4\nAll,4,6\n", "named 'All'"),
        ("a,1,2\nb,4,5\nc,9,1\nMean,4.7,2.7\nStd,4.0,2.1\n", "line 4 is named 'Mean'"),
        ("a,1,2\nEast Total,1,2\nb,9,1\nc,1,1\nWest Total,10,2\n", "line 2 is named 'East Total'"),
        ("id2,x,y,Total sales\n70,1,2,3\n90,4,5,9\n", "column 4 is named 'Total sales'"),
        ("x,y,Row total\n1,2,3\n4,5,9\n", "column 3 is named 'Row total'"),
        ("x,y,avg\n1,2,1.5\n4,5,4.5\n", "column 3 is named 'avg'"),
        ("# x y sum\n1 2 3\n4 5 9\n", "column 3 is named 'sum'"),
    ],
)
def test_what_is_no_plain_matrix_is_refused_by_name(read, text, message):
    with pytest.raises(MacgridError, match=message):
        read(text)


@pytest.mark.parametrize("name", ["a.hex", "a.MEM", "a.coe", "a.mif", "a.mtx"])
def test_a_suffix_is_enough(read, name):
    with pytest.raises(MacgridError, match=r"named as a (hex dump|Matrix Market)"):
        read("10 20\n30 40\n", name)


@pytest.mark.parametrize(
    ("text", "options", "want"),
    [
        ("01 10\n04 20\n", {"decimal": "point"}, [[1, 10], [4, 20]]),
        ("001 -10\n004 020\n", {}, [[1, -10], [4, 20]]),
        ("01.5 10.0\n", {}, [[1.5, 10]]),
        ("0 10\n20 0\n", {}, [[0, 10], [20, 0]]),
        ("aa bb\n10 20\n", {"header": True}, [[10, 20]]),
        ("mean radius,total_bill,count\n5,2,9\n4,1,8\n", {}, [[5, 2, 9], [4, 1, 8]]),
        ("mean,std\n1,2\n4,3\n", {}, [[1, 2], [4, 3]]),
        ("x,total bill\n0,0\n", {}, [[0, 0]]),
        ("summer,1,2\nwinter,5,3\nmax,0,1\n", {}, [[1, 2], [5, 3], [0, 1]]),
        ("# name: A\n# type: matrix\n 1 2\n 3 4\n", {}, [[1, 2], [3, 4]]),
    ],
)
def test_what_only_resembles_those_is_read(read, text, options, want):
    assert read(text, **options)[0] == want


def test_a_sum_under_an_unknown_name_is_data_in_doubt(read):
    values, note = read("a,1,2\nb,3,4\nyhteensä,4,6\n")
    assert values == [[1, 2], [3, 4], [4, 6]]
    assert "line 3 is the sum of those before it" in note


def test_a_topologys_summary_is_no_layer(tmp_path):
    path = tmp_path / "net.csv"
    path.write_text("Layer,M,N,K\nfc1,1,2,3\nfc2,3,2,1\nGrand Total:,4,4,4\n")
    with pytest.warns(MacgridWarning, match="row of totals"):
        assert len(read_topology(str(path))) == 2
    path.write_text("Layer,M,N,K\nfc1,1,2,3\nfc2,3,2,1\nAverage,2,2,2\n")
    with pytest.raises(MacgridError, match="line 4: 'Average' seems to sum up"):
        read_topology(str(path))
    path.write_text("%%MatrixMarket matrix coordinate complex general\n1 1 2 3\n")
    with pytest.raises(MacgridError, match="Matrix Market"):
        read_topology(str(path))


@pytest.mark.parametrize("name", ["Total MACs", "Sum of all layers", "All"])
def test_a_topologys_row_that_says_it_adds_up_and_does_is_no_layer(tmp_path, name):
    path = tmp_path / "net.csv"
    path.write_text(f"Layer,M,N,K\nfc1,1,2,3\nfc2,3,2,1\n{name},4,4,4\n")
    with pytest.raises(MacgridError, match=f"line 4: '{name}' seems to sum up"):
        read_topology(str(path))
    path.write_text(f"Layer,M,N,K\nfc1,1,2,3\nfc2,3,2,1\n{name},4,4,5\n")
    assert len(read_topology(str(path))) == 3
