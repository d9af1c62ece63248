"""A chip on a simulated board, with its SDRAM."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
import torch
from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

import macgrid
from boards import Wire, served, simulated
from chips import as_module
from macgrid import Chip, Design, MacgridError, Memory
from macgrid.fpga.board import link as link_module
from macgrid.fpga.board import sdram
from macgrid.fpga.board.boards import BOARDS
from macgrid.fpga.board.chip_host import ChipHost
from macgrid.fpga.board.description import PREAMBLE, Description
from macgrid.fpga.board.host import Host
from macgrid.fpga.board.link import Link
from macgrid.fpga.board.protocol import MEMORY, SDRAM_PAGE
from macgrid.fpga.board.sdram_model import RULES, SdramModel
from macgrid.fpga.board.simulated import SimulatedBoard
from macgrid.spec import commands
from macgrid.spec.chip_registers import ProgramError
from macgrid.study.chip.program import ENTRY
from support import ROOT, trace

ULX3S = BOARDS["ulx3s-85f"]
TINY_MODELS = ROOT.parent / "shared/tiny"
CORE = Design("int8", 2, 2)
CHIP = Chip(Design("bf16", 2, 2), vector_lanes=2, sram=4096, memory=Memory(bandwidth=8))


@cache
def board(chip=CHIP, **options):
    return SimulatedBoard(ULX3S.holding(chip), **options)


@pytest.fixture
def connect(monkeypatch):
    def connect(simulated_board):
        wire = Wire(simulated_board)
        monkeypatch.setattr(link_module, "time", wire)
        return Link(wire)

    return connect


def check_a_model(host):
    """Its activations do not fit the SRAM, so loads, stores and commands share the SDRAM."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(9, 40), torch.nn.ReLU(), torch.nn.Linear(40, 5))
    inputs = torch.randn(3, 30, 9)
    program = macgrid.compile(as_module(model), (inputs[0],), chip=host.chip)
    expected = [program.run(x, backend="golden").outputs[0] for x in inputs]
    assert program._machine.executables[0].regions["scratch"]
    for x, y, checked in zip(inputs.numpy(), expected, (True, False, False), strict=True):
        before = host.link.port.moved["to"]
        (output,), profile = program._machine.run(ENTRY, [x], backend="jit", checked=checked, board=host)
        np.testing.assert_array_equal(output, y)
    assert host.link.port.moved["to"] - before < 2 * x.nbytes + 1000, "only the input is sent again"
    estimate = program.estimate()
    assert profile.cycles > estimate.cycles and profile.counters["computing"] == estimate.counters["computing"]


@pytest.mark.full
@pytest.mark.parametrize(("bandwidth", "delay"), [(8, 9), (4, 2), (32, 14), (128, 7)])
def test_a_model_runs_again_and_again_on_any_bus_and_any_pads(connect, bandwidth, delay):
    check_a_model(ChipHost(connect(board(replace(CHIP, memory=Memory(bandwidth)), sdram_delay=delay))))


@pytest.mark.full
def test_cores_share_the_sdram(connect):
    check_a_model(ChipHost(connect(board(replace(CHIP, cores=3)))))


def test_a_board_has_one_channel_and_no_link():
    held = ULX3S.holding(replace(CHIP, cores=2))
    told = type(held).from_rom(held.to_rom()).chip
    assert (told.cores, told.link, told.memory) == (2, None, held.chip.memory)
    with pytest.raises(MacgridError, match="has one channel of SDRAM, not 2"):
        ULX3S.holding(replace(CHIP, memory=Memory(8, channels=2)))


@pytest.mark.full
def test_an_sdram_that_cannot_be_read_is_named(connect):
    with pytest.raises(MacgridError, match="does not read back"):
        ChipHost(connect(board(sdram_delay=40)))


