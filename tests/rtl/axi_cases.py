"""The cocotb tests that test_axi_bus.py runs on each design."""

import json
import os
from dataclasses import replace

import cocotb
import numpy as np
from axi_bench import Bench
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiResp

from macgrid import Design, Epilogue
from macgrid.golden.epilogue import attach
from macgrid.sim.image import Image, Matrix, lay_out
from macgrid.spec.registers import DESCRIPTOR, MAP_VERSION, REGISTERS, Error
from macgrid.verify.stimulus import random_product

DESIGN = Design(**json.loads(os.environ["MACGRID_DESIGN"]))
IDLE = {"busy": 0, "full": 0, "done": 0, "error": 0}
case = cocotb.test(timeout_time=400, timeout_unit="us")


def operands(bench, m, n, k, **changes):
    return replace(random_product(bench.rng, DESIGN.modes[-1], m, n, k), **changes)


def load(bench, *products, image=None):
    """Place the products at odd addresses and strides, with guard bytes between the rows. Returns (job, operands)s."""
    image = image or Image(1, start=64, rng=bench.rng)
    pairs = [(lay_out(image, each, DESIGN), each) for each in products]
    bench.load(image)
    return pairs


async def run(bench, *pairs, spoilt=()):
    for first in range(0, len(pairs), DESIGN.queue):
        queued = pairs[first : first + DESIGN.queue]
        for each, _ in queued:
            await bench.start(each)
        assert [await bench.collect() for _ in queued] == [Error.NONE] * len(queued)
    bench.check(*pairs, spoilt=spoilt)


@case
async def edges(dut):
    bench = await Bench.started(dut)
    await run(bench, *load(bench, operands(bench, 17, 40, 3)))
    assert all(bench.monitor.stalls.values()), "a channel never stalled, so its stability went unchecked"
    assert bench.monitor.most_reads_open >= 4
    for counter, channel in (("bytes_read_low", "m_axi_ar"), ("bytes_written_low", "m_axi_aw")):
        assert (
            await bench.read(counter) == bench.monitor.beats(channel) * DESIGN.accelerator.bus_bytes * DESIGN.counters
        )


@case
async def transposes(dut):
    bench, k = await Bench.started(dut), DESIGN.accelerator.blocks.square.k + 3
    turns = [(True, False), (False, True), (True, True)]
    await run(bench, *load(bench, *(operands(bench, 5, 6, k, transposed=turn) for turn in turns)))


@case
async def epilogue(dut):
    bench = await Bench.started(dut)
    plain = operands(bench, 6, 7, 5)
    if plain.arithmetic.is_integer:
        plain = replace(plain, c=np.broadcast_to(plain.c[:1] % 1000, plain.c.shape))  # A bias that saturates nothing.
        step = Epilogue(multiplier=bench.rng.uniform(0.001, 0.01, 7), zero_point=-3, clamp=(-100, 90))
    else:
        step = Epilogue(relu=True, output="bf16")
    await run(bench, *load(bench, attach(plain, step)))


