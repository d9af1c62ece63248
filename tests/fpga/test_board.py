"""The real host code against simulated boards, through a pseudo-terminal or straight at the UART."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import macgrid
from boards import Wire, served, simulated
from macgrid.fpga.board import link as link_module
from macgrid.fpga.board.boards import BOARDS
from macgrid.fpga.board.description import PREAMBLE, Description, settled
from macgrid.fpga.board.host import Host
from macgrid.fpga.board.link import Link, open_link
from macgrid.fpga.board.protocol import CONTROL, ESCAPE, FLAG, MEMORY, STREAMS
from macgrid.fpga.board.simulated import SimulatedBoard, pseudo_terminal
from macgrid.golden.epilogue import attach
from macgrid.golden.product import product
from macgrid.spec.registers import REGISTERS
from macgrid.verify.stimulus import random_product
from support import ROOT, quick

ACCELERATOR = macgrid.Design(("int8", "bf16"), 2, 2, top="accelerator", bus_bits=64)
CORE = macgrid.Design("int8", 2, 2)


FAULTS = {
    "lost": lambda _: b"",
    "flipped": lambda byte: bytes([byte[0] ^ 0x10]),
    "doubled": lambda byte: 2 * byte,
    "flag": lambda _: bytes([FLAG]),
    "escape": lambda _: bytes([ESCAPE]),
}


@pytest.fixture
def connect(monkeypatch):
    def connect(design, capacity):
        wire = Wire(simulated(design, capacity))
        monkeypatch.setattr(link_module, "time", wire)
        monkeypatch.setattr(link_module, "PATIENCE_SECONDS", 0.02)
        return Host(Link(wire)), wire

    return connect


def multiply_and_check(host, operands):
    run, words = host.multiply(operands)
    np.testing.assert_array_equal(words, product(operands))
    return run


@pytest.mark.parametrize(
    ("design", "capacity", "mnk"),
    quick(
        [
            (ACCELERATOR, 512, (9, 11, 21)),
            (
                macgrid.Design("b200-nvfp4-fp32", 1, 1, "os", top="accelerator", bus_bits=32, epilogue=False),
                512,
                (3, 2, 208),
            ),
            (CORE, 16, (9, 7, 13)),
            (macgrid.Design("int4", 3, 3, accumulator_depth=4), 64, (19, 7, 20)),
            (macgrid.Design(("fp16", "e4m3"), 3, 1, "os"), 32, (7, 9, 19)),
        ],
        [0, 2, 3],
    ),
    ids=lambda value: f"{value.name}-{value.dataflow}-{value.top}" if isinstance(value, macgrid.Design) else "",
)
def test_split_products_match_golden(connect, rng, design, capacity, mnk):
    host, _ = connect(design, capacity)
    for mode in host.design.modes:
        operands = random_product(rng, mode, *mnk)
        multiply_and_check(host, operands)
        assert host._part_size(operands)[2] < mnk[2]
    assert host.jobs > 2 and host.link.retries == 0


def test_the_epilogue_follows_the_last_part_of_k(connect, rng):
    host, _ = connect(ACCELERATOR, 512)
    after = macgrid.Epilogue(multiplier=np.linspace(0.001, 0.004, 11), zero_point=-9, relu=True, a_zero_point=3)
    operands = random_product(rng, ACCELERATOR.modes[0], 9, 11, 21)
    multiply_and_check(host, attach(replace(operands, c=operands.c % 1000), after))
    with pytest.raises(macgrid.MacgridError, match="belongs to the accelerator"):
        connect(CORE, 16)[0].multiply(attach(operands, after))


def test_a_core_is_fed_at_its_own_speed(connect, rng):
    run = multiply_and_check(connect(CORE, 16)[0], random_product(rng, CORE.modes[0], 4, 4, 4))
    assert 0 <= run.cycles - macgrid.golden.cycles(4, 4, 4, design=CORE) <= 8


@pytest.mark.parametrize(("design", "capacity"), [(ACCELERATOR, 512), (CORE, 16)], ids=["accelerator", "core"])
def test_a_noisy_line_gives_the_right_matrix(connect, rng, design, capacity):
    host, wire = connect(design, capacity)
    for way, faults in wire.faults.items():
        places = wire.moved[way] + np.cumsum(rng.integers(100, 700, 200))
        faults |= {int(at): rng.choice(list(FAULTS.values())) for at in places}
    multiply_and_check(host, random_product(rng, design.modes[0], 9, 7, 13))
    assert host.link.retries >= 10


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("way", ["to", "from"])
def test_a_start_happens_once_whichever_field_is_hit(connect, way, fault):
    host, wire = connect(ACCELERATOR, 512)
    link, control, status = host.link, REGISTERS["control"], REGISTERS["status"]
    host._driver.settle()
    link.write_words(CONTROL + REGISTERS["m"].offset // 4, 0)  # Such a job ends at once.
    for at in (0, 1, 3, 4, 6, 9, 12, 13, 16, 17):  # Each field, and both flags.
        wire.faults[way] = {wire.moved[way] + at: FAULTS[fault]}
        for bit, done in (("start", 1), ("acknowledge", 0)):
            link.write_words(CONTROL + control.offset // 4, control.encode(**{bit: 1}))
            assert status.decode(link.read_word(CONTROL + status.offset // 4))["done"] == done
    assert link.retries >= 5


def test_a_write_whose_number_the_last_host_used_is_carried_out(connect):
    host, wire = connect(ACCELERATOR, 512)
    host.link.write_words(MEMORY, 1)
    link = Link(wire)
    link._sequence = host.link._sequence - 1
    link.write(MEMORY, special := bytes([FLAG, ESCAPE, FLAG ^ 0x20, ESCAPE, ESCAPE ^ 0x20, FLAG, FLAG, ESCAPE]))
    assert link.read(MEMORY, 2) == special


def test_jobs_that_an_earlier_host_left_are_seen_off(connect, rng):
    host, _ = connect(ACCELERATOR, 512)
    host.link.write_words(CONTROL + REGISTERS["m"].offset // 4, 0)
    for _ in range(ACCELERATOR.queue):
        host.link.write_words(CONTROL + REGISTERS["control"].offset // 4, REGISTERS["control"].encode(start=1))
    multiply_and_check(connect(ACCELERATOR, 512)[0], random_product(rng, ACCELERATOR.modes[0], 3, 3, 3))


@pytest.mark.parametrize(("fault", "message"), [("lost", "stopped answering"), ("flipped", "only damaged answers")])
def test_a_broken_line_is_an_error(connect, rng, fault, message):
    host, wire = connect(CORE, 16)
    wire.faults["from"] = dict.fromkeys(range(10_000), FAULTS[fault])
    with pytest.raises(macgrid.MacgridError, match=message):
        host.multiply(random_product(rng, CORE.modes[0], 9, 7, 13))


def test_a_description_rebuilds_its_design():
    own = macgrid.Arithmetic(macgrid.Format(3, 4, specials="none"), lanes=4, kept_bits=12, name="mine")
    for arithmetic in (own, ("int8", "bf16"), *macgrid.PRESETS):
        design = macgrid.Design(arithmetic, 2, 3, "os", top="accelerator", queue=2, counters=False)
        rebuilt = Description.from_rom(BOARDS["ulx3s-85f"].holding(design).to_rom()).design
        assert (settled(rebuilt), rebuilt.name) == (settled(design), design.name)
    with pytest.raises(macgrid.MacgridError, match="speaks version 99"):
        Description.from_rom(PREAMBLE.pack(99, 0))
    with pytest.raises(macgrid.MacgridError, match="cannot understand"):
        Description.from_rom(PREAMBLE.pack(1, 4) + b"junk")


def test_flags_may_agree_with_the_board_and_not_contradict_it(cli, tmp_path):
    (tmp_path / "os.toml").write_text('dataflow = "os"')
    with served(simulated(ACCELERATOR, 512)) as path:
        command = f"matmul --random 5x9x12 --port {path}"
        status, out, err = cli(command, "--arithmetic", "bf16", "--array", "2x2", "--relu", "--json")
        report = json.loads(out)
        assert (status, report["mode"], report["top"], report["matches_golden"]) == (0, "bf16", "accelerator", True)
        for flags, message in {
            "": "choose one for the product",
            "--arithmetic fp16": "arithmetic int8,bf16 and not fp16",
            "--array 2x4": "cols 2 and not 4",
            "--top core": "top accelerator and not core",
            "--design os.toml": "dataflow ws and not os",
            "--latency 5": "not for --port",
        }.items():
            status, _, err = cli(f"{command} {flags}")
            assert status == 2 and message in err


def test_a_rate_beyond_the_boards_serial_chip_is_refused(cli):
    with served(SimulatedBoard(Description("ulx3s-85f", CORE, 16, 75))) as path:
        command = f"matmul --random 2x2x2 --port {path} --baud"
        assert cli(command, 3_000_000)[0] == 0
        status, _, err = cli(command, 4_000_000)
        assert status == 2 and "stops at 3,000,000 baud" in err


def test_silence_at_a_high_rate_names_the_limit(cli, monkeypatch):
    monkeypatch.setattr(link_module, "PATIENCE_SECONDS", 0.002)
    with pseudo_terminal() as (_, path):
        status, _, err = cli("matmul --random 2x2x2 --baud 4000000 --port", path)
    assert status == 2 and "the serial chip of ulx3s-85f stops at 3,000,000" in err


def test_ports_that_are_missing_busy_or_silent(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(link_module, "PATIENCE_SECONDS", 0.002)
    (tmp_path / "file").touch()

    def error(port):
        status, _, err = cli("matmul --random 2x2x2 --port", port)
        assert status == 2
        return err

    assert "no such device" in error("absent")
    assert "no serial port" in error("file")
    with pseudo_terminal() as (_, path):
        assert "does not answer" in error(path)
        with open_link(path):
            assert "another program" in error(path)
    monkeypatch.setitem(sys.modules, "serial", None)
    assert "extra `fpga`" in error("absent")


def test_the_board_command_serves_host_after_host(cli):
    flags = ["--board", "icebreaker", "--dataflow", "os", "--pe", f"{ROOT}/examples/own_pe.py:NibblePE"]
    with subprocess.Popen(
        [sys.executable, "-m", "macgrid", "board", *flags], stdout=subprocess.PIPE, text=True
    ) as board:
        try:
            path = board.stdout.readline().strip()
            for size in ("7x6x5", "1x1x300"):
                status, out, err = cli("matmul --random", size, "--port", path)
                assert status == 0 and "results match" in out and f"icebreaker at {path}, 24 MHz" in out, err
        finally:
            board.send_signal(signal.SIGTERM)


def test_a_core_that_is_reset_in_mid_job_gives_no_matrix(rng, monkeypatch):
    wire = Wire(SimulatedBoard(Description("test", CORE, 64, 75)))
    monkeypatch.setattr(link_module, "time", wire)
    link = Link(wire)
    host, start = Host(link), link.write_words

    def start_and_reset(*words):
        start(*words)
        wire.board = SimulatedBoard(Description("test", CORE, 64, 75))

    monkeypatch.setattr(link, "write_words", start_and_reset)
    with pytest.raises(macgrid.MacgridError, match="forgotten its job"):
        host.multiply(random_product(rng, CORE.arithmetic, 3, 3, 3), lambda _: None)


def test_the_host_learns_to_wait_for_a_slow_board(rng, monkeypatch):
    wire = Wire(SimulatedBoard(Description("test", CORE, 256, 75)))
    monkeypatch.setattr(wire, "monotonic", lambda: 8 * wire.now)
    monkeypatch.setattr(link_module, "time", wire)
    link = Link(wire)
    link.read(0, 10 * 255)
    assert link.retries == 0
    link.write(STREAMS["a"], bytes(4 * 10 * 255))
    assert 0 < link.retries < 8
