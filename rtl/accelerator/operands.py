"""The matrices that a task reads: where each lies in memory, and the order in which the core takes it.

Nothing here is a component. An `Operand` tells its feeder how to be built, and tells the fetcher what a task needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.lib import data

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.arithmetic import STORED_SCALE_BITS, Arithmetic
from macgrid.spec.arrays import DIMENSION_BITS, ArraySpec, OutputStationarySpec
from macgrid.spec.registers import Addend, Convert

from ..fixed_point import MULTIPLIER_BITS
from ..logic import divided, select
from .layouts import sum_stored_bits, task_layout
from .loops import Loop, LoopNest
from .scratchpad import BlockFormat, Formats, format_index_bits


class Extent(NamedTuple):
    start: Value
    length: Value


@dataclass(frozen=True)
class Need:
    """What one task needs of an operand. These are expressions of the job's descriptor and the task."""

    wanted: Value
    """The operand's feeder gets a block for this task."""
    sizes: tuple[Value, Value, Value]
    """Of the feeder's outer, middle and inner loops."""
    tag: Mapping[str, Value]
    format: Value

    from_memory: Value
    """The block is read from memory: these `rows` and `columns` of the matrix that is stored at `address`."""
    address: Value
    stride: Value
    rows: Extent
    columns: Extent


class Operand(ABC):
    """Attributes
    ----------
    name : The prefix of its signals.
    formats : Those in which its scratchpad can hold a block. Without any, it has no scratchpad.
    loops : The order of a block's vectors.
    tag : The layout of what travels with each of a block's vectors.
    pieces : A vector is sent in this many parts, if its block `is_split`. They are consecutive steps in the scratchpad.
    """

    name: str
    formats: Formats
    loops: LoopNest
    tag: data.StructLayout
    pieces = 1

    @property
    def block_layout(self) -> data.StructLayout:
        """What a feeder is told of a block. The fields are those of `Need`."""
        index_bits = format_index_bits(self.formats)
        return data.StructLayout({"sizes": self.loops.layout, "format": index_bits, "from_memory": 1, "tag": self.tag})

    @abstractmethod
    def need(self, job: data.View, task: data.View) -> Need: ...

    @abstractmethod
    def locate(self, index: data.View, tag: data.View) -> tuple[Value, Value]:
        """The `group` and the `step` in the scratchpad of the vector with this index in the loops."""

    def is_split(self, tag: data.View) -> Value:
        return Const(1)


def operands_of(spec: AcceleratorSpec) -> list[Operand]:
    """In the order in which they are fetched. C is first, because its block starts the core's job."""
    operands: list[Operand] = [InitialSums(spec), Factor(spec, "a"), Factor(spec, "b")]
    if any(mode.scale for mode in spec.pe.modes):
        operands += [Factor(spec, "a", scales=True), Factor(spec, "b", scales=True)]
    return [*operands, FinalSums(spec)]