@case
@cocotb.parametrize(matrix=["a", "d"])
async def boundary(dut, matrix):
    """8 KiB from 0x0FF0. The monitor fails on any burst that crosses."""
    bench = await Bench.started(dut, pauses=0.05)
    if matrix == "a":
        product = operands(bench, 32, 1, 256 * 8 // DESIGN.modes[-1].a.stored_bits)
        [(placed, _)] = load(bench, product, image=Image(1, start=0x0FF0))
    else:
        product = operands(bench, 32, 64, 1, c=np.zeros((32, 64), np.uint32))
        [(placed, _)] = load(bench, product, image=Image(1, start=0x4000))
        placed = replace(
            placed, registers=placed.registers | {"d_address": 0x0FF0}, d=Matrix(0x0FF0, 256, (32, 64), 32)
        )
    assert (placed.registers[f"{matrix}_address"], placed.registers[f"{matrix}_stride"] * 32) == (0x0FF0, 8192)
    await run(bench, (placed, product))
    bursts = bench.monitor.bursts["m_axi_ar" if matrix == "a" else "m_axi_aw"]
    assert {0x1000, 0x2000} <= {burst.start for burst in bursts} & {burst.stop for burst in bursts}


@case
@cocotb.parametrize(matrix=["b", "d"], response=["SLVERR", "DECERR"])
async def bus_error(dut, matrix, response):
    bench = await Bench.started(dut)
    (bad, _), good = load(
        bench, operands(bench, DESIGN.accelerator.blocks.square.m + 1, 5, 3), operands(bench, 3, 5, 4)
    )
    address = bad.registers[f"{matrix}_address"] + bad.registers[f"{matrix}_stride"]
    bench.store.faulty, bench.response = range(address, address + 1), AxiResp[response]
    await bench.write("interrupt", 1)
    await bench.start(bad)
    if DESIGN.queue > 1:  # The next job then loads while this one fails.
        await bench.start(good[0])
    assert await bench.finished() == Error[f"{'WRITE' if matrix == 'd' else 'READ'}_{response}"]
    assert dut.irq.value
    await bench.control(acknowledge=1)
    if DESIGN.queue == 1:
        await bench.start(good[0])
    assert await bench.collect() == Error.NONE
    bench.check(good, spoilt=[bad])


@case
async def bad_descriptor(dut):
    bench = await Bench.started(dut)
    [pair] = load(bench, operands(bench, 3, 4, 5))
    await bench.write("interrupt", 1)
    for error, change in {
        Error.SIZE: {"k": 0},
        Error.ALIGNMENT: {"d_address": pair[0].d.address + 1},
        Error.OVERLAP: {"d_stride": 12},
        Error.UNSUPPORTED: {"flags": 1 << 31},
    }.items():
        await bench.start(pair[0], **change)
        assert (await bench.finished(), dut.irq.value) == (error, 1)
        await bench.control(acknowledge=1)
    assert not any(bench.monitor.bursts.values())
    await run(bench, pair)


@case
async def interrupt(dut):
    bench = await Bench.started(dut)
    [pair] = load(bench, operands(bench, 3, 4, 5))

    async def irq_after(write):
        await write
        await ClockCycles(dut.clk, 3)
        return dut.irq.value

    assert not await irq_after(bench.write("interrupt", 1))
    assert not await irq_after(bench.start(pair[0]))
    await RisingEdge(dut.irq)
    bench.check(pair)  # By now every write has been answered.
    assert not await irq_after(bench.write("interrupt", 0))
    assert await irq_after(bench.write("interrupt", 1))
    assert not await irq_after(bench.control(acknowledge=1))
    assert await bench.fields("status") == IDLE


@case
async def full_queue(dut):
    bench = await Bench.started(dut)
    *pairs, refused = load(bench, *(operands(bench, 2, 3, 2) for _ in range(DESIGN.queue + 1)))
    for each, _ in pairs:
        assert not (await bench.fields("status"))["full"]
        await bench.start(each)
    await bench.describe(refused[0].registers)
    await bench.finished()
    await bench.control(AxiResp.SLVERR, start=1, acknowledge=1)
    assert (await bench.fields("status"))["full"]
    assert [await bench.collect() for _ in pairs] == [Error.NONE] * len(pairs)
    await bench.control(acknowledge=1)  # One too many does nothing.
    assert await bench.fields("status") == IDLE
    bench.check(*pairs)
    await bench.control(start=1)
    assert await bench.collect() == Error.NONE
    bench.check(*pairs, refused)


@case
async def registers(dut):
    bench = await Bench.started(dut)
    built = {name: getattr(DESIGN, name) for name in ("transposes", "epilogue", "counters", "queue")}
    assert await bench.fields("features") == built | {"modes": len(DESIGN.modes)}
    assert await bench.fields("array") == {"rows": DESIGN.rows, "cols": DESIGN.cols}

    expected = bytearray(bench.rng.bytes(4 * len(DESCRIPTOR)))
    await bench.host.write(DESCRIPTOR[0].offset, bytes(expected))
    for register, (at, size) in enumerate([(0, 1), (1, 1), (2, 1), (3, 1), (0, 2), (1, 2), (2, 2), (1, 3), (3, 2)]):
        first = 4 * register + at
        expected[first : first + size] = part = bench.rng.bytes(size)
        await bench.host.write(DESCRIPTOR[0].offset + first, part)
    for offset in (REGISTERS["version"].offset, REGISTERS["control"].offset + 1, 0x840):
        assert (await bench.host.write(offset, b"\xff" * 3)).resp == AxiResp.OKAY
    assert (await bench.host.read(DESCRIPTOR[0].offset, len(expected))).data == expected
    assert await bench.host.read_dword(0x840) == 0
    assert await bench.fields("version") == dict(zip(("major", "minor"), MAP_VERSION, strict=True))
    assert await bench.fields("status") == IDLE


@case
@cocotb.parametrize(during=["reading", "writing"])
async def reset(dut, during):
    bench = await Bench.started(dut)
    (cut, _), pair = load(bench, operands(bench, 17, 9, 5), operands(bench, 5, 4, 6))
    await bench.write("interrupt", 1)
    await bench.start(cut)
    monitor = bench.monitor
    while not (monitor.reads_open > 2 if during == "reading" else monitor.beats_written > 4 and monitor.writes_open):
        await RisingEdge(dut.clk)
    await bench.reset()
    assert (await bench.fields("status"), await bench.read("m"), await bench.read("interrupt")) == (IDLE, 0, 0)
    assert not any(monitor.bursts.values())
    await run(bench, pair, spoilt=[cut])
