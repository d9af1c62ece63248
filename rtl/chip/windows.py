"""Where the vectors of A lie, when its rows may be windows on an image."""

from amaranth.hdl import Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Matmul, Window

from ..accelerator.loops import Loop
from ..fifo import Stages
from ..logic import least, transfers
from . import walker
from .layouts import ORDER, command_in, record_layout
from .ports import address_bits, request_layout
from .walker import Walker, set_sizes

_STAGES = 4
LATENCY = walker.LATENCY + _STAGES


def padding_layout(spec: ChipSpec) -> data.StructLayout:
    """A vector's bytes from `first` to before `end` were read, and the others are `fill`."""
    places = range(spec.factor_bytes("a") + 1)
    return data.StructLayout({"first": places, "end": places, "fill": 8})


def product_loops(spec: ChipSpec, vectors_per_tile: int) -> list[Loop]:
    """The core's order: along K, then along N, and then the vectors of that tile."""
    core = spec.core
    return [
        Loop(spec.most_count, core.tile_k),
        Loop(core.accumulator * core.cols, core.cols),
        Loop(vectors_per_tile, 1),
    ]


class Windows(wiring.Component):
    """Lists the reads of A in the core's order. `spec.commands.Window` has the rule, and the names y and x.

    Latency is `LATENCY` cycles, and throughput one vector a cycle.

    Members
    -------
    order : In(stream of `ORDER`)
    o : Out(stream). The `request` for the part of a vector that lies in the image, and its `padding`.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        self._tile_bytes = spec.factor_bytes("a")
        self._offset = signed(address_bits(spec) + 1)
        output = data.StructLayout({"request": request_layout(spec), "padding": padding_layout(spec)})
        super().__init__({"order": In(stream.Signature(ORDER)), "o": Out(stream.Signature(output))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        fields = {"address": spec.sram_address_bits, "pitch": spec.sram_address_bits, "command": spec.count_bits}
        tag = data.StructLayout(fields | {"window": record_layout(Window, spec), "last_of_run": self._offset})
        m.submodules.walker = steps = Walker(product_loops(spec, spec.core.accumulator), {}, tag)
        matmul, walk = command_in(self.order.payload, Matmul, spec), steps.i.payload
        m.d.comb += steps.i.valid.eq(self.order.valid)
        m.d.comb += self.order.ready.eq(steps.i.ready)
        set_sizes(m, walk, (matmul.k, matmul.n, matmul.m))
        m.d.comb += walk.tag.address.eq(matmul.a.elements.address)
        m.d.comb += walk.tag.pitch.eq(matmul.a.elements.pitch)
        m.d.comb += walk.tag.command.eq(self.order.payload.number)
        m.d.comb += walk.tag.window.eq(matmul.window)
        m.d.comb += walk.tag.last_of_run.eq(matmul.window.run - 1)  # Beyond all of K, if there are no runs.

        stages = Stages(m, self.o, steps.o.valid, _STAGES)
        m.d.comb += steps.o.ready.eq(stages.advance)
        self._locate(m, stages, steps.o.payload, self._follow_rows(m, steps.o), self._follow_runs(m, steps.o))
        return m

    def _follow_rows(self, m: Module, steps: stream.Interface) -> tuple[Value, Value]:
        """The row's share of y and x."""
        step, window = steps.payload, steps.payload.tag.window
        y, x = (Signal(self._offset, name=f"row_{axis}") for axis in "yx")
        place = Signal(range(self.spec.core.accumulator + 1), init=1)  # In its line. From 1, so no line has width 0.
        with m.If(transfers(steps)):
            with m.If(step.ends_inner | (place == window.width)):
                m.d.sync += y.eq(Mux(step.ends_inner, 0, y + window.line_pitch))
                m.d.sync += x.eq(0)
                m.d.sync += place.eq(1)
            with m.Else():
                m.d.sync += x.eq(x + step.tag.pitch)
                m.d.sync += place.eq(place + 1)
        return y, x

    def _follow_runs(self, m: Module, steps: stream.Interface) -> tuple[Value, Value, Value]:
        """The share of y and x that the tile along K has, and the bytes of its run that it may read."""
        step, window = steps.payload, steps.payload.tag.window
        y, x, in_run = (Signal(self._offset, name=name) for name in ("run_y", "run_x", "in_run"))
        place = Signal(self.spec.count_bits, init=1)  # Of the run, in its line.
        in_tile = exact_log2(self._tile_bytes)
        ends_run = in_run[in_tile:] == step.tag.last_of_run[in_tile:]
        with m.If(transfers(steps) & step.ends_middle):
            m.d.sync += in_run.eq(Mux(step.last | ends_run, 0, in_run + self._tile_bytes))
            with m.If(step.last | (ends_run & (place == window.runs))):
                m.d.sync += y.eq(Mux(step.last, 0, y + window.run_line_pitch))
                m.d.sync += x.eq(0)
                m.d.sync += place.eq(1)
            with m.Elif(ends_run):
                m.d.sync += x.eq(x + window.run_pitch)
                m.d.sync += place.eq(place + 1)
        return y, x + in_run, Mux(ends_run, step.tag.last_of_run[:in_tile] + 1, self._tile_bytes)

    def _locate(
        self, m: Module, stages: Stages, step: data.View, row: tuple[Value, Value], run: tuple[Value, Value, Value]
    ) -> None:
        """A suffix _N means N stages in."""
        spec, tile_bytes, window = self.spec, self._tile_bytes, step.tag.window
        (row_y, row_x), (run_y, run_x, in_run) = row, run

        def offset(name: str, value: Value) -> Value:
            return Value.cast(stages.after(name, value[: self._offset.width].as_signed()))

        def clamped(value: Value) -> Value:
            return Mux(value[-1], 0, least(value[:-1], tile_bytes))

        within_k = (least(step.left.outer, spec.core.tile_k) * spec.element_bits("a") + 7)[3:]
        row_y_1, row_x_1 = offset("row_y", row_y - window.before[0]), offset("row_x", row_x - window.before[1])
        in_run_1, within_k_1 = stages.after("in_run", in_run), stages.after("within_k", within_k)

        y_2, x_2 = offset("y", row_y_1 + offset("run_y", run_y)), offset("x", row_x_1 + offset("run_x", run_x))
        wanted_2 = stages.after("wanted", Mux(in_run_1 < within_k_1, in_run_1, within_k_1)[: len(in_run)])
        height_2, width_2 = stages.after("extent", window.extent, 2)

        is_inside_3 = stages.after("is_inside", ~y_2[-1] & ((y_2 < height_2) | (height_2 == 0)))
        first_3 = stages.after("first", clamped(-x_2))
        room_3 = stages.after("room", Mux(width_2 == 0, tile_bytes, clamped(width_2 - x_2)))
        line_3 = offset("line", stages.after("address", step.tag.address, 2) + y_2)
        x_3 = stages.after("first_x", Mux(x_2[-1], 0, x_2[:-1]))
        wanted_3 = stages.after("wanted_late", wanted_2)

        end_3 = Mux(is_inside_3, Mux(room_3 < wanted_3, room_3, wanted_3), 0)
        request, padding = self.o.payload.request, self.o.payload.padding
        m.d.comb += padding.first.eq(stages.after("first_late", first_3))
        m.d.comb += padding.end.eq(stages.after("end", end_3))
        m.d.comb += padding.fill.eq(stages.after("fill", window.fill, _STAGES))
        m.d.comb += request.address.eq(offset("first_byte", line_3 + x_3))
        m.d.comb += request.size.eq(stages.after("size", Mux(end_3 > first_3, end_3 - first_3, 0)[: len(end_3)]))
        m.d.comb += request.skip.eq(padding.first)
        m.d.comb += request.command.eq(stages.after("command", step.tag.command, _STAGES))
