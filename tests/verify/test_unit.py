"""`macgrid verify dot`, on units as users write them."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support import ROOT, changed

full = pytest.mark.full
MAC = (ROOT / "examples/bf16_mac.v").read_text()
BF16 = "--module bf16_mac --arithmetic bf16 --latency 3"
INT8 = "--module mac --arithmetic int8 --latency 1 --count 300"
SUM = "$signed(c) + $signed(a) * $signed(b)"
STREAM = f"""
module mac(input ck, input rstn, input en, input vi, input [7:0] a, b, input [31:0] c, output reg [31:0] q, output vo);
  reg [31:0] sum;
  reg [1:0] valid;
  assign vo = valid[1];
  always @(posedge ck or negedge rstn) if (!rstn) valid <= 0; else valid <= {{valid[0], vi}};
  always @(posedge ck) if (!rstn) q <= 0; else if (en) begin
    if (vi) sum <= #1 {SUM};
    q <= valid[0] ? sum : 32'bx;
  end
endmodule
"""
STREAM_FLAGS = f"{INT8} --latency 2 --clk ck --d q --reset-n rstn --valid-in vi --valid-out vo --tie en=1'b1"


def mac(body=f"always @(posedge clk) d <= {SUM};", more=""):
    return f"module mac(input clk, input [7:0] a, b, input [31:0] c, output reg [31:0] d{more});\n{body}\nendmodule\n"


def test_the_example_mac_passes(verify):
    status, report = verify(MAC, f"{BF16} --count 1000")
    assert (status, report["matches_golden"], report["findings"]) == (0, True, {})


@full
def test_the_example_mac_passes_a_long_run(verify):
    assert verify(MAC, f"{BF16} --count 200000 --seed 7")[0] == 0


def fault(name, old, new, *findings, marks=()):
    return pytest.param(old, new, set(findings), id=name, marks=marks)


FAULTS = [
    fault("ties go away from zero", "half && (sticky || odd)", "half", "ties", "one unit", "arithmetic"),
    fault("subnormal a is flushed", "{a_normal, a[6:0]}", "a_normal ? {1'b1, a[6:0]} : 8'd0", "subnormals"),
    fault("alignment has no sticky bit", "(x >> by << by) != x", "1'b0", "near ties", "one unit"),
    fault("-0 + +0 is -0", "p_sign_1 && c_sign_1", "p_sign_1 || c_sign_1", "sign of zero"),
    fault("overflow starts late", "exponent > 254", "exponent > 255", "overflow"),
    fault("no sticky bit at one shift", "<< by) != x", "<< by) != x && by != 26", marks=full),
    fault(
        "subnormal results are flushed",
        "INF : magnitude",
        "INF : subnormal ? 31'd0 : magnitude",
        "subnormals",
        marks=full,
    ),
    fault("another NaN", "32'h7FC00000;", "32'hFFC00000;", "NaN bits", marks=full),
    fault("Inf times 0 is Inf", "p_inf && product == 0", "1'b0", "invalid", marks=full),
    fault("Inf - Inf is Inf", "p_inf && c_inf && p_sign != c[31]", "1'b0", "invalid", marks=full),
    fault("subnormal c is halved", "c[30:23]} : 12'd1", "c[30:23]} : 12'd0", "subnormals", marks=full),
    fault("a flag skips a stage", "d <= nan_2", "d <= nan_1", "neighbours", marks=full),
    fault(
        "rounding cannot carry",
        "bits[26:4]} + {30'b0, round_up}",
        "bits[26:4] + {22'b0, round_up}}",
        "rounding carry",
        marks=full,
    ),
]


@pytest.mark.parametrize(("old", "new", "findings"), FAULTS)
def test_a_subtle_fault_is_caught_and_described(verify, request, old, new, findings):
    count = "" if request.node.get_closest_marker("full") else "--count 1200"
    status, report = verify(changed(MAC, old, new), f"{BF16} {count}")
    assert (status, report["matches_golden"]) == (1, False)
    assert report["findings"].keys() >= findings, report
    if "subnormals" not in findings:
        assert "subnormals" not in report["findings"]
    assert report["simplest_case"]["unit"] != report["simplest_case"]["golden"]


@full
def test_any_nan_is_allowed_on_request(verify):
    assert verify(changed(MAC, "32'h7FC00000;", "32'hFFC00001;"), f"{BF16} --count 0 --any-nan")[0] == 0


def test_a_failure_is_shrunk_and_found_in_the_waveform(cli, tmp_path):
    (tmp_path / "unit.v").write_text(mac(f"always @(posedge clk) d <= {{{SUM}}} ^ (a[6] & b[5] & c[30]);"))
    status, out, _ = cli(f"verify dot unit.v {INT8} --waves w.vcd --junit j.xml")
    assert status == 1 and "one unit off" in out
    assert re.search(r"a = 0x[4C]0 \S+, b = 0x[26AE]0 \S+, c = 0x[4C]0000000", out), out
    assert "one unit off" in ElementTree.parse(tmp_path / "j.xml").find(".//failure").text

    picoseconds = 1000 * int(out.split("with that d at ")[1].split()[0].replace(",", ""))
    head, *steps = (tmp_path / "w.vcd").read_text().split("\n#")
    code = next(line.split()[3] for line in head.splitlines() if " d [31:0]" in line)
    lines = [line for step in steps if int(step.split()[0]) <= picoseconds for line in step.splitlines()]
    last = [line.split()[0] for line in lines if line.endswith(f" {code}")][-1]
    assert f"your d    0x{int(last[1:], 2):08X}" in out


def test_renamed_ports_with_reset_and_valid(verify):
    assert verify(STREAM, STREAM_FLAGS)[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("else if (en)", "else if (vi)", "just before a gap"),
        pytest.param("vo = valid[1]", "vo = valid[0]", "vo has latency 1, not 2", marks=full),
        pytest.param("vo = valid[1]", "vo = |valid", "it is 1 and should be 0", marks=full),
        pytest.param("if (!rstn) q", "if (rstn) q", "polarity", marks=full),
    ],
)
def test_faults_of_control(verify, old, new, finding):
    status, report = verify(changed(STREAM, old, new), STREAM_FLAGS)
    assert status == 1 and finding in str(report["findings"])


def test_another_latency_is_noticed(verify):
    status, report = verify(mac(), f"{INT8} --latency 4")
    assert (status, report["matching_latency"], list(report["findings"])) == (1, 1, ["latency"])


@pytest.mark.parametrize("digit", ["x", pytest.param("z", marks=full)])
def test_an_unknown_bit_fails_the_check(verify, digit):
    status, report = verify(mac(f"always @(posedge clk) begin d <= {SUM}; if (a == 1) d[0] <= 1'b{digit}; end"), INT8)
    assert status == 1 and "unknown" in report["findings"]
    assert report["simplest_case"]["unit"].endswith(digit.upper())


def test_a_combinational_systemverilog_project_as_windows_saves_it(cli, tmp_path):
    (headers := tmp_path / "my headers").mkdir()
    (headers / "größe.svh").write_text("// Größe\r\n`define WIDTH 8\r\n", "utf-16")
    (tmp_path / "the lane.v").write_text(
        "// ±\n`timescale 1us/1ns\nmodule lane(input signed [7:0] a, b, output signed [31:0] p);\n"
        "assign #3 p = a * b; endmodule",
        "cp1252",
    )
    (tmp_path / "dot unit.sv").write_text(
        """`include "größe.svh"
        module \\dot+ #(parameter int N = 1, parameter KIND = "") (
          input logic [N*`WIDTH-1:0] a, \\input , output logic [`OUT-1:0] d);
          logic [31:0] sums [N+1];
          assign sums[0] = KIND == "a b" ? 0 : 1;
          for (genvar i = 0; i < N; i++) begin : lanes
            wire [31:0] p;
            lane one(a[8*i +: 8], \\input [8*i +: 8], p);
            assign sums[i+1] = sums[i] + p;
          end
          assign d = sums[N];
        endmodule""",
        "utf-8-sig",
    )
    (tmp_path / "own.toml").write_text('[arithmetic]\na = "int8"\nlanes = 3\n')
    flags = "--module dot+ --design own.toml --latency 0 --b input --no-c -P N=3 -D OUT=32 --count 100"
    status, out, err = cli(f"verify dot {flags}", "dot unit.sv", "the lane.v", "-I", headers, "-P", 'KIND="a b"')
    assert status == 0, out + err


@pytest.mark.parametrize(
    "flags",
    [
        "--arithmetic int8x4",
        *(
            pytest.param(f"--arithmetic {each}", marks=full)
            for each in ("fp16", "tf32", "e4m3", "v100-fp16-fp16", "b200-nvfp4-fp32", "int8,bf16,fp16 --mode int8")
        ),
    ],
)
def test_our_own_pe_passes(cli, flags):
    assert cli(f"export --top pe --out . {flags.split(' --mode')[0]}")[0] == 0
    status, out, err = cli(f"verify dot macgrid_pe.v --count 300 {flags}")
    assert status == 0, out + err


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (mac("always d <= ;"), "", "unit.v:2: syntax error"),
        (mac("missing m();"), "", "Unknown module type: missing"),
        ('`include "gone.vh"\n' + mac(), "", "--include"),
        (mac(), "--module mack", "no module 'mack'; they define mac"),
        ("", "", "they define none"),
        (mac(), "--a x", "no port 'x'; name it with --a"),
        (mac(), "--c d --d c", "'d' is an output"),
        (mac(), "--a b", "named for a and b"),
        (mac(), "--arithmetic bf16", "'a' has a width of 8 bits, and needs 16"),
        (mac(more=", input en"), "", "nothing drives the input 'en'"),
        (mac(more=", input en"), "--tie en=2", "does not fit"),
        (mac(), "--tie en=1", "no input 'en'"),
        (mac(), "--tie en=high", "takes a number"),
        (mac(), "-P W=8", "no parameter 'W'"),
        (mac(), "-P W=1),.X(2", "takes a number"),
        (mac(), "--module mac();`x", "cannot be the name"),
        (mac(), "--module mac();//", "cannot be the name"),
        (mac(), "-D a-b", "cannot define"),
        (mac(), "-I nowhere", "no include folder"),
        (mac(), "gone.v", "no such file"),
        (mac(), "--latency -1", "latency must be"),
        (mac(), "--count -1", "count must be"),
        (mac(), "--waves unit.v", "writes .vcd"),
        (mac('always @(posedge clk) if (a == 1) begin $display("bye"); $finish; end'), "", "bye"),
        (mac("reg x = 0; always @(posedge clk) while (a == 1) x = !x;"), "--timeout 0.5", "the unit hangs"),
        pytest.param(mac("initial $finish;"), "", "ended the simulation in cycle 0", marks=full),
        pytest.param(mac("reg x = 0; initial while (1) x = !x;"), "--timeout 0.5", "hangs: cycle 0", marks=full),
    ],
    ids=lambda value: "" if "module mac" in value else value,
)
def test_bad_input_gets_a_message(verify, text, flags, message):
    status, error = verify(text, f"{INT8} {flags}")
    assert status == 2 and message in error and "Traceback" not in error, error


def test_a_missing_icarus_is_named(verify, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, error = verify(mac(), INT8)
    assert status == 2 and "install Icarus" in error


def test_the_command_line_does_not_need_cocotb():
    subprocess.run([sys.executable, "-c", "import sys, macgrid.cli; assert 'cocotb' not in sys.modules"], check=True)
