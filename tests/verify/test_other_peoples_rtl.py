"""`macgrid verify dot` and `probe` on CVFPU and HardFloat, with their flags. Both are correct as far as is known."""

import json

import pytest

from support import ROOT, quick

RTL = ROOT.parent / "shared/rtl"
pytestmark = pytest.mark.skipif(not RTL.is_dir(), reason="CVFPU and HardFloat are not in ../shared/rtl")
full = pytest.mark.full

HARDFLOAT = """
`include "HardFloat_consts.vi"
module mac #(parameter E = 5, S = 11, FUSED = 1) (
    input after, input [2:0] rounding, input [E+S-1:0] a, b, c, output [E+S-1:0] d, output [4:0] flags);
  wire [E+S:0] x, y, z, product, total;
  wire [4:0] of_product, of_sum;
  fNToRecFN #(E, S) in_a (a, x), in_b (b, y), in_c (c, z);
  recFNToFN #(E, S) out (total, d);
  assign flags = of_product | of_sum;
  if (FUSED) begin
    mulAddRecFN #(E, S) fma (after, 2'b00, x, y, z, rounding, total, of_sum);
    assign of_product = 0;
  end else begin
    mulRecFN #(E, S) mul (after, x, y, rounding, product, of_product);
    addRecFN #(E, S) add (after, 1'b0, product, z, rounding, total, of_sum);
  end
endmodule
"""
ROUNDINGS = {"nearest_even": 0, "toward_zero": 1, "down": 2, "up": 3, "nearest_away": 4}

# A product in FP32, and then a sum. c and the product's flags ride along as the tag.
CVFPU_UNFUSED = """
module mac (
    input clk_i, rst_ni, input fpnew_pkg::roundmode_e rnd_mode_i, input [15:0] a, b, input [31:0] c,
    input in_valid_i, output in_ready_o, output [31:0] result_o, output [4:0] status_o,
    output out_valid_o, input out_ready_i);
  import fpnew_pkg::*;
  logic [31:0] product, addend;
  logic [4:0] of_product, carried, of_sum;
  logic valid, ready;
  fpnew_fma_multi #(.FpFmtConfig(5'b10001), .NumPipeRegs(1), .TagType(logic [31:0])) mul (
      .clk_i, .rst_ni, .rnd_mode_i, .operands_i({48'b0, b, 16'b0, a}), .is_boxed_i('1), .op_i(MUL), .op_mod_i(0),
      .src_fmt_i(FP16ALT), .src2_fmt_i(FP32), .dst_fmt_i(FP32), .tag_i(c), .flush_i(0), .reg_ena_i(0),
      .in_valid_i, .in_ready_o, .result_o(product), .status_o(of_product), .tag_o(addend),
      .out_valid_o(valid), .out_ready_i(ready));
  fpnew_fma_multi #(.FpFmtConfig(5'b10000), .NumPipeRegs(2), .TagType(logic [4:0])) add (
      .clk_i, .rst_ni, .rnd_mode_i, .operands_i({addend, product, 32'b0}), .is_boxed_i('1), .op_i(ADD), .op_mod_i(0),
      .src_fmt_i(FP32), .src2_fmt_i(FP32), .dst_fmt_i(FP32), .tag_i(of_product), .flush_i(0), .reg_ena_i(0),
      .in_valid_i(valid), .in_ready_o(ready), .result_o, .status_o(of_sum), .tag_o(carried),
      .out_valid_o, .out_ready_i);
  assign status_o = carried | of_sum;
endmodule
"""
CVFPU = """--backend verilator --clk clk_i --reset-n rst_ni --d result_o --flags status_o
--valid-in in_valid_i --ready-in in_ready_o --valid-out out_valid_o --ready-out out_ready_i"""
CVFPU_FUSED = """--module fpnew_fma_multi -P FpFmtConfig=5'b10101 -P NumPipeRegs=3 -P PipeConfig=3
--a operands_i[15:0] --b operands_i[47:32] --c operands_i[95:64] --tie is_boxed_i='1 --tie src2_fmt_i=0
--tie dst_fmt_i=0 --tie op_i=0 --tie op_mod_i=0 --tie tag_i=0 --tie mask_i=0 --tie aux_i=0 --tie flush_i=0
--tie reg_ena_i=0"""
CVFPU_FORMATS = {"fp16": 2, "bf16": 4}


