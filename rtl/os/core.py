"""The output-stationary core: rounds of tiles, and flow control around the grid."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring

from macgrid.spec.arrays import DIMENSION_BITS, OutputStationarySpec

from ..delay import delayed
from ..padding import padded_vector
from ..pe.element import mode_of
from ..ports import core_signature
from ..results import Results
from .grid import Grid
from .sequencer import Sequencer


class OutputStationaryCore(wiring.Component):
    """D = A·B + C for any M, N and K, job after job.

    Each PE interleaves `spec.pe.sum_latency` tiles of D, one per *slot*. A tile spends one *round* loading its C, one
    computing and one draining its D, so three sets of tiles share each round. A round has a *step* for each block of K,
    but at least `rows`, and a step has a cycle per slot. A slot that cannot advance waits until its turn comes again.

    A row of D leaves `spec.latency` cycles after the step that drains it. Each stream moves up to one vector a cycle;
    `golden.cycles` gives a job's exact length. An input's `ready` may depend on the other inputs' `valid`.

    Members
    -------
    job : In(stream of `job_layout`)
    a : In(stream). One block of K, for each row of a tile.
    b : In(stream). The same block of K, for each column of the tile.
    c : In(stream). One row of a tile of C.
    d : Out(stream). One row of a tile of D.
    """

    def __init__(self, spec: OutputStationarySpec) -> None:
        self.spec = spec
        super().__init__(core_signature(spec))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        slots = spec.pe.sum_latency
        lanes = spec.pe.lanes
        m.submodules.sequencer = sequencer = Sequencer(spec)
        m.submodules.grid = grid = Grid(spec)
        m.submodules.results = results = Results(len(grid.d), spec.grid_latency)
        wiring.connect(m, wiring.flipped(self.job), sequencer.job)
        wiring.connect(m, results.o, wiring.flipped(self.d))
        tile = sequencer.tile

        phase = Signal(range(slots + 1))  # The slot that is at the PEs' inputs. It changes every cycle.
        slot = Signal(range(slots + 1))  # The slot that must advance next.
        first_step = Signal(init=1)  # This is the round's first step.
        rows_left = Signal(range(spec.rows + 1), init=spec.rows)  # The rows still to load and drain in this round.
        k_left = Signal(DIMENSION_BITS)  # What is left of the computing tiles' K.
        mode = Signal(max(1, spec.pe.mode_bits))  # The computing tiles' mode.
        loaded_k = Signal(DIMENSION_BITS)  # The loading tiles' K, or 0 if there are none.
        loaded_mode = Signal(len(mode))  # The loading tiles' mode.
        job_goes_on = Signal()  # The previous slot took a tile that was not its job's last.

        # Which slots hold a tile of each set. These rotate, so that bit 0 belongs to `slot`.
        loading = Signal(slots)
        computing = Signal(slots)
        draining = Signal(slots)

        # Which sets have a tile in `slot` at this step. In a round's first step, each tile moves on to the next set.
        loads = Signal()
        computes = Signal()
        drains = Signal()
        has_new_tile = tile.valid & ((slot == 0) | job_goes_on)  # Two jobs never share a set.
        moved_on = Cat(has_new_tile, loading[0], computing[0])
        unchanged = Cat(loading[0], computing[0], draining[0])
        m.d.comb += Cat(loads, computes, drains).eq(Mux(first_step, moved_on, unchanged))

        # Which streams the slot needs at this step.
        takes_ab = Signal()
        takes_c = Signal()
        gives_d = Signal()
        has_rows_left = rows_left.any()
        m.d.comb += takes_ab.eq(computes & k_left.any())
        m.d.comb += takes_c.eq(loads & has_rows_left)
        m.d.comb += gives_d.eq(drains & has_rows_left)

        # The grid cannot stall, so the slot advances only if all of those streams can move.
        do_advance = Signal()
        is_slots_turn = phase == slot
        has_work = loads | computes | drains | slot.any()  # A step that has begun goes through the empty slots too.
        ab_can_move = ~takes_ab | (self.a.valid & self.b.valid)
        c_can_move = ~takes_c | self.c.valid
        d_can_move = ~gives_d | results.room
        m.d.comb += do_advance.eq(is_slots_turn & has_work & ab_can_move & c_can_move & d_can_move)
        m.d.comb += self.a.ready.eq(do_advance & takes_ab)
        m.d.comb += self.b.ready.eq(do_advance & takes_ab)
        m.d.comb += self.c.ready.eq(do_advance & takes_c)
        m.d.comb += tile.ready.eq(do_advance & first_step & loads)

        def following(counter: Value) -> Value:
            return Mux(counter == slots - 1, 0, counter + 1)

        next_k = Mux(tile.ready, tile.payload.k, loaded_k)
        next_mode = Mux(tile.ready, mode_of(tile.payload), loaded_mode)
        m.d.sync += phase.eq(following(phase))
        m.d.sync += loaded_k.eq(next_k)
        m.d.sync += loaded_mode.eq(next_mode)

        with m.If(do_advance):
            m.d.sync += slot.eq(following(slot))
            m.d.sync += job_goes_on.eq(loads & ~tile.payload.last)
            m.d.sync += loading.eq(Cat(loading[1:], loads))
            m.d.sync += computing.eq(Cat(computing[1:], computes))
            m.d.sync += draining.eq(Cat(draining[1:], drains))

        ends_step = do_advance & (slot == slots - 1)
        is_last_block = k_left <= lanes
        is_last_step = is_last_block & (rows_left <= 1)
        with m.If(ends_step):
            m.d.sync += first_step.eq(0)
            m.d.sync += rows_left.eq(rows_left - has_rows_left)  # It counts down to 0, and stays there.
            m.d.sync += k_left.eq(Mux(is_last_block, 0, k_left - lanes))
            with m.If(is_last_step):  # Start the next round, in which the loading tiles compute.
                m.d.sync += first_step.eq(1)
                m.d.sync += rows_left.eq(spec.rows)
                m.d.sync += k_left.eq(next_k)
                m.d.sync += mode.eq(next_mode)
                m.d.sync += loaded_k.eq(0)

        # Padding must be in the mode of the sum that it passes, which changes only at that slot's swap.
        phase_mode = Signal(len(mode))  # The mode of the slot `phase`.
        mode_at_last_turn = delayed(m, "phase_mode", phase_mode, slots)
        m.d.comb += phase_mode.eq(Mux(grid.swap, mode, mode_at_last_turn))
        operand_mode = phase_mode[: spec.pe.mode_bits]

        # The lanes beyond K are padding, and so are all lanes in a cycle without operands.
        live_count = Signal(range(lanes + 1))
        lanes_within_k = Mux(k_left < lanes, k_left, lanes)
        m.d.comb += live_count.eq(Mux(self.a.ready, lanes_within_k, 0))

        a = padded_vector(spec.pe, "a", self.a.payload, operand_mode, live_count, starts=[0] * spec.rows)
        b = padded_vector(spec.pe, "b", self.b.payload, operand_mode, live_count, starts=[0] * spec.cols)
        m.d.comb += grid.a.eq(a)
        m.d.comb += grid.b.eq(b)
        m.d.comb += grid.swap.eq(do_advance & first_step)
        m.d.comb += grid.c.eq(self.c.payload)
        m.d.comb += grid.fresh.eq(do_advance & has_rows_left)
        m.d.comb += results.order.eq(do_advance & gives_d)
        m.d.comb += results.word.eq(grid.d)
        return m
