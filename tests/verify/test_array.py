"""`macgrid verify array`, on the examples, on our own cores, and on faults that were planted in the examples."""

import json
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import ROOT, changed, quick

full = pytest.mark.full
EXAMPLES = ROOT / "examples/arrays"
FAULTS = tomllib.loads(Path(__file__).with_name("array_faults.toml").read_text())["fault"]


def example(name):
    return tuple((EXAMPLES / name).with_suffix(suffix).read_text() for suffix in (".v", ".toml"))


@pytest.fixture
def check(verify, tmp_path):
    def run(source, interface, flags=""):
        (tmp_path / "array.toml").write_text(interface)
        return verify(source, f"--interface array.toml {flags}", command="array")

    return run


@pytest.mark.parametrize(
    ("name", "utilisation"),
    [("outer_product", 512 / 517), ("weight_stationary", 512 / 577), ("skewed", 512 / 576)],
)
def test_the_examples_pass(check, name, utilisation):
    status, report = check(*example(name), "--count 150")
    assert (status, report["findings"]) == (0, {}), report
    assert report["utilisation"] == pytest.approx(utilisation)


@pytest.mark.parametrize(
    ("arithmetic", "dataflow", "backend"),
    quick(
        [
            ("int8", "os", "icarus"),
            ("bf16", "ws", "verilator"),
            ("int8x4", "ws", "icarus"),
            ("v100-fp16-fp32", "os", "verilator"),
            ("b200-mxe4m3-fp32", "ws", "verilator"),
        ],
        [0],
    ),
)
def test_our_own_core_passes(cli, tmp_path, arithmetic, dataflow, backend):
    from macgrid import PRESETS

    assert cli(f"export --arithmetic {arithmetic} --array 4x3 --dataflow {dataflow} --out core")[0] == 0
    text = changed((EXAMPLES / "macgrid_core.toml").read_text(), '"bf16"', f'"{arithmetic}"')
    if dataflow == "ws":
        text = changed(text, "k = 4\n", f"k = {4 * PRESETS[arithmetic].lanes}\n")
    else:
        text = changed(changed(text, "m = [1, 256]", "m = 4"), "k = 4\n", "k = [1, 300]\n")
        text = text.replace('each = "m"', 'each = "k"', 1).replace('each = "n"', 'each = "k"')
    (tmp_path / "core.toml").write_text(text)
    flags = f"--interface core.toml --backend {backend} --count 150"
    status, out, err = cli(f"verify array {flags}", *(tmp_path / "core").glob("*.v"))
    assert status == 0, out + err


@full
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault["name"])
def test_a_planted_fault_is_caught(check, monkeypatch, fault):
    monkeypatch.setattr("macgrid.verify.array.check.diagnose", lambda *_: {})
    monkeypatch.setattr("macgrid.verify.shrinking._RUNS", 0)
    source, interface = example(fault["array"])
    assert check(changed(source, fault["old"], fault["new"]), interface)[0] == 1


@pytest.mark.parametrize(
    ("name", "finding", "words", "simplest"),
    quick(
        [
            ("bit 0 of the weight is stuck at 0 in the last PE", "one PE", "k = 3 and n = 2", "1×3×4, at full rate"),
            ("the last row loses the sign bit of A", "one row", "m = 3", "4×1×1, at full rate"),
            ("the sums are transposed", "transposed", "D were transposed", "1×2×1, at full rate"),
            (
                "a product with K of 1 leaves its sums to the next product",
                "state",
                "after a pause",
                "1×1×1, then 1×1×1",
            ),
            ("C is captured on a_valid, even in a stall", "stalls", "with back-pressure", "with back-pressure"),
            ("the last column takes B from the port instead of the held beat", "one column", "n = 3", "1×1×1"),
            ("the columns of a result row are reversed", "order", "[3, 2, 1, 0]", "1×1×1"),
            ("B is taken as unsigned", "arithmetic", "b = uint8", "1×1×1"),
            ("the row counter is loaded with one row too few", "last", "should be 0", "1×1×1"),
            ("reset misses starts, which has only a power-up value", "reset", "mid-stream", "after a reset"),
        ],
        range(5),
    ),
)
def test_the_pattern_is_named_and_the_failure_shrunk(check, name, finding, words, simplest):
    fault = next(each for each in FAULTS if each["name"] == name)
    source, interface = example(fault["array"])
    status, report = check(changed(source, fault["old"], fault["new"]), interface)
    assert status == 1 and words in report["findings"][finding], report
    assert simplest in report["simplest_case"]["products"]


def test_a_wrong_delay_is_named_and_recorded(cli, tmp_path):
    source, interface = example("skewed")
    (tmp_path / "array.v").write_text(source)
    (tmp_path / "array.toml").write_text(changed(interface, "delay = 7", "delay = 5"))
    status, out, _ = cli("verify array array.v --interface array.toml --waves w.vcd --junit j.xml")
    assert status == 1 and "a delay of 7, not 5" in out and "your D[" in out
    assert "a delay of 7" in ElementTree.parse(tmp_path / "j.xml").find(".//failure").text
    assert " left [31:0]" in (tmp_path / "w.vcd").read_text()


