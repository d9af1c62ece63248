"""`macgrid verify dot` on units with handshakes, a sum inside, flags, and ports that are slices."""

import pytest

from support import ROOT, changed, quick

full = pytest.mark.full
INT8 = "--module mac --arithmetic int8 --count 300"

# It takes more cycles the more bits a has set.
SERIAL = """
module mac(input clk, rst, vi, output ri, input [7:0] a, b, input [31:0] c, output reg vo = 0, input ro,
           output reg [31:0] d);
  reg busy = 0;
  reg [7:0] left;
  reg [31:0] sum;
  wire ends = busy && left == 0 && (!vo || ro);
  assign ri = !busy;
  always @(posedge clk) begin
    left <= left & left - 1;
    if (vi && ri) begin
      busy <= 1;
      left <= a;
      sum <= $signed(c) + $signed(a) * $signed(b);
    end
    if (ro) vo <= 0;
    if (ends) {vo, busy, d} <= {2'b10, sum};
    if (rst) {busy, vo} <= 0;
  end
endmodule
"""
HANDSHAKE = f"{INT8} --reset rst --valid-in vi --ready-in ri --valid-out vo --ready-out ro"

ACCUMULATOR = """
module mac(input clk, rst, vi, first, last, input [7:0] a, b, input [31:0] c, output reg vo, output reg [31:0] d);
  always @(posedge clk) begin
    if (vi) d <= $signed(first ? c : d) + $signed(a) * $signed(b);
    vo <= !rst && vi && last;
  end
endmodule
"""
SUMS = f"{INT8} --latency 1 --reset rst --valid-in vi --valid-out vo --first first --last last"


def test_a_latency_that_varies_under_back_pressure(verify):
    status, report = verify(SERIAL, HANDSHAKE)
    assert (status, report["latency"]) == (0, None), report
    assert report["tried"]["timing"].startswith("results took from 2 to")
    assert report["tried"]["resets"] == "8 in mid-stream, each of 1 cycle"


@pytest.mark.parametrize(
    ("old", "new", "findings"),
    [
        (" && (!vo || ro)", "", {"unstable", "stuck", "out of step"}),
        ("if (ro) vo <= 0;", "vo <= 0;", {"withdrawn"}),
        ("if (ro) vo <= 0;", "", {"surplus"}),
        ("assign ri = !busy", "assign ri = !busy || ends", {"stuck"}),
        ("(!vo || ro)", "ro", {"stuck"}),
        ("{busy, vo} <= 0", "vo <= 0", {"reset"}),
        ("{busy, vo} <= 0", "busy <= 0", {"reset"}),
        ("vo = 0,", "vo,", None),
    ],
)
def test_faults_of_a_handshake(verify, old, new, findings):
    status, report = verify(changed(SERIAL, old, new), HANDSHAKE)
    assert status == (findings is not None) and report["findings"].keys() >= (findings or set()), report


def test_a_result_that_stalls_spoil(verify):
    spoilt = changed(SERIAL, "    if (ro) vo", "    if (busy && vo && !ro) sum[3] <= 0;\n    if (ro) vo")
    assert "back-pressure" in verify(spoilt, HANDSHAKE)[1]["findings"]["stall"]


def test_a_given_latency_is_the_least_one(verify):
    assert verify(SERIAL, f"{HANDSHAKE} --latency 2")[0] == 0
    assert "after 2 cycles" in verify(SERIAL, f"{HANDSHAKE} --latency 3")[1]["findings"]["early"]


def test_a_short_reset_finds_a_valid_that_lacks_one(verify):
    unit = """module mac(input clk, rst, vi, input [7:0] a, b, input [31:0] c, output reg vo, output reg [31:0] d);
      reg v; reg [31:0] s;
      always @(posedge clk) begin {v, s} <= {vi && !rst, $signed(c) + $signed(a) * $signed(b)}; {vo, d} <= {v, s}; end
    endmodule"""
    flags = f"{INT8} --latency 2 --reset rst --valid-in vi --valid-out vo"
    assert verify(unit, flags)[0] == 0
    assert "reset" in verify(unit, f"{flags} --reset-cycles 1")[1]["findings"]


