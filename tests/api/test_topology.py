"""SCALE-Sim's topology files, as people save them."""

import warnings

import pytest

from macgrid import MacgridError, MacgridWarning
from macgrid.files.topology import read_topology
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.study.workload import Layer
from support import ROOT

GEMM = "Layer, M, N, K,\n"
CONV = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
FC = Layer("fc", 8, 1024, 224)
C1 = Layer("c1", 5 * 9, 16, 3 * 5 * 4)
C1_LINE = "c1, 11, 21, 3, 5, 4, 16, 2,"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "net.csv").write_bytes(text.encode(encoding))
        return read_topology(str(path))

    with warnings.catch_warnings():
        warnings.simplefilter("error", MacgridWarning)
        yield read


@pytest.mark.parametrize("name", ["mlp", "convnet"])
def test_the_examples_are_small(name):
    assert 0 < sum(layer.macs for layer in read_topology(str(ROOT / f"examples/{name}.csv"))) < 3e6


@pytest.mark.parametrize(
    ("text", "layer"),
    [
        (CONV + "c, 224, 224, 7, 7, 3, 64, 2,", Layer("c", 110 * 110, 64, 147)),
        (CONV + "c, 7, 7, 7, 7, 3, 64, 9,", Layer("c", 1, 64, 147)),
        (CONV + "c_DP, 10, 10, 3, 3, 32, 2, 1,", Layer("c_DP", 64, 2, 9, count=32)),
        (CONV + "c_dp, 10, 10, 3, 3, 32, 2, 1,", Layer("c_dp", 64, 2, 288)),
        (CONV.replace("Strides", "Stride height,Stride width") + C1_LINE + "1,", Layer("c1", 5 * 17, 16, 60)),
        (CONV.replace("Strides", "Strides, Batch Size") + C1_LINE + "3,", Layer("c1", 3 * 45, 16, 60)),
        ("Layer,M,N,K,Batch\nqk,4,5,6,12", Layer("qk", 4, 5, 6, count=12)),
        (GEMM + f"7,1,{MAX_DIMENSION},2", Layer("7", 1, MAX_DIMENSION, 2)),
    ],
)
def test_products(read, text, layer):
    assert read(text) == [layer]


@pytest.mark.parametrize(
    "text",
    [
        "fc,8,1024,224",
        "Layer;M;N;K\r\nfc;8;1.024;224,0\r\n",
        "Layer\t M\t N\t K\t \nfc\t8\t1,024\t224.0\t",
        "Layer, M, N, K,\nfc,\t8,\t1024,\t224,\t1:1,",
        "Layer;M;N;K\nfc;8,0;1024,0;224,0;block 3, left",
        "Layer\tM\tN\tK\nfc\t8.0\t1024.0\t224.0",
        "Layer M N K\nfc  8  1024  224",
        '"Layer","M","N","K"\n"fc", "8" ,"1,024","224.000"',
        "sep=;\nk;Layer Name;n;m\n224;fc;1 024;8",
        ",Layer,M,N,K\n0,fc,8,1024,224",
        ",M,N,K\nfc,8,1024,224",
        "# name,M,K,N\nfc,8,224,1024",
        f"# Layer,K,N,M\n\n{GEMM},,,,\n# old,1,2,3\nfc,8,1024,224,#note, 3\n\n",
        "Layer,M,N,K,Sparsity,\nfc,8,1024,224,4:4,",
    ],
)
def test_forms_of_a_gemm(read, text):
    assert read(text) == [FC]


@pytest.mark.parametrize("header", ["", CONV, CONV.replace("IFMAP Height", "IFMAP Width")])
@pytest.mark.parametrize("end", ["", "2", "1:1,", " NPU", "#dw"])
def test_forms_of_a_convolution(read, header, end):
    assert read(header + C1_LINE + end) == [C1]