# Whole matrices that are held from `start` until `done`, a reset before each product, and results read by address.
HELD = """
module held(input clk, rst_n, start, input [47:0] a, input [23:0] b0, b1, input [1:0] address,
            output reg done, output [19:0] element);
  reg [19:0] sums[0:3];
  reg [1:0] k;
  reg busy;
  integer i;
  wire [47:0] b = {b1, b0};
  assign element = sums[address];
  always @(posedge clk)
    if (!rst_n) begin
      {busy, done, k} <= 0;
      for (i = 0; i < 4; i = i + 1) sums[i] <= 0;
    end else if (start) busy <= 1;
    else if (busy) begin
      for (i = 0; i < 4; i = i + 1) sums[i] <= sums[i] + a[47-8*(3*(i/2)+k)-:8] * b[8*(3*(i%2)+k)+:8];
      k <= k + 1;
      if (k == 2) {busy, done} <= 1;
    end
endmodule
"""
HELD_INTERFACE = """
module = "held"
arithmetic = { a = "uint8", output = "uint20" }
reset_n = "rst_n"
multipliers = 4
sizes = { m = 2, n = 2, k = 3 }
inputs.clear = { valid = "~rst_n", after_previous = "results" }
outputs.done = { valid = "done", rising = true }
inputs.read = { each = "m n", index = "address", after = "done" }
outputs.results = { each = "m n", d = "element", after = "read", delay = 0 }

[inputs.job]
valid = "start"
after = "clear"
idle = "hold"
a = { port = "a", order = "-m -k" }
b = { port = ["b0", "b1"], order = "n k" }
"""

# Weights by address, a skewed way in and out, and one input port for both.
DIAGONAL = """
module diagonal(input clk, load, input row, input [15:0] in, output [63:0] out);
  reg signed [7:0] w00, w01, w10, w11, a0, a1;
  reg signed [31:0] s00, s01, s10, s11;
  wire signed [7:0] x0 = in[7:0], x1 = in[15:8];
  assign out = {s11, s10};
  always @(posedge clk) begin
    if (load && row) {w11, w10} <= in;
    if (load && !row) {w01, w00} <= in;
    {a0, a1} <= {x0, x1};
    s00 <= x0 * w00;
    s01 <= a0 * w01;
    s10 <= s00 + x1 * w10;
    s11 <= s01 + a1 * w11;
  end
endmodule
"""
DIAGONAL_INTERFACE = """
module = "diagonal"
arithmetic = "int8"
sizes = { k = 2, n = 2 }
inputs.weights = { each = "k", valid = "load", index = "row", b = "in", idle = "zero", after_previous = "results" }
inputs.rows = { each = "m", a = { port = "in", skew = 1 }, after = "weights" }
outputs.results = { each = "m", d = { port = "out", skew = 1 }, after = "rows", delay = 2 }
"""


@pytest.mark.parametrize(
    ("source", "interface", "old", "new", "setting"),
    [
        (HELD, HELD_INTERFACE, 'idle = "hold"', "", 'idle = "hold"'),
        (DIAGONAL, DIAGONAL_INTERFACE, '"out", skew = 1', '"out"', "skew = 1 on d"),
    ],
    ids=["held", "diagonal"],
)
def test_other_styles(check, monkeypatch, source, interface, old, new, setting):
    monkeypatch.setattr("macgrid.verify.shrinking._RUNS", 0)
    status, report = check(source, interface, "--count 50")
    assert status == 0, report
    status, report = check(source, changed(interface, old, new))
    assert status == 1 and setting in report["findings"]["interface"], report


def test_streams_that_share_a_port_must_take_turns(check):
    status, error = check(DIAGONAL, changed(DIAGONAL_INTERFACE, ', after_previous = "results"', ""))
    assert status == 2 and "weights and rows share a port" in error
    status, error = check(DIAGONAL, changed(DIAGONAL_INTERFACE, ' idle = "zero",', ""))
    assert status == 2 and 'idle = "zero"' in error


def test_every_bit_of_a_skewed_valid_counts(check, monkeypatch):
    monkeypatch.setattr("macgrid.verify.shrinking._RUNS", 0)
    source = changed(DIAGONAL, "output [63:0] out);", "output [63:0] out, input go, output [1:0] ok);")
    source = changed(
        source, "endmodule", "reg [2:0] v; assign ok = v[2:1]; always @(posedge clk) v <= {v, go};\nendmodule"
    )
    interface = changed(DIAGONAL_INTERFACE, 'after = "rows", delay = 2', 'valid = { port = "ok", skew = 1 }')
    interface = changed(interface, 'after = "weights"', 'after = "weights", valid = "go", idle = "zero"')
    assert check(source, interface, "--count 50")[0] == 0
    assert "valid" in check(changed(source, "v[2:1]", "{1'b0, v[1]}"), interface)[1]["findings"]