class Factor(Operand):
    """A or B, or the block scales of one of them. A *line* is a row of A or a column of B: it runs along K.

    A vector takes one step along K of a *group* of lines: a single line if weight-stationary, or else a tile's.

    The index of a format is 2·mode, plus 1 if the job's flag says that the matrix is stored transposed.
    """

    def __init__(self, spec: AcceleratorSpec, side: str, *, scales: bool = False) -> None:
        self.spec = spec
        self.side = side
        self.scales = scales
        self.name = f"{side}_scale" if scales else side
        self.tag = data.StructLayout({"mode": spec.pe.mode_bits})

        core, block = spec.core, spec.blocks.largest
        along_n = Loop(block.n, core.cols)
        along_k = Loop(block.k, core.tile_k)
        if isinstance(core, OutputStationarySpec):
            # A vector has an operand from each of a tile's lines. Each tile of D takes all of K.
            self.loops = LoopNest(Loop(block.m, core.rows), along_n, along_k, slots=core.pe.sum_latency)
            lines_per_vector = core.rows if side == "a" else core.cols
        else:
            # A vector is a part of one line. Each tile of weights has `cols` lines, and meets all the rows of A.
            along_lines = Loop(block.m if side == "a" else core.cols, 1)
            self.loops = LoopNest(along_k, along_n, along_lines)
            lines_per_vector = 1

        formats = {}
        for number, mode in enumerate(spec.pe.modes):
            if scales and not mode.scale:
                continue
            lines_as_rows = BlockFormat(
                patch_rows=lines_per_vector,
                patch_cols=core.tile_k // self._k_per_element(mode),
                bands=(block.m if side == "a" else block.n) // lines_per_vector,
                runs_per_row=block.k // core.tile_k,
                bits=STORED_SCALE_BITS if scales else getattr(mode, side).stored_bits,
            )
            plain = lines_as_rows if side == "a" else lines_as_rows.transpose()
            formats[2 * number] = plain
            if spec.transposes:
                formats[2 * number + 1] = plain.transpose()
        self.formats = formats

    def _k_per_element(self, mode: Arithmetic) -> int:
        """How much of K one stored element stands for."""
        return (mode.scale_block or 1) if self.scales else 1

    def need(self, job: data.View, task: data.View) -> Need:
        spec = self.spec
        mode = _mode(spec, job)
        transposed = job.flags[f"transpose_{self.side}"] if spec.transposes else Const(0)

        k_starts, k_lengths, is_stored = {}, {}, {}
        for number, arithmetic in enumerate(spec.pe.modes):
            divisor = self._k_per_element(arithmetic)
            k_starts[number] = divided(task.k_start, divisor)
            k_lengths[number] = divided(task.k + (divisor - 1), divisor)  # Rounded up.
            is_stored[number] = Const(2 * number in self.formats)
        along_k = Extent(select(mode, k_starts), select(mode, k_lengths))
        lines = Extent(task.m_start, task.m) if self.side == "a" else Extent(task.n_start, task.n)
        k_picks_the_row = transposed if self.side == "a" else ~transposed

        if isinstance(spec.core, OutputStationarySpec):
            sizes = (task.m, task.n, task.k)
        else:
            sizes = (task.k, task.n, task.m if self.side == "a" else Const(spec.core.cols))
        return Need(
            wanted=Const(1),
            sizes=sizes,
            tag={"mode": mode},
            format=Cat(transposed, mode),
            from_memory=select(mode, is_stored),
            address=job[f"{self.name}_address"],
            stride=job[f"{self.name}_stride"],
            rows=_either(k_picks_the_row, along_k, lines),
            columns=_either(k_picks_the_row, lines, along_k),
        )

    def locate(self, index: data.View, tag: data.View) -> tuple[Value, Value]:
        core = self.spec.core
        if isinstance(core, OutputStationarySpec):
            m_tile, n_tile, k_step = index.outer, index.middle, index.inner
            return (m_tile if self.side == "a" else n_tile), k_step
        k_tile, n_tile, line = index.outer, index.middle, index.inner
        return (line if self.side == "a" else n_tile * core.cols + line), k_tile