def design(folder, **fields):
    lines = [f'{key} = "{value}"' for key, value in fields.items() if value]
    (folder / "own.toml").write_text("\n".join(["[arithmetic]", *lines]))
    return "--design own.toml"


def hardfloat(folder):
    (folder / "mac.v").write_text(HARDFLOAT)
    return ["mac.v", *sorted((RTL / "hardfloat").glob("*.v"))]


def cvfpu():
    """In the order of their names, which has the package after its users."""
    return sorted((RTL / "cvfpu").glob("*.sv"))


@pytest.mark.parametrize(
    ("fused", "rounding", "after"),
    quick([(fused, rounding, number % 2) for fused in (1, 0) for rounding, number in ROUNDINGS.items()], [3]),
)
def test_hardfloat(cli, tmp_path, request, fused, rounding, after):
    flags = design(tmp_path, a="fp16", output="fp16", rounding=rounding, product=None if fused else "fp16")
    flags += f" -P FUSED={fused} --tie rounding={ROUNDINGS[rounding]} --tie after={after}"
    flags += "" if request.node.get_closest_marker("full") else " --count 1500"
    status, out, err = cli(f"verify dot --module mac --latency 0 --flags flags --json {flags}", *hardfloat(tmp_path))
    assert status == 0, out + err
    assert json.loads(out)["tried"]["flags"] == f"tininess {'after' if after else 'before'} rounding"


@full
def test_hardfloat_in_fp32_on_verilator(cli, tmp_path):
    flags = design(tmp_path, a="fp32") + " -P E=8 -P S=24 --tie rounding=0 --tie after=1 --backend verilator"
    status, out, err = cli(f"verify dot --module mac --latency 0 --flags flags {flags}", *hardfloat(tmp_path))
    assert status == 0 and "tininess after rounding" in out, out + err


@full
def test_the_probe_tells_that_hardfloats_product_is_rounded(cli, tmp_path):
    flags = "--module mac --input fp16 --output fp16 -P FUSED=0 --tie rounding=3 --tie after=1 --json"
    status, out, err = cli(f"verify probe {flags}", *hardfloat(tmp_path))
    assert status == 0, out + err
    assert json.loads(out)["arithmetic"] == {
        "a": "fp16",
        "output": "fp16",
        "lanes": 1,
        "rounding": "up",
        "product": "fp16",
    }


def test_icarus_cannot_read_cvfpu_and_suggests_verilator(cli):
    status, _, err = cli("verify dot --module fpnew_fma_multi --arithmetic bf16 --latency 0", *cvfpu())
    assert status == 2 and "--backend verilator" in err


@full
@pytest.mark.parametrize(("fmt", "rounding"), [("fp16", "nearest_even"), *(("bf16", x) for x in ROUNDINGS)])
def test_cvfpu_fused_under_back_pressure(cli, tmp_path, fmt, rounding):
    flags = design(tmp_path, a=fmt, rounding=rounding)
    flags += f" --tie src_fmt_i={CVFPU_FORMATS[fmt]} --tie rnd_mode_i={ROUNDINGS[rounding]}"
    status, out, err = cli(f"verify dot {CVFPU} {CVFPU_FUSED} {flags}", *cvfpu())
    assert status == 0 and "results took from 3 to" in out, out + err


@full
@pytest.mark.parametrize("rounding", ["nearest_even", "down"])
def test_cvfpu_unfused_under_back_pressure(cli, tmp_path, rounding):
    (tmp_path / "mac.sv").write_text(CVFPU_UNFUSED)
    flags = design(tmp_path, a="bf16", rounding=rounding, product="fp32")
    flags += f" --module mac --tie rnd_mode_i={ROUNDINGS[rounding]}"
    status, out, err = cli(f"verify dot mac.sv {CVFPU} {flags}", *cvfpu())
    assert status == 0, out + err