def test_columns_go_by_name(read):
    assert read("stride,num_filters,in_channels,Kernel W,Kernel H,W,H (px),name\n2,16,4,5,3,21,11,c1") == [C1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(read, encoding):
    assert read(GEMM + "größe,1,2,3,\r\n", encoding) == [Layer("größe", 1, 2, 3)]


def test_joined_files_and_their_names(read):
    layers = read(f"{GEMM}fc,8,1024,224\nfc,8,1024,224\n,1,2,3\n{CONV}{C1_LINE}")
    assert layers == [FC, FC, Layer("layer3", 1, 2, 3), C1]


@pytest.mark.parametrize(
    ("text", "layer", "note"),
    [
        ("Layer,M,N,K,Sparsity\nfc,8,1024,224,2:4,", FC, r"sparsity is not modelled.*\(line 2\)"),
        (C1_LINE + "02:04:00", C1, "sparsity is not modelled"),
        (f"My net,by,me,today\nBatch,4\n{GEMM}Encoder,\nfc,8,1024,224", FC, r"no sizes \(line 1 and 2 more\)$"),
        (GEMM + "fc,8,1024,224\nTotal,8,1024,224", FC, "totals"),
        (CONV.replace(",\n", ",,,Eh\n") + C1_LINE + ",,5", C1, "ignored the column 'Eh'"),
        ("Schicht,Zeilen,Spalten,Tiefe\nfc,8,1024,224", FC, "took the columns for Layer, M, N, K"),
        ("Layer,H,W,R,S,C,K,Stride\n" + C1_LINE, C1, "took the columns for Layer, IFMAP Height"),
        (CONV + C1_LINE + "1,", Layer("c1", 5 * 17, 16, 60), "as Stride Width"),
        (CONV + "DP,3,3,3,3,8,8,1", Layer("DP", 1, 8, 9, count=8), "1 may be meant"),
    ],
)
def test_what_is_left_out_or_in_doubt_gets_a_warning(read, text, layer, note):
    with pytest.warns(MacgridWarning, match=f"net.csv: .*{note}"):
        assert read(text) == [layer]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", " holds no layers"),
        (GEMM, " holds no layers"),
        (GEMM + "fc,8,16", "line 2: K is missing"),
        *[
            (GEMM + f"fc,8,{bad},4", "line 2: N must be a whole number from 1 to 16,777,215")
            for bad in ("0", "-1", "2.5", "1.024", "B", "nan", "inf", "1e999", "9" * 5000, MAX_DIMENSION + 1)
        ],
        ("Layer;M;N;K\nfc;8;1.000;4", "line 2: N is '1.000', which could be 1 or 1000"),
        (GEMM + "fc,8,1,024,4", "line 2: K is '024', as if split"),
        (GEMM + "fc,8,1,280,4", "line 2: '4' in column 5 has no heading"),
        ("Layer,M,N,K,Sparsity\nfc,8,1,280,4,1:1", "line 2: Sparsity is '4'"),
        (GEMM + "a,1,2,3\nb,1,2,3\nfc;8;16;4", "line 4: M is missing"),
        (GEMM + '"fc,8,16,4', "line 2: cannot split"),
        ("Layer,M,N\nfc,8,16", "line 1: the header has no column for K"),
        ("Layer,N,M,depth\nfc,8,16,4", "line 1: the header has no column for K"),
        ("Layer,M,N,K,k\nfc,8,16,4,5", "line 1: the header has two columns for K"),
        (CONV.replace(" Channels,", "") + "c,9,9,3,3,8,1", "line 1: the header has no column for Channels"),
        (CONV + "c,9,2,3,3,4,8,1", "line 2: the 3×3 filter is larger than the 9×2 IFMAP"),
        (CONV + "c,4096,4096,1,1,4,8,1", "line 2: its product has M = 16,777,216"),
        (CONV + "c,64,64,64,64,4096,8,1", "line 2: its product has K = 16,777,216"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_malformed_file_names_the_line_and_the_cause(read, text, message):
    with pytest.raises(MacgridError, match=f"net.csv(, )?{message}"):
        read(text)


def test_a_missing_file():
    with pytest.raises(MacgridError, match="no such file"):
        read_topology("~nobody-at-all.csv")
