"""`macgrid vectors`: its bench in plain simulators, and the files that it writes."""

import subprocess

import pytest

from support import ROOT

MAC = (ROOT / "examples/bf16_mac.v").read_text()
BF16 = "vectors --out set --module bf16_mac --arithmetic bf16 --latency 3 --count 300"
STREAM = """
module mac #(parameter N = 1) (input clk, rstn, en, vi, input [N-1:0] a, b, input [31:0] c, output reg [31:0] q,
                               output reg vo);
  always @(posedge clk) begin
    vo <= rstn && vi;
    if (en && rstn) q <= $signed(c) + $signed(a) * $signed(b);
  end
endmodule
"""
STREAM_FLAGS = "vectors --out set --module mac --arithmetic int8 --latency 1 --count 300 --d q -P N=8 --tie en=1"
STREAM_FLAGS += " --reset-n rstn --valid-in vi --valid-out vo"
BUILDS = {
    "icarus": (["iverilog", "-g2005", "-o", "tb"], ["vvp", "tb"]),
    "verilator": (
        ["verilator", "--binary", "--top-module", "macgrid_tb", "-MAKEFLAGS", "CXX=g++ LINK=g++ AR=ar OPT_FAST=-O0"],
        ["obj_dir/Vmacgrid_tb"],
    ),
}
simulators = pytest.mark.parametrize("simulator", ["icarus", pytest.param("verilator", marks=pytest.mark.full)])


@pytest.fixture
def built(tmp_path):
    """Builds the bench around a unit, and returns a function that runs it and gives the verdict's line."""

    def build(text, simulator="icarus"):
        compiler, program = BUILDS[simulator]
        (tmp_path / "unit.v").write_text(text)
        subprocess.run([*compiler, "set/macgrid_tb.v", "unit.v"], cwd=tmp_path, check=True, capture_output=True)

        def run():
            done = subprocess.run([*program, "+vectors=set"], cwd=tmp_path, capture_output=True, text=True)
            (verdict,) = (line for line in done.stdout.splitlines() if "PASS" in line or "FAIL" in line)
            assert (done.returncode == 0) == verdict.startswith("PASS")
            return verdict

        return run

    return build


@simulators
def test_a_right_unit_passes_but_never_on_missing_or_short_files(cli, built, tmp_path, simulator):
    assert cli(STREAM_FLAGS)[0] == 0
    run = built(STREAM, simulator)
    assert run() == "PASS: all 425 results match the golden model"
    for path in sorted((tmp_path / "set").glob("*.hex")):
        whole = path.read_text()
        path.write_text("".join(whole.splitlines(keepends=True)[:-1]))
        assert "missing or short" in run()
        path.unlink()
        assert "missing or short" in run()
        path.write_text(whole)


@simulators
def test_the_example_mac_passes_and_a_faulty_one_fails(cli, built, simulator):
    assert cli(BF16)[0] == 0
    assert built(MAC, simulator)().startswith("PASS")
    assert built(MAC.replace("half && (sticky || odd)", "half"), simulator)().startswith("FAIL")


@pytest.mark.parametrize(
    ("old", "new"), [("rstn && vi", "rstn"), ("rstn && vi", "1'bx"), ("$signed(c)", "(a == 1 ? 32'sbx : $signed(c))")]
)
def test_a_wrong_valid_or_an_unknown_bit_fails(cli, built, old, new):
    cli(STREAM_FLAGS)
    assert built(STREAM.replace(old, new))().startswith("FAIL")


@pytest.mark.parametrize(("flag", "verdict"), [("", "FAIL"), ("--any-nan", "PASS")])
def test_another_nan(cli, built, flag, verdict):
    cli(f"{BF16} {flag}")
    assert built(MAC.replace("32'h7FC00000", "32'hFF800001"))().startswith(verdict)


def test_a_combinational_unit_needs_no_clock(cli, built):
    cli("vectors --out set --module mac --arithmetic uint8 --latency 0 --count 50")
    unit = "module mac(input [7:0] a, b, input [31:0] c, output reg [31:0] d); always @* d = c + a * b; endmodule"
    assert built(unit)().startswith("PASS")


def test_the_defaults_suit_our_own_pe(cli, built, tmp_path):
    cli("export --top pe --arithmetic int8x4 --out .")
    cli("vectors --arithmetic int8x4 --out set --count 50")
    assert built((tmp_path / "macgrid_pe.v").read_text())().startswith("PASS")


def test_only_its_own_untouched_files_are_replaced(cli, tmp_path):
    def contents():
        return {path.name: path.read_bytes() for path in (tmp_path / "set").iterdir()}

    cli(STREAM_FLAGS)
    (tmp_path / "set/notes.txt").write_text("mine")
    first = contents()
    assert cli(f"{STREAM_FLAGS} --seed 1")[0] == 0 and contents() != first
    assert cli(STREAM_FLAGS)[0] == 0 and contents() == first

    (tmp_path / "set/macgrid_tb.v").write_bytes(first["macgrid_tb.v"] + b"// My change.\n")
    edited = contents()
    status, _, err = cli(f"{STREAM_FLAGS} --seed 1")
    assert status == 2 and "macgrid_tb.v is yours" in err and contents() == edited
