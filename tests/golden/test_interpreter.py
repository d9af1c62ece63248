"""The interpreter refuses what has no defined result, and commands keep their encoding."""

import hashlib

import numpy as np
import pytest

from macgrid import Chip, Design
from macgrid.compiler.waits import with_waits
from macgrid.golden.chip.interpreter import interpret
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


def test_every_field_is_where_version_1_has_it():
    places = [(number, x.name, x.start, x.width) for kind, number in c.KINDS.items() for x in flat_fields(kind)]
    assert (c.VERSION, hashlib.sha256(repr(places).encode()).hexdigest()[:16]) == (1, "43e7e863f04b86d8")
