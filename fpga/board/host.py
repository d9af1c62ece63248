"""D = A·B + C on a board, in as many parts as its memory needs."""

import itertools
import time
from dataclasses import replace

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.operands import Operands
from macgrid.sim.driver import Progress
from macgrid.sim.product import Run, check_job, run_from
from macgrid.spec.errors import MacgridError

from .boards import BOARDS
from .description import PREAMBLE, Description
from .drivers import AcceleratorDriver, CoreDriver
from .link import Link
from .protocol import CYCLES, DESCRIPTION


def describe_board(link: Link) -> Description:
    """Ask the board what it holds."""
    _, size = PREAMBLE.unpack(link.read(DESCRIPTION, 1))
    description = Description.from_rom(link.read(DESCRIPTION, 1 + -(-size // 4)))
    if board := BOARDS.get(description.board):
        board.check_baud(link.port.baudrate)
    return description


class Host:
    """For a board that holds a core or an accelerator. `jobs` counts the parts that it has run."""

    def __init__(self, link: Link) -> None:
        self.link, self.jobs = link, 0
        self.description = describe_board(link)
        if self.description.chip is not None:
            raise MacgridError("the board holds a chip, which runs whole models; use `macgrid model FILE --port`")
        self.design = self.description.design
        self._driver = (AcceleratorDriver if self.design.traits.has_memory else CoreDriver)(link, self.description)

    def multiply(self, operands: Operands, progress: Progress = lambda _: None) -> tuple[Run, Array]:
        """The run, and the words of its D. Its cycles are those in which the board was busy."""
        check_job(operands, self.design)
        began, cycles = time.perf_counter(), 0
        row_parts, col_parts, k_parts = (
            [slice(at, min(at + size, total)) for at in range(0, total, size)]
            for total, size in zip(operands.mnk, self._part_size(operands), strict=True)
        )
        words = np.empty(operands.mnk[:2], operands.result.code_dtype)
        self._driver.settle()
        count = self.link.read_word(CYCLES)
        for block, (rows, cols) in enumerate(itertools.product(row_parts, col_parts)):
            sums = operands.c[rows, cols]
            for step, span in enumerate(k_parts, block * len(k_parts) + 1):
                sums = self._driver.run(_part(operands, rows, cols, span, sums))
                before, count = count, self.link.read_word(CYCLES)
                cycles, self.jobs = cycles + (count - before) % 2**32, self.jobs + 1
                progress(step / (len(row_parts) * len(col_parts) * len(k_parts)))
            words[rows, cols] = sums
        return run_from(words, operands, self.design, cycles, time.perf_counter() - began), words

    def _part_size(self, operands: Operands) -> list[int]:
        """Halve the longest side until a part fits. K stays whole blocks of lanes, and so of scales."""
        units, whole = (1, 1, self.design.pe_spec.lanes), operands.mnk
        sizes = [unit << ((total - 1) // unit).bit_length() for total, unit in zip(whole, units, strict=True)]
        while not self._driver.fits(operands.arithmetic, *map(min, sizes, whole)):
            if not (axes := [axis for axis in range(3) if sizes[axis] > units[axis]]):
                raise MacgridError(f"the board's memory cannot hold one block of {operands.arithmetic.name}")
            sizes[max(axes, key=sizes.__getitem__)] //= 2
        return sizes


def _part(operands: Operands, rows: slice, cols: slice, span: slice, sums: Array) -> Operands:
    """The product over `span` of K that continues `sums`. Only the last has the epilogue."""
    epilogue = operands.epilogue if span.stop == operands.mnk[2] else None
    if epilogue is not None and len(epilogue.multiplier or ()) > 1:
        epilogue = replace(epilogue, multiplier=epilogue.multiplier[cols])
    part = Operands(operands.arithmetic, operands.a[rows, span], operands.b[span, cols], sums, epilogue=epilogue)
    if operands.a_scale is None or operands.b_scale is None:
        return part
    block = operands.arithmetic.scale_block or 1
    scales = slice(span.start // block, -(-span.stop // block))
    return replace(part, a_scale=operands.a_scale[rows, scales], b_scale=operands.b_scale[scales, cols])