@pytest.mark.full
def test_the_model_command_runs_a_file_on_the_board(cli, tmp_path):
    nodes = [onnx.helper.make_node("MatMul", ["x", "w"], ["h"]), onnx.helper.make_node("Relu", ["h"], ["y"])]
    x, w = np.random.default_rng(0).integers(-4, 5, (2, 6, 6)).astype(np.float32)
    ends = ([onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape)] for name in "xy")
    graph = onnx.helper.make_graph(nodes, "net", *ends, [onnx.numpy_helper.from_array(w, "w")])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", x)

    with served(board()) as path:
        command = f"model net.onnx --port {path} --input x.npy"
        status, out, err = cli(f"{command} --out y.npy --json")
        assert status == 0, err
        report = json.loads(out)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), (x @ w).clip(0))
        assert (report["backend"], report["sources"]["cycles"], report["matches_golden"]) == ("board", "board", True)
        assert report["cycles"] == report["counters"]["cycles"] > 100 and report["clock_mhz"] == 75

        same_chip = "--chip edge --array 2x2 --vector-lanes 2 --sram 4K --bandwidth 8"
        assert f"ulx3s-85f at {path}, 75 MHz" in cli(f"{command} {same_chip}")[1]
        for flags, message in {
            "--chip tiny": "the flags ask for a 8x8 int8",
            f"{same_chip} --axprot 1": "the flags ask for other options",
            "--array 2x2": "leave the design flags out",
            "--trace run.json": "not for --port",
        }.items():
            status, _, err = cli(f"{command} {flags}")
            assert status == 2 and message in err
    assert "give its --port" in cli("model net.onnx --chip edge --baud 9600")[2]


@pytest.mark.full
@pytest.mark.skipif(not TINY_MODELS.is_dir(), reason="MLPerf Tiny's models are not in ../shared/tiny")
@pytest.mark.parametrize("name", ["kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "ad01_int8"])
def test_mlperf_tiny_on_the_tiny_chip_gives_tflite_micros_bits(cli, tmp_path, rng, name):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    path = TINY_MODELS / f"{name}.tflite"
    micro = runtime.Interpreter.from_file(str(path), arena_size=1 << 20)
    x = rng.integers(-40, 40, micro.get_input_details(0)["shape"], np.int8)
    micro.set_input(x, 0)
    micro.invoke()
    np.save(tmp_path / "x.npy", x)
    with served(board(macgrid.CHIPS["tiny"])) as port:
        status, out, err = cli(f"model --chip tiny --port {port} --input x.npy --out y.npy", path)
    assert status == 0 and "all memory matches" in out, err
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), micro.get_output(0))


def test_every_address_bit_counts(connect):
    link = ChipHost(connect(board())).link
    places = [divmod(word, 1 << 20) for word in (0, *(1 << bit for bit in range(23)))]
    for number, (page, offset) in enumerate(places):
        link.write_words(SDRAM_PAGE, page)
        link.write_words(MEMORY + offset, 0x01010101 * number + 0x00102030)
    for number, (page, offset) in enumerate(places):
        link.write_words(SDRAM_PAGE, page)
        assert link.read_word(MEMORY + offset) == 0x01010101 * number + 0x00102030


def test_a_state_beside_a_new_input_is_not_sent_again(connect):
    host = ChipHost(connect(board()))
    memory, nothing = np.zeros(1024, np.uint8), commands.Launch(0, 0, (0,) * commands.SCALARS)
    host.run(memory, nothing, range(0), 0, print)
    host.link.write_words(MEMORY + 31, 7)  # As a program would leave it.
    memory[129] = 1
    host.run(memory, nothing, range(0), 0, print)
    assert host.link.read(MEMORY + 31, 2) == bytes([7, 0, 0, 0, 0, 1, 0, 0])


def test_a_program_that_stops_is_an_error_and_the_board_goes_on(connect):
    host = ChipHost(connect(board()))
    launch = commands.Launch(0, 1, (0,) * commands.SCALARS)
    with pytest.raises(ProgramError, match="command 0 with BAD_COMMAND"):
        host.run(np.full(commands.COMMAND_BYTES, 0xFF, np.uint8), launch, range(0), 0, print)
    assert host.run(np.zeros(128, np.uint8), replace(launch, commands=0), range(0), 0, print)["computing"] == 0
    with pytest.raises(MacgridError, match="needs 33,554,560 bytes of memory, and the board has 33,554,432"):
        host.run(np.zeros(sdram.SIZE + 128, np.uint8), launch, range(0), 0, print)


