"""Three nested loops, as counters. They give the order in which the core takes a block's vectors."""

from dataclasses import dataclass
from typing import NamedTuple

from amaranth.hdl import Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..logic import at_most

LOOPS = ("outer", "middle", "inner")


class Loop(NamedTuple):
    """A loop over at most `longest` elements, which takes `step` of them at a time."""

    longest: int
    step: int

    def ends(self, left: Value) -> Value:
        """Whether the step that has so many elements left is the last."""
        return Const(1) if self.longest <= self.step else at_most(left, self.step)


@dataclass(frozen=True)
class LoopNest:
    """`outer` and `middle` run over a block's tiles, and `inner` over a tile's vectors.

    With several `slots`, that many consecutive tiles form a *round*. They take turns at each step of the inner loop, as
    an output-stationary core's do: its PEs need that many cycles before they can add to the same sum again.
    """

    outer: Loop
    middle: Loop
    inner: Loop
    slots: int = 1

    @property
    def layout(self) -> data.StructLayout:
        """A number for each loop: its size in elements, or its index in steps."""
        return data.StructLayout({name: range(getattr(self, name).longest + 1) for name in LOOPS})


class LoopCounters(wiring.Component):
    """Steps through a `LoopNest`. The outputs follow `start` and `advance` by 1 cycle, and it can step in every cycle.

    Members
    -------
    start : In. Go to the first index, for loops of these `sizes`. This overrides `advance`.
    sizes : In(`LoopNest.layout`)
    advance : In. Go to the next index.
    index : Out(`LoopNest.layout`)
    left : Out(`LoopNest.layout`). The elements that each loop has left, with those of this step.
    last : Out. This index is the last.
    """

    def __init__(self, nest: LoopNest) -> None:
        self.nest = nest
        super().__init__(
            {
                "start": In(1),
                "sizes": In(nest.layout),
                "advance": In(1),
                "index": Out(nest.layout),
                "left": Out(nest.layout),
                "last": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        nest = self.nest
        counter_layout = {name: data.StructLayout({"index": x.shape, "left": x.shape}) for name, x in nest.layout}
        tile_layout = data.StructLayout({name: counter_layout[name] for name in ("outer", "middle")})

        sizes = Signal(nest.layout, name="current_sizes")
        tile = Signal(tile_layout)
        inner = Signal(counter_layout["inner"])
        slot = Signal(range(nest.slots + 1))
        first_of_round = Signal(tile_layout)
        next_tile = Signal(tile_layout)

        def reset(counter: data.View, size: Value) -> list[object]:
            return [counter.index.eq(0), counter.left.eq(size)]

        def step(counter: data.View, loop: Loop) -> list[object]:
            return [counter.index.eq(counter.index + 1), counter.left.eq(counter.left - loop.step)]

        outer_ends = nest.outer.ends(tile.outer.left)
        middle_ends = nest.middle.ends(tile.middle.left)
        inner_ends = nest.inner.ends(inner.left)
        is_last_tile = outer_ends & middle_ends

        m.d.comb += self.index.outer.eq(tile.outer.index)
        m.d.comb += self.index.middle.eq(tile.middle.index)
        m.d.comb += self.index.inner.eq(inner.index)
        m.d.comb += self.left.outer.eq(tile.outer.left)
        m.d.comb += self.left.middle.eq(tile.middle.left)
        m.d.comb += self.left.inner.eq(inner.left)
        m.d.comb += self.last.eq(is_last_tile & inner_ends)

        m.d.comb += next_tile.outer.index.eq(Mux(middle_ends, tile.outer.index + 1, tile.outer.index))
        m.d.comb += next_tile.outer.left.eq(Mux(middle_ends, tile.outer.left - nest.outer.step, tile.outer.left))
        m.d.comb += next_tile.middle.index.eq(Mux(middle_ends, 0, tile.middle.index + 1))
        m.d.comb += next_tile.middle.left.eq(Mux(middle_ends, sizes.middle, tile.middle.left - nest.middle.step))

        has_rounds = nest.slots > 1
        round_has_more_tiles = (slot != nest.slots - 1) & ~is_last_tile if has_rounds else 0
        with m.If(self.start):
            m.d.sync += sizes.eq(self.sizes)
            for counters in (tile, first_of_round):
                m.d.sync += reset(counters.outer, self.sizes.outer)
                m.d.sync += reset(counters.middle, self.sizes.middle)
            m.d.sync += reset(inner, self.sizes.inner)
            m.d.sync += slot.eq(0)
        with m.Elif(self.advance & round_has_more_tiles):  # The same step of the round's next tile.
            m.d.sync += tile.eq(next_tile)
            m.d.sync += slot.eq(slot + 1)
        with m.Elif(self.advance & ~inner_ends):  # The next step of the round's first tile.
            if has_rounds:
                m.d.sync += tile.eq(first_of_round)
            m.d.sync += step(inner, nest.inner)
            m.d.sync += slot.eq(0)
        with m.Elif(self.advance):  # The next round.
            m.d.sync += tile.eq(next_tile)
            m.d.sync += first_of_round.eq(next_tile)
            m.d.sync += reset(inner, sizes.inner)
            m.d.sync += slot.eq(0)
        return m
