"""Address generation for every unit of the chip."""

from collections.abc import Mapping, Sequence

from amaranth.hdl import Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.commands import LOOPS

from ..accelerator.loops import Loop, LoopCounters, LoopNest
from ..logic import transfers

LATENCY = 1
ONCE = Loop(1, 1)


class Walker(wiring.Component):
    """Steps through three nested loops, with addresses that each loop advances by a stride of its own.

    Latency is `LATENCY` cycles, and throughput one step a cycle, with a cycle between two walks.

    Parameters
    ----------
    loops : The outermost first.
    address_bits : The width of each address, by its name. Addresses wrap.
    tag : What comes out with each step of a walk, unchanged.

    Members
    -------
    i : In(stream). A walk: the loops' `sizes`, which are not 0, the `start` and `strides` of each of `paths`, a `tag`.
    o : Out(stream). A step: its `addresses` and `tag`, and `index`, `left` and `last` as `LoopCounters` has them.
        `ends_inner` says that the inner loop ends, and `ends_middle` that the middle one does too.
    """

    def __init__(self, loops: Sequence[Loop], address_bits: Mapping[str, int], tag: ShapeLike) -> None:
        outer, middle, inner = loops
        self.nest = LoopNest(outer, middle, inner)
        self.address_bits = address_bits
        counts = self.nest.layout
        paths = {
            name: data.StructLayout({"start": bits, "strides": data.ArrayLayout(bits, LOOPS)})
            for name, bits in address_bits.items()
        }
        walk = data.StructLayout({"sizes": counts, "paths": data.StructLayout(paths), "tag": tag})
        place = {"index": counts, "left": counts, "ends_inner": 1, "ends_middle": 1, "last": 1}
        step = data.StructLayout({"addresses": data.StructLayout(address_bits), **place, "tag": tag})
        super().__init__({"i": In(stream.Signature(walk)), "o": Out(stream.Signature(step))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        walk, step = self.i.payload, self.o.payload
        m.submodules.loops = loops = LoopCounters(self.nest)

        do_start = transfers(self.i)
        do_step = transfers(self.o)
        m.d.comb += self.i.ready.eq(~self.o.valid)
        m.d.comb += loops.start.eq(do_start)
        m.d.comb += loops.sizes.eq(walk.sizes)
        m.d.comb += loops.advance.eq(do_step)
        m.d.comb += step.index.eq(loops.index)
        m.d.comb += step.left.eq(loops.left)
        m.d.comb += step.last.eq(loops.last)

        tag = Signal(len(Value.cast(walk.tag)), reset_less=True)
        m.d.comb += step.tag.eq(tag)
        m.d.sync += self.o.valid.eq(Mux(self.o.valid, ~(self.o.ready & loops.last), self.i.valid))
        with m.If(do_start):
            m.d.sync += tag.eq(walk.tag)

        m.d.comb += step.ends_inner.eq(loops.ends.inner)
        m.d.comb += step.ends_middle.eq(loops.ends.inner & loops.ends.middle)
        for name, bits in self.address_bits.items():
            strides = Signal(data.ArrayLayout(bits, LOOPS), name=f"{name}_strides", reset_less=True)
            # Where the current step of each loop began. The innermost is the address itself.
            origins = [Signal(bits, name=f"{name}_origin{loop}", reset_less=True) for loop in range(LOOPS)]
            outer, middle, inner = (origin + stride for origin, stride in zip(origins, strides, strict=True))
            moved = Mux(step.ends_middle & (self.nest.outer != ONCE), outer, Mux(step.ends_inner, middle, inner))
            address = Mux(self.o.valid, moved, walk.paths[name].start)
            m.d.comb += step.addresses[name].eq(origins[-1])
            with m.If(do_start):
                m.d.sync += strides.eq(walk.paths[name].strides)
            # When a loop takes a step, those inside it start again from there.
            for origin, moves in zip(origins, (step.ends_middle, step.ends_inner, 1), strict=True):
                with m.If(do_start | (do_step & moves)):
                    m.d.sync += origin.eq(address)
        return m


def set_sizes(m: Module, walk: data.View, sizes: Sequence[Value | int]) -> None:
    outer, middle, inner = sizes
    m.d.comb += walk.sizes.outer.eq(outer)
    m.d.comb += walk.sizes.middle.eq(middle)
    m.d.comb += walk.sizes.inner.eq(inner)


def set_path(m: Module, path: data.View, start: Value, strides: Sequence[Value | int]) -> None:
    m.d.comb += path.start.eq(start)
    for loop in range(LOOPS):
        m.d.comb += path.strides[loop].eq(strides[loop])
