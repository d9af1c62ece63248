"""File lists, packages, and SystemVerilog on Verilator."""

import json
from pathlib import Path

import pytest

from macgrid import MacgridError, MacgridWarning
from macgrid.files.filelist import FileList
from support import ROOT, changed

full = pytest.mark.full
PROJECT = {
    "rtl/a_top.sv": """
        `include "widths.svh"
        module top import z_pkg::*; #(parameter kind_e KIND = UNSIGNED) (
            input logic clk, input logic [`BITS-1:0] a[LANES], input operands_t rest, output logic [31:0] d__0);
          logic [31:0] total;
          always_comb begin
            total = rest.c;
            foreach (a[i]) total += KIND == SIGNED ? 32'($signed(a[i])) * 32'($signed(rest.b[i])) : 0;
          end
          stage held (.clk, .in(total), .out(d__0));
        endmodule""",
    "rtl/z_pkg.sv": """
        package z_pkg;
          localparam LANES = `LANES;
          typedef enum {UNSIGNED, SIGNED} kind_e;
          typedef struct packed { logic [31:0] c; logic [LANES-1:0][7:0] b; } operands_t;
        endpackage""",
    "lib/stage.sv": "module stage(input clk, input [31:0] in, output logic [31:0] out);\n"
    "always_ff @(posedge clk) out <= #1 in; endmodule",
    "my headers/widths.svh": "`define BITS 8",
    "lists/top.f": '+incdir+"../my headers"\n+define+LANES=4\n-y ../lib\n../rtl/a_top.sv\n../rtl/z_pkg.sv',
}
FLAGS = "-F lists/top.f --module top -P KIND=1 --arithmetic int8x4 --latency 1 --count 300 --backend verilator"
FLAGS += " --b rest[31:0] --c rest[63:32] --d d__0"


def write(folder, files, encoding="utf-8"):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding, newline="\r\n")


def test_a_systemverilog_project_on_verilator(cli, tmp_path):
    write(tmp_path, PROJECT, "utf-8-sig")
    status, out, err = cli(f"verify dot {FLAGS}")
    assert status == 0, out + err


@full
def test_verilator_gives_the_diagnosis_of_icarus_and_a_waveform(verify, tmp_path):
    faulty = changed((ROOT / "examples/bf16_mac.v").read_text(), "half && (sticky || odd)", "half")
    flags = "--module bf16_mac --arithmetic bf16 --latency 3 --count 1200"
    ours, theirs = (verify(faulty, f"{flags} --backend {x} --waves {x}.vcd")[1] for x in ("icarus", "verilator"))
    assert "ties" in ours["findings"] and ours | {"backend": "verilator"} == theirs
    assert f"\n#{theirs['simplest_case']['time_ns'] - 100}000\n" in (tmp_path / "verilator.vcd").read_text()


@full
def test_verilator_starts_registers_at_random_and_takes_plain_verilog(verify):
    unit = """module mac(input clk, input [7:0] a, b, input [31:0] c, output reg [31:0] d);
      reg [31:0] bit;
      always @(posedge clk) begin bit <= bit; d <= bit + c + a * b; end
    endmodule"""
    status, report = verify(unit, "--module mac --arithmetic uint8 --latency 1 --count 0 --backend verilator")
    assert status == 1 and report["mismatches"] == report["dots"]


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, "--module tpo", "no module 'tpo'; they define top"),
        ({}, "-P KINDS=1", "no parameter 'KINDS'"),
        ({}, "--a b", "no port 'b'"),
        ({"rtl/z_pkg.sv": "package z_pkg; localparam = 1; endpackage"}, "", "z_pkg.sv:1:"),
        ({"lists/top.f": "+define+LANES=4 ../rtl/a_top.sv ../rtl/z_pkg.sv"}, "", "Give its folder with --include"),
        ({"lists/top.f": changed(PROJECT["lists/top.f"], "-y ../lib", "")}, "", "List the files of those modules"),
    ],
    ids=range(6),
)
def test_verilators_errors_name_the_users_files(cli, tmp_path, change, flags, message):
    write(tmp_path, PROJECT | change)
    status, _, err = cli(f"verify dot {FLAGS} {flags}")
    assert status == 2 and message in err and "macgrid_copy" not in err, err


def test_a_list_among_the_files_on_icarus(cli, tmp_path):
    top = "module mac(input [7:0] a, b, input [31:0] c, output [31:0] d); mul m(a, b, c, d); endmodule"
    mul = "module mul(input [7:0] a, b, input [31:0] c, output [31:0] d); assign d = c + a * b; endmodule"
    write(
        tmp_path,
        {
            "top.v": top,
            "lib/mul.v": mul,
            "old.v": "module unused; missing m(); endmodule",
            "all.f": "-y lib -v old.v\ntop.v",
        },
    )
    status, out, err = cli("verify dot all.f --module mac --arithmetic uint8 --latency 0 --count 0 --json")
    assert status == 0 and json.loads(out)["backend"] == "icarus", err


def test_what_a_list_may_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOT", str(tmp_path / "sub"))
    listed = """# One kind of comment
        /* another,
           over lines */ +incdir+sub+.  -incdir sub // and a third
        +define+A+B=2 -DC=8'hFF -define D="w.hex" +define+E=\\"w.hex\\"
        sub/my file.v
        -v ${ROOT}/x.v $(ROOT)/x.v \\
        sub\\x.v -F sub/inner.f -f sub/inner.f +libext+.v -sv"""
    write(tmp_path, {"all.f": listed, "sub/inner.f": "x.v", "sub/x.v": "", "x.v": "", "sub/my file.v": ""}, "utf-16")
    found = FileList()
    found.add(Path("all.f"))
    whole = tmp_path / "sub/x.v"
    assert found.files == [Path("sub/my file.v"), whole, Path("sub/x.v"), Path("sub/x.v"), Path("x.v")]
    assert found.library_files == [whole]
    assert found.includes == [Path("sub"), Path(), Path("sub")]
    assert found.defines == {"A": "1", "B": "2", "C": "8'hFF", "D": '"w.hex"', "E": '"w.hex"'}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gone.v", "names gone.v, which is neither"),
        ("$NOWHERE/x.v", "NOWHERE, which is not set"),
        ("-f all.f", "includes itself"),
        ("-y", "needs a value"),
        ('"open', "not closed"),
    ],
)
def test_a_bad_list(tmp_path, text, message):
    (tmp_path / "all.f").write_text(text)
    with pytest.raises(MacgridError, match=message):
        FileList().add(tmp_path / "all.f")


@pytest.mark.parametrize(
    ("text", "message"),
    [("--Mdir obj", "--Mdir obj, which is left out"), ("-Wall", "-Wall, which"), ("+incdir+gone", "names gone")],
)
def test_what_does_no_harm_is_left_out_with_a_warning(tmp_path, text, message):
    write(tmp_path, {"all.f": f"{text} x.v", "x.v": ""})
    with pytest.warns(MacgridWarning, match=message):
        (found := FileList()).add(tmp_path / "all.f")
    assert found.files == [tmp_path / "x.v"]
