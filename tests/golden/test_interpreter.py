"""The interpreter refuses what has no defined result, and commands keep their encoding."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest

from macgrid import Chip, Design
from macgrid.compiler.waits import with_waits
from macgrid.golden.chip.interpreter import interpret, interpret_ring
from macgrid.golden.chip.spaces import Refusal
from macgrid.spec import commands as c
from macgrid.spec.lanes import Operation
from macgrid.spec.records import flat_fields

SPEC = Chip(Design("int8", 2, 2), vector_lanes=2, sram=1024).hardware
CODE = 256
LOAD = c.Load(memory=0, sram=8, size=8)
STORE = c.Store(memory=64, sram=8, size=8)


def run(*commands):
    memory = np.concatenate([np.arange(CODE, dtype=np.uint8), np.frombuffer(c.assemble(commands), np.uint8)])
    interpret(SPEC, memory, c.Launch(CODE, len(commands)), blank=range(128, CODE))
    return memory


def test_a_transpose_by_strides_and_a_product():
    transposing = c.Load(size=1, counts=(1, 2, 3), memory_strides=(0, 1, 2), sram=0, sram_strides=(0, 3, 1))
    rows = c.Factor(c.Rows(0, 3))
    product = c.Matmul(m=2, n=2, k=3, a=rows, b=rows, d=c.Rows(16, 8))
    memory = run(*with_waits([transposing, product, c.Store(memory=64, sram=16, size=16)], SPEC))
    a = np.arange(6).reshape(3, 2).T
    np.testing.assert_array_equal(memory[64:80].view(np.int32).reshape(2, 2), a @ a.T)


def test_windows_read_an_image_with_its_padding():
    """Four windows of 2x2 on the image [[0, 1, 2], [3, 4, 5]], which start a line above it and a byte before it."""
    window = c.Window(width=2, line_pitch=3, run=2, runs=1, run_line_pitch=3, before=(3, 1), extent=(6, 3), fill=9)
    ones = [c.Load(memory=1, sram=16 + 5 * at, size=1) for at in range(4)]
    identity = [c.Load(mode=c.Mode.FILL, sram=16, size=16), *ones]
    factors = {"a": c.Factor(c.Rows(0, 2)), "b": c.Factor(c.Rows(16, 4))}
    product = c.Matmul(m=4, n=4, k=4, **factors, d=c.Rows(32, 16), window=window)
    memory = run(*with_waits([c.Load(size=6), *identity, product, c.Store(memory=64, sram=32, size=64)], SPEC))
    patches = memory[64:128].view(np.int32).reshape(4, 4).tolist()
    assert patches == [[9, 9, 9, 0], [9, 9, 1, 2], [9, 0, 9, 3], [1, 2, 4, 5]]


_FAR_WINDOWS = c.Matmul(m=3, n=1, k=1, d=c.Rows(64, 4), window=c.Window(width=1, line_pitch=1 << 27, extent=(1, 1)))
_READS_A_REGISTER = c.Instruction(Operation.OR, 0, (c.Source(c.Origin.REGISTER, 3),))


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ([LOAD, STORE], "command 1 .* races with command 0"),
        ([LOAD, LOAD], "races"),
        ([LOAD, c.Store(memory=64, sram=8, size=9, after=(1,))], "SRAM that nothing wrote"),
        ([c.Load(memory=127, size=2)], "memory that nothing wrote"),
        ([c.Load(size=2, counts=(1, 1, 2), sram_strides=(0, 0, 1))], "overlap"),
        ([LOAD, c.Store(memory=CODE, sram=8, size=8, after=(1,))], "code overlap"),
        ([_FAR_WINDOWS], "windows reach further"),
        ([c.Vector(epilogue=1, end=1)], "nothing defined"),
        ([c.Define(count=1, instructions=(_READS_A_REGISTER,)), c.Vector(epilogue=1, end=1)], "register 3"),
    ],
)
def test_a_program_without_a_defined_result_is_refused(commands, message):
    with pytest.raises(Refusal, match=message):
        run(*commands)


def run_ring(*chips):
    """Each chip is a list of its cores' commands. Chip n's memory counts up from n."""
    spec = replace(SPEC, cores=len(chips[0]))
    memories, launches = [], []
    for number, programs in enumerate(chips):
        length = max(map(len, programs))
        idle = c.Load(size=1, guard=c.NEVER)
        code = b"".join(c.assemble([*each, *[idle] * (length - len(each))]) for each in programs)
        memories.append(np.concatenate([(number + np.arange(CODE)).astype(np.uint8), np.frombuffer(code, np.uint8)]))
        launches.append(c.Launch(CODE, length))
    interpret_ring(spec, memories, launches)
    return memories


def in_order(*commands):
    return list(with_waits(commands, SPEC))


SEND = c.Send(ring=c.Ring.CHIPS, sram=8, size=8)
RECEIVE = c.Receive(ring=c.Ring.CHIPS, sram=16, size=8)


def test_messages_go_to_the_next_chip():
    program = in_order(LOAD, SEND, RECEIVE, replace(STORE, sram=16))
    assert [memory[64] for memory in run_ring([program], [program], [program])] == [2, 0, 1]


def test_a_loaded_scalar_decides_later_guards():
    def stores(least):
        guarded = replace(STORE, guard=c.Guard(c.LOADED_SCALAR, least))
        five = c.Load(mode=c.Mode.FILL, sram=32, size=4, pattern=5)
        return run(*in_order(LOAD, five, c.Load(mode=c.Mode.SCALAR, index=32, size=1), guarded))[64] == 0

    assert (stores(5), stores(6)) == (True, False)


@pytest.mark.parametrize(
    ("chips", "message"),
    [
        ([[in_order(LOAD, SEND)], [[replace(RECEIVE, size=4)]]], "command 0 of chip 1 .* 1 of 8 were sent"),
        ([[[LOAD]], [[RECEIVE]]], "of chip 1 .* no command before it sends"),
        ([[in_order(LOAD, SEND)], [[LOAD]]], "command 1 of chip 0 .* wait for ever"),
        ([[in_order(LOAD, SEND, replace(RECEIVE, sram=8))]] * 2, "wait for ever"),
        ([[in_order(LOAD, *[SEND] * 15, *[RECEIVE] * 15)]] * 2, "wait for ever"),
        ([[in_order(LOAD, STORE), [replace(LOAD, memory=71)]]], "command 1 .* races with command 2, of another core"),
    ],
)
def test_cores_that_could_give_another_result_or_none_are_refused(chips, message):
    with pytest.raises(Refusal, match=message):
        run_ring(*chips)


def test_every_field_is_where_version_1_has_it():
    places = [(number, x.name, x.start, x.width) for kind, number in c.KINDS.items() for x in flat_fields(kind)]
    assert (c.VERSION, hashlib.sha256(repr(places).encode()).hexdigest()[:16]) == (1, "43e7e863f04b86d8")
