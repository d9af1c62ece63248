"""The DMA's read side: from rows of memory, at any address, to the words that scratchpads store."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.registers import Error

from ..fifo import Queue, buffered
from ..logic import at_most, select, transfers
from .addresses import Bursts
from .axi import READ_CHANNELS, axi_signature, connect_channels
from .layouts import fault_layout, job_id_bits
from .scratchpad import BlockFormat, Formats, word_layout

ROWS_IN_FLIGHT = 256
LATENCY = 2
"""From a block's last beat until its feeder counts it as loaded."""


def _all_formats(targets: Sequence[Formats]) -> list[BlockFormat]:
    return [fmt for formats in targets for fmt in formats.values()]


def unit_bits(targets: Sequence[Formats]) -> int:
    """The reader counts in *units*: bytes, or nibbles if any format has 4-bit elements."""
    return min(8, *(fmt.bits for fmt in _all_formats(targets)))


def _longest_row(targets: Sequence[Formats]) -> int:
    return max(fmt.row_bits for fmt in _all_formats(targets)) // unit_bits(targets)


def _format_bits(spec: AcceleratorSpec) -> int:
    """Each mode has up to two formats."""
    return spec.pe.mode_bits + 1


def _row_fields(spec: AcceleratorSpec, targets: Sequence[Formats]) -> dict[str, object]:
    return {
        "length": range(_longest_row(targets) + 1),  # In units.
        "target": range(len(targets)),  # The scratchpad that it goes to.
        "format": _format_bits(spec),
        "buffer": 1,
        "ends_block": 1,
        "job_id": job_id_bits(spec),
    }


def row_request_layout(spec: AcceleratorSpec, targets: Sequence[Formats]) -> data.StructLayout:
    """A row to read: its byte address, its length, and where it goes."""
    return data.StructLayout({"address": spec.address_bits, **_row_fields(spec, targets)})