@pytest.mark.parametrize(
    ("edits", "flags"),
    [
        ([], SUMS),
        ([(" && last", "")], SUMS.replace("--last last", "--tie last=0")),
        ([("first ? c", "first ? 32'd0")], f"{SUMS} --no-c --tie c=0"),
        ([], f"{INT8} --latency 1 --first first --last last --valid-out vo --tie vi=1 --tie rst=0"),
        (
            [
                ("first ? c", "ended ? c"),
                ("  always", "  reg ended;\n  always"),
                ("vo <=", "ended <= rst || (vi ? last : ended);\nvo <="),
            ],
            SUMS.replace("--first first", "--tie first=0"),
        ),
    ],
    ids=["first and last", "running sums", "no c", "no valid", "last alone"],
)
def test_a_sum_that_is_kept_inside(verify, edits, flags):
    unit = ACCUMULATOR
    for old, new in edits:
        unit = changed(unit, old, new)
    status, report = verify(unit, flags)
    assert status == 0 and "2,048" in report["tried"]["sums"], report


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("c : d)", "c : ~d)", "feedback"),
        ("first ? c : d", "c", "feedback"),
        ("if (vi) d", "d", "gap"),
        ("vi && last", "last", "valid"),
    ],
)
def test_faults_of_an_accumulator(verify, old, new, finding):
    status, report = verify(changed(ACCUMULATOR, old, new), SUMS)
    assert status == 1 and finding in report["findings"], report


@full
def test_only_a_long_sum_shows_a_narrow_accumulator(verify):
    narrow = changed(ACCUMULATOR, "first ? c : d", "first ? 32'd0 : {{8{d[23]}}, d[23:0]}")
    status, report = verify(narrow, f"{SUMS} --no-c --tie c=0")
    assert (status, report["mismatches"]) == (1, 2)


@full
def test_a_float_sum_that_is_kept_inside(verify):
    # The example's three stages, with its result fed back, and a ready that waits for that.
    unit = (
        (ROOT / "examples/bf16_mac.v").read_text()
        + """
    module mac(input clk, rst, vi, first, output busy, input [15:0] a, b, output vo, output [31:0] d);
      reg [2:0] valid; reg [31:0] sum;
      bf16_mac inner(.clk(clk), .a(a), .b(b), .c(first ? 32'd0 : sum), .d(d));
      assign {busy, vo} = {|valid, valid[2]};
      always @(posedge clk) begin valid <= rst ? 0 : {valid, vi && !busy}; if (vo) sum <= d; end
    endmodule"""
    )
    flags = "--module mac --arithmetic bf16 --latency 3 --no-c --count 0 --reset rst --first first"
    status, report = verify(unit, f"{flags} --valid-in vi --ready-in ~busy --valid-out vo")
    assert status == 0, report


def test_a_wrong_flag_is_named(verify):
    unit = (
        (ROOT / "examples/bf16_mac.v").read_text()
        + """
    module mac(input clk, input [15:0] a, b, input [31:0] c, output [31:0] d, output nv, dz);
      bf16_mac inner(.clk(clk), .a(a), .b(b), .c(c), .d(d));
      assign {nv, dz} = {d == 32'h7FC00000, 1'b0};
    endmodule"""
    )
    flags = "--module mac --arithmetic bf16 --latency 3 --count 0 --flags"
    status, report = verify(unit, f"{flags} invalid=nv,divide_by_zero=dz")
    assert status == 1 and list(report["findings"]) == ["invalid flag"]
    assert "wrongly raised" in report["findings"]["invalid flag"] and "NaN" in report["findings"]["invalid flag"]
    assert report["simplest_case"]["unit"].endswith("with invalid")
    assert report["simplest_case"]["golden"].endswith("with no flag")


PACKED = """
module mac(input [63:0] in, input [7:0] a1, output [39:0] out);
  assign out[39:8] = in[63:62] != 2'b10 ? 0
      : $signed(in[55:24]) + $signed(in[7:0]) * $signed(in[15:8]) + $signed(a1) * $signed(in[23:16]);
endmodule
"""
SLICES = "--module mac --design own.toml --latency 0 --count 100 --a in[7:0],a1 --b in[8+:16] --c in[55:24]"
SLICES += " --d out[39:8] --tie in[63:62]=2"


@pytest.mark.parametrize("backend", quick(["icarus", "verilator"], [0]))
def test_ports_that_are_slices(verify, tmp_path, backend):
    (tmp_path / "own.toml").write_text('[arithmetic]\na = "int8"\nlanes = 2\n')
    status, report = verify(PACKED, f"{SLICES} --backend {backend}")
    assert status == 0, report


