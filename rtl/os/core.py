"""The output-stationary core: rounds of tiles, and flow control around the grid."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring

from macgrid.spec.arrays import DIMENSION_BITS, OutputStationarySpec

from ..delay import delayed
from ..names import signals
from ..padding import padded_vector
from ..pe.element import mode_of
from ..ports import core_signature
from ..results import Results
from .grid import Grid
from .sequencer import Sequencer


class OutputStationaryCore(wiring.Component):
    """D = A·B + C for any M, N and K, job after job.

    Each PE works on `spec.pe.sum_latency` tiles in turn, one per slot. A tile spends a round loading its C, one
    computing and one draining its D, so three sets of tiles share each round. A round has a step for each block of K,
    but at least `rows`, and a step has a cycle per slot. A slot that cannot move waits until its turn comes again.

    Each stream moves up to one vector a cycle; `golden.cycles` gives a job's exact length. An input's `ready` may
    depend on the other inputs' `valid`.

    Members
    -------
    job, a, b, c : In(stream); d : Out(stream). See `core_signature`.
    """

    def __init__(self, spec: OutputStationarySpec) -> None:
        self.spec = spec
        super().__init__(core_signature(spec))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, slots = self.spec, self.spec.pe.sum_latency
        m.submodules.sequencer = sequencer = Sequencer(spec)
        m.submodules.grid = grid = Grid(spec)
        m.submodules.results = results = Results(len(grid.d), grid.latency)
        wiring.connect(m, wiring.flipped(self.job), sequencer.job)
        wiring.connect(m, results.o, wiring.flipped(self.d))
        tile = sequencer.tile

        phase, slot = signals(range(slots + 1), "phase slot")  # The slot at the PEs' inputs, and the one that is next.
        first_step = Signal(init=1)
        rows_left = Signal(range(spec.rows + 1), init=spec.rows)
        k_left, loaded_k = signals(DIMENSION_BITS, "k_left loaded_k")
        mode, loaded_mode = signals(max(1, spec.pe.mode_bits), "mode loaded_mode")
        job_goes_on = Signal()  # The last slot took a tile that was not its job's last. Jobs share no set of tiles.

        # Which slots hold a tile of each set. These rotate, so that bit 0 is the next slot's.
        sets = signals(slots, "loading computing draining")
        loads, computes, drains, takes_c, takes_ab, gives_d, go = signals(
            1, "loads computes drains takes_c takes_ab gives_d go"
        )
        new_tile = tile.valid & ((slot == 0) | job_goes_on)
        m.d.comb += [
            Cat(loads, computes, drains).eq(
                Mux(first_step, Cat(new_tile, sets[0][0], sets[1][0]), Cat(x[0] for x in sets))
            ),
            takes_c.eq(loads & rows_left.any()),
            takes_ab.eq(computes & k_left.any()),
            gives_d.eq(drains & rows_left.any()),
            go.eq(
                (phase == slot)
                & (loads | computes | drains | slot.any())
                & (~takes_ab | (self.a.valid & self.b.valid))
                & (~takes_c | self.c.valid)
                & (~gives_d | results.room)
            ),
            [self.a.ready.eq(go & takes_ab), self.b.ready.eq(go & takes_ab), self.c.ready.eq(go & takes_c)],
            tile.ready.eq(go & first_step & loads),
        ]

        def following(counter: Value) -> Value:
            return Mux(counter == slots - 1, 0, counter + 1)

        next_k = Mux(tile.ready, tile.payload.k, loaded_k)
        next_mode = Mux(tile.ready, mode_of(tile.payload), loaded_mode)
        m.d.sync += [phase.eq(following(phase)), loaded_k.eq(next_k), loaded_mode.eq(next_mode)]
        with m.If(go):
            m.d.sync += [slot.eq(following(slot)), job_goes_on.eq(loads & ~tile.payload.last)]
            m.d.sync += [x.eq(Cat(x[1:], bit)) for x, bit in zip(sets, (loads, computes, drains), strict=True)]
        with m.If(go & (slot == slots - 1)):
            last_block = k_left <= spec.pe.lanes
            m.d.sync += [first_step.eq(0), rows_left.eq(rows_left - rows_left.any())]
            m.d.sync += k_left.eq(Mux(last_block, 0, k_left - spec.pe.lanes))
            with m.If(last_block & (rows_left <= 1)):
                m.d.sync += [first_step.eq(1), rows_left.eq(spec.rows), k_left.eq(next_k), loaded_k.eq(0)]
                m.d.sync += mode.eq(next_mode)

        # Padding must be in the mode of the sum that it passes, which changes only at that slot's swap.
        slot_mode = Signal(len(mode))
        m.d.comb += slot_mode.eq(Mux(grid.swap, mode, delayed(m, "slot_mode", slot_mode, slots)))
        live = Signal(range(spec.pe.lanes + 1))
        m.d.comb += [
            live.eq(Mux(self.a.ready, Mux(k_left < spec.pe.lanes, k_left, spec.pe.lanes), 0)),
            grid.a.eq(
                padded_vector(spec.pe, "a", self.a.payload, slot_mode[: spec.pe.mode_bits], live, [0] * spec.rows)
            ),
            grid.b.eq(
                padded_vector(spec.pe, "b", self.b.payload, slot_mode[: spec.pe.mode_bits], live, [0] * spec.cols)
            ),
            [grid.swap.eq(go & first_step), grid.fresh.eq(go & rows_left.any()), grid.c.eq(self.c.payload)],
            [results.order.eq(go & gives_d), results.word.eq(grid.d)],
        ]
        return m