class Reader(wiring.Component):
    """Reads rows, with up to `ROWS_IN_FLIGHT` in flight, and cuts them into words for the scratchpads `targets`.

    A row may start anywhere in a beat, and a word may be narrower or wider than a beat. So a word is put together from
    *chunks* of at most one beat, each cut from a *window* of two: the previous beat, and the one on the bus.

        window:  | previous beat             | beat on the bus           |
                               ^ last_used
                                [--- the next chunk ---]

    Where the chunks lie does not depend on the data. `_plan` works that out ahead of time, as a stream of *moves*, and
    `_execute` makes each move when its beat is there. That keeps the arithmetic away from RREADY.

    Latency is `LATENCY` cycles. In a cycle it takes at most one beat, and cuts at most one chunk. The scratchpads have
    reserved the room, so they never keep it waiting.

    Members
    -------
    i : In(stream of `row_request_layout`)
    bus : Out(AXI's read channels)
    write : Out. A bit for each target: store `word`.
    word : Out(`word_layout`)
    fault : Out(`fault_layout`). For a beat that came with an error. Its data is stored all the same.
    """

    def __init__(self, spec: AcceleratorSpec, targets: Sequence[Formats]) -> None:
        self.spec = spec
        self.targets = targets
        self._unit = unit_bits(targets)
        self._beat_units = 8 * spec.bus_bytes // self._unit
        word_bits = max(fmt.word_bits for fmt in _all_formats(targets))
        self._chunks_per_word = -(-word_bits // (8 * spec.bus_bytes))
        super().__init__(
            {
                "i": In(stream.Signature(row_request_layout(spec, targets))),
                "bus": Out(axi_signature(spec.bus_bytes, READ_CHANNELS, spec.address_bits)),
                "fault": Out(fault_layout(spec)),
                "write": Out(len(targets)),
                "word": Out(word_layout(word_bits, _format_bits(spec))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus_bytes = self.spec.bus_bytes
        request = self.i.payload
        row_fields = _row_fields(self.spec, self.targets)
        row_layout = data.StructLayout({"first_byte": exact_log2(bus_bytes), **row_fields})
        most_bytes = _longest_row(self.targets)  # An upper bound, as a unit is at most a byte.
        m.submodules.bursts = bursts = Bursts("ar", bus_bytes, most_bytes, self.spec.job_axi)
        m.submodules.in_flight = in_flight = Queue(row_layout, ROWS_IN_FLIGHT)
        connect_channels(m, self.bus, bursts.bus)

        # A request goes to both at once: to the bus, and into the queue where it waits for its data.
        m.d.comb += self.i.ready.eq(bursts.i.ready & in_flight.i.ready)
        m.d.comb += bursts.i.valid.eq(self.i.valid & in_flight.i.ready)
        m.d.comb += in_flight.i.valid.eq(self.i.valid & bursts.i.ready)

        length_in_bytes = request.length if self._unit == 8 else (request.length + 1) >> 1
        m.d.comb += bursts.i.payload.address.eq(request.address)
        m.d.comb += bursts.i.payload.size.eq(length_in_bytes)
        m.d.comb += in_flight.i.payload.first_byte.eq(request.address[: exact_log2(bus_bytes)])
        for field in row_fields:
            m.d.comb += in_flight.i.payload[field].eq(request[field])

        moves = self._plan(m, buffered(m, "row_skid", in_flight.o))
        self._execute(m, buffered(m, "move_skid", moves))
        return m

    def _plan(self, m: Module, rows: stream.Interface) -> stream.Interface:
        beat_units = self._beat_units
        move_layout = data.StructLayout(
            {
                "takes_beat": 1,  # The move needs the beat on the bus, which then becomes the previous one.
                "cuts_chunk": 1,  # 0 only if a row's first chunk spans two new beats. This move then loads the first.
                "last_used": range(2 * beat_units),  # The chunk starts after this unit of the window.
                "chunk": range(self._chunks_per_word + 1),  # Its number within its word.
                "ends_word": 1,
                "ends_row": 1,
                "row": rows.payload.shape(),
            }
        )
        moves = stream.Signature(move_layout).create(path=("move",))
        move = moves.payload

        word_units = range(len(self.word.data) // self._unit + 1)
        row = Signal.like(rows.payload, name="row")  # Its `length` counts down to what is left.
        word_length = Signal(word_units)
        word_left = Signal(word_units)
        chunk = Signal.like(move.chunk, name="chunk")
        last_used = Signal.like(move.last_used, name="last_used")

        # A chunk ends with the row, or with the word, or after one beat: whichever comes first.
        word_ends_within_beat = at_most(word_left, beat_units)
        chunk_length = Signal(range(beat_units + 1))
        chunk_end = Signal(range(4 * beat_units))  # Its last unit.
        end_beat = chunk_end[
            exact_log2(beat_units) :
        ]  # 0 is the previous beat, 1 the one on the bus, and 2 the one after.
        m.d.comb += move.ends_row.eq(at_most(row.length, beat_units) & at_most(row.length, word_left))
        m.d.comb += move.ends_word.eq(move.ends_row | word_ends_within_beat)
        m.d.comb += chunk_length.eq(Mux(move.ends_row, row.length, Mux(word_ends_within_beat, word_left, beat_units)))
        m.d.comb += chunk_end.eq(last_used + chunk_length)
        m.d.comb += move.takes_beat.eq(end_beat != 0)
        m.d.comb += move.cuts_chunk.eq(end_beat < 2)
        m.d.comb += move.last_used.eq(last_used)
        m.d.comb += move.chunk.eq(chunk)
        m.d.comb += move.row.eq(row)

        with m.If(transfers(moves)):
            # A position in the beat on the bus is in the previous beat once that is taken. So only its low bits stay.
            position = Mux(move.cuts_chunk, chunk_end, last_used)
            m.d.sync += last_used.eq(position[: exact_log2(beat_units)])
            with m.If(move.cuts_chunk):
                m.d.sync += row.length.eq(row.length - chunk_length)
                m.d.sync += chunk.eq(Mux(move.ends_word, 0, chunk + 1))
                m.d.sync += word_left.eq(Mux(word_ends_within_beat, word_length, word_left - beat_units))

        row_is_done = moves.ready & move.cuts_chunk & move.ends_row
        m.d.comb += rows.ready.eq(~moves.valid | row_is_done)
        with m.If(rows.ready):
            # A row's data starts in a beat of its own. Skip the whole previous beat, and the units before the row.
            units_before_row = rows.payload.first_byte * (8 // self._unit)
            new_word_length = self._word_length(rows.payload)
            m.d.sync += moves.valid.eq(rows.valid)
            m.d.sync += row.eq(rows.payload)
            m.d.sync += word_length.eq(new_word_length)
            m.d.sync += word_left.eq(new_word_length)
            m.d.sync += last_used.eq(beat_units - 1 + units_before_row)
        return moves

    def _word_length(self, row: data.View) -> Value:
        """In units, for this row's target and format."""
        by_target = {}
        for target, formats in enumerate(self.targets):
            if formats:
                lengths = {index: Const(fmt.word_bits // self._unit) for index, fmt in formats.items()}
                by_target[target] = select(row.format, lengths)
        return select(row.target, by_target)

    def _execute(self, m: Module, moves: stream.Interface) -> None:
        bus = self.bus
        move = moves.payload
        previous_beat = Signal(len(bus.rdata), reset_less=True)
        m.d.comb += bus.rready.eq(moves.valid & move.takes_beat)
        m.d.comb += moves.ready.eq(bus.rvalid | ~move.takes_beat)

        m.d.sync += self.fault.code.eq(0)
        m.d.sync += self.fault.job_id.eq(move.row.job_id)
        with m.If(bus.rvalid & bus.rready):
            is_decerr, is_error = bus.rresp
            m.d.sync += previous_beat.eq(bus.rdata)
            with m.If(is_error):
                m.d.sync += self.fault.code.eq(Mux(is_decerr, Error.READ_DECERR, Error.READ_SLVERR))

        chunk_data = self._beat_after(m, Cat(previous_beat, bus.rdata), move.last_used)
        m.d.sync += self.write.eq(0)
        with m.If(transfers(moves) & move.cuts_chunk):
            for number in range(self._chunks_per_word):
                with m.If(move.chunk == number):
                    m.d.sync += self.word.data[number * len(chunk_data) :][: len(chunk_data)].eq(chunk_data)
            m.d.sync += self.write.eq(move.ends_word << move.row.target)
            m.d.sync += self.word.format.eq(move.row.format)
            m.d.sync += self.word.buffer.eq(move.row.buffer)
            m.d.sync += self.word.ends_row.eq(move.ends_row)
            m.d.sync += self.word.ends_block.eq(move.ends_row & move.row.ends_block)

    def _beat_after(self, m: Module, window: Value, last_used: Value) -> Value:
        """A beat's worth of the window, from the unit after `last_used` on.

        This barrel shifter takes the longest step first, so each stage keeps only the bits that later ones can reach.
        """
        beat_bits = len(window) // 2
        window = window[self._unit :]
        for level in reversed(range(len(last_used))):
            step = self._unit << level
            later_steps = step - self._unit
            shifted = Signal(min(len(window), beat_bits + later_steps), name=f"window_shift{level}")
            m.d.comb += shifted.eq(Mux(last_used[level], window[step:], window))
            window = shifted
        return window