@pytest.mark.parametrize(
    ("unit", "flags", "message"),
    [
        (PACKED, f"{SLICES} --c in[54:23]", "named for b and c"),
        (PACKED, f"{SLICES} --c in[95:64]", "reaches past the 64 bits"),
        (PACKED, f"{SLICES} --c in[2]", "counts bits"),
        (PACKED, f"{SLICES} --c in[24:55]", "write 'in[24:55]' as in[55:24]"),
        (PACKED, f"{SLICES} --c in[1][3:0]", "is no slice"),
        (PACKED, f"{SLICES} --tie in[0]=1", "named for a and a tie of in[0]"),
        (SERIAL, f"{HANDSHAKE} --ready-in ro --ready-out ri", "'ro' is an input, and must be an output"),
        (SERIAL, f"{INT8} --valid-in vi", "If it varies, give --valid-in and --valid-out"),
        (SERIAL, f"{INT8} --latency 2 --ready-out ro", "needs a valid input and a valid output"),
        (SERIAL, f"{HANDSHAKE} --flags ro2", "no exception flags for int8"),
        (SERIAL, f"{HANDSHAKE} --arithmetic bf16 --flags inexcat=x", "unknown flag 'inexcat'"),
        (SERIAL, f"{HANDSHAKE} --reset-cycles 0", "--reset-cycles must be"),
        (SERIAL, f"{HANDSHAKE} --backend jit", "choose from icarus, verilator"),
    ],
    ids=lambda value: "" if " --" in value or "\n" in value else value,
)
def test_bad_input_gets_a_message(verify, tmp_path, unit, flags, message):
    (tmp_path / "own.toml").write_text('[arithmetic]\na = "int8"\nlanes = 2\n')
    status, error = verify(unit, flags)
    assert status == 2 and message in error, error


def test_the_cocotb_driver_follows_a_handshake(tmp_path):
    from cocotb_tools.runner import get_results, get_runner

    (tmp_path / "mac.v").write_text(SERIAL)
    (tmp_path / "own_bench.py").write_text("""
import cocotb
from macgrid.sim.testbench import Driver, Interface, Scoreboard, stimulus

@cocotb.test()
async def handshake(dut):
    ports = dict(reset="rst", valid_in="vi", ready_in="ri", valid_out="vo", ready_out="ro")
    driver = Driver(dut, Interface("int8", None, **ports))
    await driver.reset()
    board = Scoreboard(await driver.run(stimulus("int8", 0)))
    board.check()
    assert len(board.got) == 125
""")
    runner = get_runner("icarus")
    runner.build(sources=[tmp_path / "mac.v"], hdl_toplevel="mac", build_dir=tmp_path, timescale=("1ns", "1ps"))
    assert get_results(runner.test(test_module="own_bench", hdl_toplevel="mac", test_dir=tmp_path)) == (1, 0)


CLEARED = """
module mac(input clk, clr, en, input [7:0] a, b, output reg [31:0] d);
  always @(posedge clk) if (clr) d <= 0; else if (en) d <= $signed(d) + $signed(a) * $signed(b);
endmodule
"""
# It reads its operands at the end, and `done` stays high until the next start.
START_DONE = """
module mac(input clk, rst, start, input [7:0] a, b, input [31:0] c, output reg done, output reg [31:0] d);
  reg [1:0] left;
  always @(posedge clk)
    if (rst) {left, done} <= 0;
    else if (start) {left, done} <= {2'd3, 1'b0};
    else if (left) {left, done, d} <= {left - 2'd1, left == 1, $signed(c) + $signed(a) * $signed(b)};
endmodule
"""
STALLING = """
module mac(input clk, en, input [7:0] a, b, input [31:0] c, output reg [31:0] d);
  reg [31:0] sum;
  always @(posedge clk) if (en) sum <= $signed(c) + $signed(a) * $signed(b);
  always @(posedge clk) if (en) d <= sum;
endmodule
"""


@pytest.mark.parametrize(
    ("unit", "flags", "old", "new", "finding"),
    quick(
        [
            (CLEARED, "--latency 1 --no-c --clear clr --valid-in en", "d <= 0", "d[15:0] <= 0", "unknown"),
            (
                START_DONE,
                "--reset rst --valid-in start --valid-out done --one-at-a-time --rising",
                "3, 1'b0",
                "3, 1'b1",
                None,
            ),
            (STALLING, "--latency 2 --enable en", "if (en) d", "d", "stall"),
            (CLEARED, "--latency 1 --no-c --clear clr --tie en=1", "$signed(d)", "$signed(~d)", None),
        ],
        range(3),
    ),
    ids=["clear", "start and done", "enable", "clear alone"],
)
def test_other_ways_to_control_a_unit(verify, unit, flags, old, new, finding):
    status, report = verify(unit, f"{INT8} {flags}")
    assert status == 0, report
    status, report = verify(changed(unit, old, new), f"{INT8} {flags}")
    assert status == 1 and (finding is None or finding in report["findings"]), report


@full
def test_the_probe_sees_into_a_kept_sum(verify):
    unit = """module mac(input clk, first, input [7:0] a, b, output reg [15:0] d);
      wire signed [17:0] sum = $signed(first ? 16'd0 : d) + $signed(a) * $signed(b);
      always @(posedge clk) d <= sum > 32767 ? 32767 : sum < -32768 ? -32768 : sum;
    endmodule"""
    flags = "--module mac --input int8 --output int16 --no-c --first first --count 0"
    assert verify(unit, flags, command="probe")[1]["arithmetic"]["saturate"] is True
    assert verify(changed(unit, ": d)", ": d ^ 16'd1)"), flags, command="probe")[0] == 1