class _Sums(Operand):
    """C or D. Both pass the core's ports in the same order, and a vector is one row of one tile.

    A weight-stationary core keeps a block's sums in its accumulator, so all the block's tasks are one job of the core.
    An output-stationary core takes each task as a job, and gets the sums of the task before back as its C.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        core, block = spec.core, spec.blocks.largest
        self.job_per_task = isinstance(core, OutputStationarySpec)
        along_n = Loop(block.n, core.cols)
        if self.job_per_task:
            self.loops = LoopNest(Loop(block.m, core.rows), along_n, Loop(core.rows, 1), slots=core.pe.sum_latency)
        else:
            self.loops = LoopNest(Loop(1, 1), along_n, Loop(block.m, 1))  # A tile has all the block's rows.

    def _starts_core_job(self, task: data.View) -> Value:
        return Const(1) if self.job_per_task else task.first_k

    def _sizes(self, task: data.View) -> tuple[Value, Value, Value]:
        if self.job_per_task:
            return task.m, task.n, Const(self.spec.core.rows)
        return Const(1), task.n, task.m


def row_of_sums(core: ArraySpec, index: data.View) -> Value:
    """The row of its block that the vector of C or D with this index is in."""
    return index.outer * core.rows + index.inner if isinstance(core, OutputStationarySpec) else index.inner


class InitialSums(_Sums):
    """C: what the sums of each job of the core start from. The tag also describes that job.

    The index of a format is 2·mode, plus 1 for the tall block.
    """

    name = "c"

    def __init__(self, spec: AcceleratorSpec) -> None:
        super().__init__(spec)
        task = task_layout(spec)
        self.tag = data.StructLayout(
            {
                "m": task["m"].shape,
                "n": task["n"].shape,
                "k": task["k"].shape if self.job_per_task else DIMENSION_BITS,
                "mode": spec.pe.mode_bits,
                "is_bias": 1,  # The scratchpad holds one row, which stands for all.
                "from_memory": 1,  # The sums start from the scratchpad. With neither this nor the next, from zero.
                "from_partial": 1,  # They start from the partial sums of the task before.
            }
        )
        cols = spec.core.cols
        square, wide, tall = spec.blocks
        formats = {}
        for number, mode in enumerate(spec.pe.modes):
            bits = sum_stored_bits(mode)
            formats[2 * number] = BlockFormat(1, cols, bands=square.m, runs_per_row=wide.n // cols, bits=bits)
            if tall != square:
                formats[2 * number + 1] = BlockFormat(1, cols, bands=tall.m, runs_per_row=tall.n // cols, bits=bits)
        self.formats = formats

    def need(self, job: data.View, task: data.View) -> Need:
        mode = _mode(self.spec, job)
        is_bias = job.flags.addend == Addend.BIAS
        from_memory = task.first_k & (job.flags.addend != Addend.NONE)
        tag = {
            "m": task.m,
            "n": task.n,
            "k": task.k if self.job_per_task else job.k,
            "mode": mode,
            "is_bias": is_bias,
            "from_memory": from_memory,
            "from_partial": ~task.first_k,
        }
        return Need(
            wanted=self._starts_core_job(task),
            sizes=self._sizes(task),
            tag=tag,
            format=Cat(task.tall, mode),
            from_memory=from_memory,
            address=job.c_address,
            stride=job.c_stride,
            rows=_either(is_bias, _FIRST_ROW, Extent(task.m_start, task.m)),
            columns=Extent(task.n_start, task.n),
        )

    def locate(self, index: data.View, tag: data.View) -> tuple[Value, Value]:
        return Mux(tag.is_bias, 0, row_of_sums(self.spec.core, index)), index.middle


class FinalSums(_Sums):
    """D. Its feeder runs in step with the core's results, and tells the drain where in its block each one lies.

    D itself is never read. The scratchpad, if there is one, holds the epilogue's multipliers for the block's columns.
    """

    name = "d"

    def __init__(self, spec: AcceleratorSpec) -> None:
        super().__init__(spec)
        self.tag = data.StructLayout({"is_final": 1})  # These sums have all of K in them, and go to memory.
        self.pieces = spec.epilogue_pieces
        self.formats = {}
        if spec.requantizes:
            lanes = spec.epilogue_lanes
            runs = spec.blocks.largest.n // lanes
            self.formats = {0: BlockFormat(1, lanes, bands=1, runs_per_row=runs, bits=MULTIPLIER_BITS)}

    def need(self, job: data.View, task: data.View) -> Need:
        is_final = task.last_k if self.job_per_task else Const(1)
        requantizes = job.flags.convert == Convert.INT8 if self.formats else Const(0)
        return Need(
            wanted=self._starts_core_job(task),
            sizes=self._sizes(task),
            tag={"is_final": is_final},
            format=Const(0),
            from_memory=is_final & requantizes,
            address=job.multipliers_address,
            stride=Const(0),
            rows=_FIRST_ROW,
            columns=Extent(task.n_start, task.n),
        )

    def locate(self, index: data.View, tag: data.View) -> tuple[Value, Value]:
        return Const(0), index.middle

    def is_split(self, tag: data.View) -> Value:
        """Partial sums do not pass the epilogue."""
        return tag.is_final


_FIRST_ROW = Extent(Const(0), Const(1))


def _mode(spec: AcceleratorSpec, job: data.View) -> Value:
    return job.flags.mode[: spec.pe.mode_bits]


def _either(condition: Value, if_set: Extent, if_clear: Extent) -> Extent:
    return Extent(Mux(condition, if_set.start, if_clear.start), Mux(condition, if_set.length, if_clear.length))