# One multiplier, and two elements a beat on one stream. It takes 16 cycles for each multiply-add.
SLOW = """
module slow(input clk, rst, valid, input [15:0] data, input bias_valid, input [63:0] bias, output ready,
            output reg out_valid, output reg [31:0] out);
  reg [7:0] held[0:7];
  reg [63:0] biases;
  reg [2:0] loaded;
  reg [6:0] step = 0;
  wire i = step[6], j = step[5], k = step[4];
  assign ready = loaded != 4;
  always @(posedge clk) begin
    out_valid <= !ready && &step[4:0];
    if (bias_valid) biases <= bias;
    if (valid && ready) {held[2*loaded+1], held[2*loaded], loaded} <= {data, loaded + 3'd1};
    if (!ready) step <= step + 1;
    if (!ready && &step[3:0]) out <= (k ? out : biases[32*j+:32]) + held[{1'b0, i, k}] * held[{1'b1, k, j}];
    if (&step) loaded <= 0;
    if (rst) {loaded, step, out_valid} <= 0;
  end
endmodule
"""
SLOW_INTERFACE = """
module = "slow"
arithmetic = { a = "uint8", output = "uint32" }
reset = "rst"
sizes = { m = 2, n = 2, k = 2 }
inputs.bias = { valid = "bias_valid", bias = "bias", after_previous = "d" }
inputs.a = { each = "m k/2", valid = "valid", ready = "ready", a = "data", idle = "zero", after = "bias" }
inputs.b = { each = "k n/2", valid = "valid", ready = "ready", b = "data", idle = "zero", after = "a" }
outputs.d = { each = "m n", valid = "out_valid", d = "out" }
"""


def test_a_slow_array_with_a_bias_is_reset_in_all_its_phases(check, monkeypatch):
    monkeypatch.setattr("macgrid.verify.shrinking._RUNS", 0)
    status, report = check(SLOW, SLOW_INTERFACE, "--count 10")
    assert status == 0, report
    careless = changed(SLOW, "{loaded, step, out_valid}", "{loaded, step[5:0], out_valid}")
    assert "reset" in check(careless, SLOW_INTERFACE, "--count 0")[1]["findings"]
    assert "give `patience`" in check(SLOW, f"patience = 20\n{SLOW_INTERFACE}")[1]["findings"]["stuck"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "its version is 2"),
        ('module = "outer_product"', "", "it lacks module"),
        ('reset = "rst"', 'rest = "rst"', "unknown key 'rest'"),
        ('reset = "rst"', "", "nothing drives the input 'rst'"),
        ('last = "in_last"', 'lats = "in_last"', "unknown key 'lats' under [inputs.operands]"),
        ("m = 4", "", "give m under [sizes]"),
        ("m = 4", "m = 3", "'a_column' has a width of 32 bits, and needs 24 for 3 elements of 8 bits"),
        ("m = 4", "m = 1000", "at most 256"),
        ("m = 4", "m = [4, 2]", "the most of m must be"),
        ('each = "k"', 'each = "n"', "must name m and k once"),
        ('each = "k"', 'each = "rows"', "each takes m, n or k"),
        ('each = "k"', 'each = "k"\nafter = "result"', "waits for 'result'"),
        ('each = "k"', 'each = "k"\nafter = "operands"', "wait in a circle"),
        ('a = "a_column"', "", "no stream under [inputs] has a"),
        ('a = "a_column"', 'a = "a_col"', "no port 'a_col'; correct `a` under [inputs.operands]"),
        ('a = "a_column"', 'a = "b_row"', "nothing drives the input 'a_column'"),
        ('a = "a_column"', "a = 3", "takes a name in quotes"),
        ('a = "a_column"', 'a = { port = "a_column", skew = 1 }', "can have no skew"),
        ('valid = "out_valid"\nready = "out_ready"', "", "say with `after` and `delay`"),
        ('last = "in_last"', 'k = "in_last"', "cannot hold 1,024"),
        ("[sizes]", "[parameters]\nROW = 4\n[sizes]", "no parameter 'ROW'"),
    ],
    ids=lambda value: value.replace("\n", " ")[:30],
)
def test_a_bad_interface_gets_a_message(check, old, new, message):
    source, interface = example("outer_product")
    status, error = check(source, changed(interface, old, new))
    assert status == 2 and message in error, error


def test_an_interface_as_windows_saves_it_with_other_parameters(cli, tmp_path):
    source, interface = example("outer_product")
    (tmp_path / "array.v").write_text(source)
    (tmp_path / "my array.toml").write_text(changed(interface, "m = 4", "m = 1"), "utf-16", newline="\r\n")
    status, out, err = cli("verify array array.v -P ROWS=1 --count 0 --json --interface", "my array.toml")
    assert status == 0 and json.loads(out)["multipliers"] == 4, err
