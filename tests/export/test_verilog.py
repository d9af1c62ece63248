import re
import subprocess
from pathlib import Path

import pytest

from macgrid import Design, MacgridError
from macgrid.export import export

STREAMS = [f"{stream}_{port}" for stream in "abcd" for port in ("valid", "ready", "data")]
PORTS = {
    "pe": ["clk", "a", "b", "c", "d"],
    "core": ["clk", "rst", "job_valid", "job_ready", "job_m", "job_n", "job_k", *STREAMS],
}


PORTS["mma"] = ["clk", "rst", "job_valid", "job_ready", "job_k", *STREAMS]
ADDRESS = "id addr len size burst lock cache prot"
CHANNELS = {"m_axi_aw": ADDRESS, "m_axi_w": "data strb last", "m_axi_b": "id resp"}
CHANNELS |= {"m_axi_ar": ADDRESS, "m_axi_r": "id data resp last"}
CHANNELS |= {"s_axil_aw": "addr prot", "s_axil_w": "data strb", "s_axil_b": "resp"}
CHANNELS |= {"s_axil_ar": "addr prot", "s_axil_r": "data resp"}
PORTS["accelerator"] = ["clk", "rst", "irq"]
PORTS["accelerator"] += [name + port for name, ports in CHANNELS.items() for port in f"valid ready {ports}".split()]
BARE = {"queue": 1, "transposes": False, "epilogue": False, "counters": False}
DESIGNS = [
    *(Design(name, top="pe") for name in ("int8", "bf16", "h100-e4m3-fp16-viafp16", "b200-nvfp4-fp32")),
    *(Design(*shape, flow) for shape in (("int8", 1, 1), ("uint8", 2, 14), ("bf16", 16, 1)) for flow in ("ws", "os")),
    Design(("int8", "fp16", "bf16"), 2, 2),
    Design("v100-fp16-fp32", 4, 4, top="mma"),
    Design("int8", 4, 4, top="mma", k=4, sparse=True),
    Design("bf16", 2, 2, top="accelerator"),
    Design("int4", 1, 1, "os", top="accelerator", bus_bits=64, **BARE),
]


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: f"{design.name}-{design.top}-{design.dataflow}")
def test_names_are_stable_and_both_simulators_accept_the_files_without_a_warning(tmp_path, design):
    files, top = export(design), design.top
    more = ["job_mode"] * (len(design.modes) > 1)
    more += ["meta_valid", "meta_ready", "meta_data", "d_invalid"] * design.sparse
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    header = re.search(rf"module macgrid_{top} \((.*?)\);", files[f"macgrid_{top}.v"], re.S)[1]
    assert sorted(re.findall(r"put (?:wire|reg) (?:\S+\] )?(\w+)", header)) == sorted(PORTS[top] + more)
    assert "net_signal" not in files[f"macgrid_{top}.v"], "Amaranth could not infer the name of a signal"
    assert "Yosys" not in files[f"macgrid_{top}.v"]
    sources = [file for file in files if file.endswith(".v")]
    strict = f"verilator --lint-only -Wall macgrid_{top}.vlt"
    for command in ("iverilog -g2005 -o out", "iverilog -g2012 -o out", "verilator --lint-only", strict):
        result = subprocess.run([*command.split(), *sources], cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")


def test_the_cell_is_written_once_and_nothing_depends_on_the_machine():
    files = export(Design("bf16", 8, 8), "npu")
    modules = re.findall(r"^module (\S+?) ?[(#]", "".join(files.values()), re.M)
    assert {"npu_core", "npu_core_mesh", "npu_core_cell", "npu_ram"} <= set(modules)
    assert len(modules) < 14 and all(re.fullmatch(r"npu_\w+", module) for module in modules)
    assert files == export(Design("bf16", 8, 8), "npu")
    assert ".py" not in files["npu_core.v"]


@pytest.mark.parametrize("dataflow", ["ws", "os"])
def test_a_large_array_is_hardly_longer_than_a_small_one_and_has_only_plain_names(dataflow):
    small, large = (export(Design("int8", size, size, dataflow))["macgrid_core.v"] for size in (16, 128))
    assert len(large) < 1.5 * len(small) < 100_000
    assert large.isascii() and not re.search(r"\\|\b_\d+_\b", large)
    assert max(map(len, large.splitlines())) < 130


def test_modules_are_named_after_their_class_or_their_place():
    verilog = export(Design("int8", 2, 2, top="accelerator"))["macgrid_accelerator.v"]
    modules = re.findall(r"^module macgrid_accelerator_(\w+)", verilog, re.M)
    assert {"planner", "a_feeder_skid", "epilogue_lane", "drain_epilogue_mesh", "core_grid_mesh"} <= set(modules)
    assert [module for module in modules if re.search(r"_\d+$", module)] == []


def test_an_export_without_initial_values_starts_no_register(cli):
    for flag, has_values in (("", True), ("--no-initial-values", False)):
        cli(f"export --array 2x2 --out out {flag}")
        verilog = Path("out/macgrid_core.v").read_text()
        assert bool(re.search(r"^ *initial |\breg .*=", verilog, re.M)) == has_values


def test_a_prefix_is_only_a_name():
    with pytest.raises(MacgridError, match="no Verilog name"):
        export(Design(), "x(); endmodule")