def test_a_host_names_a_board_of_the_wrong_kind(connect, monkeypatch):
    with pytest.raises(MacgridError, match="holds a chip"):
        Host(connect(board()))
    with pytest.raises(MacgridError, match=r"2x2 int8 ws core.*needs a chip"):
        ChipHost(connect(simulated(CORE, 16)))
    monkeypatch.setattr(commands, "VERSION", commands.VERSION + 1)
    with pytest.raises(MacgridError, match="takes other commands"):
        ChipHost(connect(board()))


def test_only_what_version_1_cannot_say_takes_version_2():
    narrow = Design("int8", 2, 2, top="accelerator", epilogue_lanes=1, axprot=2)
    for held, version in ((CORE, 1), (Design(top="accelerator"), 1), (narrow, 2), (macgrid.CHIPS["tiny"], 2)):
        rom = ULX3S.holding(held).to_rom()
        rebuilt = Description.from_rom(rom)
        assert PREAMBLE.unpack_from(rom)[0] == version
        assert str((rebuilt.chip or rebuilt.design).hardware) == str(held.hardware)
    assert Description.from_rom(ULX3S.holding(narrow).to_rom()).design.hardware == narrow.hardware
    assert (rebuilt.chip.capacity, rebuilt.chip.hardware.axi) == (32 << 20, held.hardware.axi)


class Exerciser(wiring.Component):
    """A controller and the model, with an access in every cycle."""

    access: In(sdram.ACCESS.size)
    broken: Out(len(RULES))

    def __init__(self, controller, clock_mhz):
        self.controller, self.clock_mhz = controller, clock_mhz
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        m.submodules.controller = self.controller
        m.submodules.model = model = SdramModel(self.clock_mhz)
        wiring.connect(m, self.controller.pins, model.pins)
        m.d.comb += self.controller.i.payload.eq(self.access)
        m.d.comb += self.controller.i.valid.eq(1)
        m.d.comb += self.broken.eq(model.broken)
        return m


def broken_rules(rng, controller, clock_mhz):
    cycles = 40_000
    accesses = rng.integers(1 << sdram.ACCESS.size, size=cycles, dtype=np.uint64)
    accesses = accesses[np.cumsum(rng.random(cycles) < 0.1)] ^ (rng.random(cycles) < 0.05)  # Bit 0 is `write`.
    bits = int(np.ravel(trace(Exerciser(controller, clock_mhz), {"access": accesses[:, None]}, cycles)["broken"])[-1])
    return {rule for bit, rule in enumerate(RULES) if bits >> bit & 1}


@pytest.mark.parametrize("clock_mhz", [12.5, 75, 100])
def test_the_controller_keeps_the_parts_rules(rng, clock_mhz):
    assert broken_rules(rng, sdram.SdramController(clock_mhz), clock_mhz) == set()


def test_the_model_sees_each_time_that_is_too_short(rng, monkeypatch):
    monkeypatch.setattr(sdram, "_TURNAROUND", 2)
    hasty = sdram.SdramController(30)
    hasty._refresh_interval = 3000
    assert broken_rules(rng, hasty, 200) == {"start", "tRP", "tRCD", "tRAS", "tWR", "tRFC", "tREFI", "DQ"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--chip tiny --board icebreaker", "no SDRAM for a chip's memory; use --board ulx3s-85f"),
        ("--chip tiny --clock 125", "up to 100 MHz"),
        ("--chip edge", "the chip does not fit ecp5-85f"),
        ("--sram 4K", "for a chip"),
        ("--latency 3", "for a chip"),
    ],
)
def test_a_chip_that_cannot_go_on_a_board_is_refused_at_once(cli, flags, message):
    status, _, err = cli(f"bitstream --out top.bit {flags}")
    assert status == 2 and message in err
