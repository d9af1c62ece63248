"""Three nested loops, as counters. They give the order in which the core takes a block's vectors."""

from dataclasses import dataclass
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..logic import at_most

LOOPS = ("outer", "middle", "inner")


class Loop(NamedTuple):
    """A loop over at most `longest` elements, which takes `step` of them at a time."""

    longest: int
    step: int

    def ends(self, left: Value, steps_on: int = 0) -> Value:
        """Whether the last step comes so many after the one that has these elements left, or sooner."""
        reach = (1 + steps_on) * self.step
        return Const(1) if self.longest <= reach else at_most(left, reach)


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
    ends : Out. A bit for each loop, from a register: this step is its last.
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
                "ends": Out(data.StructLayout(dict.fromkeys(LOOPS, 1))),
                "last": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        nest = self.nest
        counter_layout = {
            name: data.StructLayout({"index": x.shape, "left": x.shape, "ends": 1}) for name, x in nest.layout
        }
        tile_layout = data.StructLayout({name: counter_layout[name] for name in ("outer", "middle")})

        first = Signal(data.StructLayout(counter_layout))  # Each loop's counter at its start.
        tile = Signal(tile_layout)
        inner = Signal(counter_layout["inner"])
        slot = Signal(range(nest.slots + 1))
        first_of_round = Signal(tile_layout)
        next_tile = Signal(tile_layout)

        def stepped(counter: data.View, loop: Loop) -> Value:
            index, left = ((each + by)[: len(each)] for each, by in ((counter.index, 1), (counter.left, -loop.step)))
            return Cat(index, left, loop.ends(counter.left, steps_on=1))

        def started(name: str) -> Value:
            size = self.sizes[name]
            return Cat(Const(0, len(size)), size, getattr(nest, name).ends(size))

        for name, counter in zip(LOOPS, (tile.outer, tile.middle, inner), strict=True):
            m.d.comb += self.index[name].eq(counter.index)
            m.d.comb += self.left[name].eq(counter.left)
            m.d.comb += self.ends[name].eq(counter.ends)
        is_last_tile = tile.outer.ends & tile.middle.ends
        m.d.comb += self.last.eq(is_last_tile & inner.ends)

        m.d.comb += next_tile.outer.eq(Mux(tile.middle.ends, stepped(tile.outer, nest.outer), tile.outer))
        m.d.comb += next_tile.middle.eq(Mux(tile.middle.ends, first.middle, stepped(tile.middle, nest.middle)))

        has_rounds = nest.slots > 1
        round_has_more_tiles = (slot != nest.slots - 1) & ~is_last_tile if has_rounds else 0
        with m.If(self.start):
            m.d.sync += first.eq(Cat(map(started, LOOPS)))
            for counters in (tile, first_of_round):
                m.d.sync += counters.eq(Cat(started("outer"), started("middle")))
            m.d.sync += inner.eq(started("inner"))
            m.d.sync += slot.eq(0)
        with m.Elif(self.advance & round_has_more_tiles):  # The same step of the round's next tile.
            m.d.sync += tile.eq(next_tile)
            m.d.sync += slot.eq(slot + 1)
        with m.Elif(self.advance & ~inner.ends):  # The next step of the round's first tile.
            if has_rounds:
                m.d.sync += tile.eq(first_of_round)
            m.d.sync += inner.eq(stepped(inner, nest.inner))
            m.d.sync += slot.eq(0)
        with m.Elif(self.advance):  # The next round.
            m.d.sync += tile.eq(next_tile)
            m.d.sync += first_of_round.eq(next_tile)
            m.d.sync += inner.eq(first.inner)
            m.d.sync += slot.eq(0)
        return m
