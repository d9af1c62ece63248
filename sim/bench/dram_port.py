"""Between an AXI bus and the DRAM's controller: bursts become lines, and lines say when beats may move."""

from collections.abc import Mapping

from amaranth.hdl import Cat, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.utils import exact_log2

from macgrid.rtl.accelerator.axi import channel
from macgrid.rtl.fifo import Fifo
from macgrid.rtl.logic import divided, tallied, transfers
from macgrid.spec.dram import LINE_BYTES
from macgrid.spec.memory import INTERLEAVE_BYTES

from .dram import Controller
from .dram_parts import named
from .dram_settings import Geometry

_ADDRESS_BITS = 42  # The DRAM sees no more of an address.
_COUNT_BITS = 60
_BURSTS = 4096  # More than the memory takes.
WRITE_BUFFER_BYTES = 4 * LINE_BYTES


class DramPort:
    """Adds to `m` a `controller` that times the bursts on `bus`, which is one of so many `channels`.

    It drives nothing of the bus. A read's beat may go once its line has come from the DRAM, and a line is written once
    its beats have come from the bus. Each direction passes on one line a cycle, 2 cycles after its address at best.

    Attributes
    ----------
    can_read, can_write : The next beat may move.
    """

    def __init__(
        self,
        m: Module,
        bus: wiring.PureInterface,
        channels: int,
        geometry: Geometry,
        settings: Mapping[str, Value],
        cycle: Value,
    ) -> None:
        self._m = m
        self._bus = bus
        self._channels = channels
        self._beat_bytes = beat_bytes = len(bus.wstrb)
        self._gated = gated = Module()
        gated.submodules.controller = self.controller = controller = Controller(geometry, settings, cycle)

        # Bytes since the reset: those that the DRAM has read and written, and those that have gone over the bus.
        answered, written, self._sent, received = (
            Signal(_COUNT_BITS, name=f"bytes_{name}") for name in ("answered", "written", "sent", "received")
        )
        with gated.If(controller.answers.valid):
            gated.d.sync += answered.eq(answered + controller.answers.payload)
        with gated.If(transfers(controller.writes)):
            gated.d.sync += written.eq(written + controller.writes.payload.bytes)
        with m.If(transfers(channel(bus, "w"))):
            m.d.sync += received.eq(received + beat_bytes)
        buffered = named(m, "buffered", received - written, _COUNT_BITS)
        self.can_read = answered - self._sent >= beat_bytes
        self.can_write = buffered < WRITE_BUFFER_BYTES

        has_reads = self._split("ar", controller.reads, available=LINE_BYTES)
        has_writes = self._split("aw", controller.writes, available=buffered)
        # This changes no cycle, and lets the simulator skip nearly all of a channel that only waits.
        is_awake = named(m, "is_awake", has_reads | has_writes | controller.has_work)
        m.submodules.dram = EnableInserter(is_awake)(gated)

    def count_reads(self, do_read: Value) -> None:
        """`do_read` is high once for each beat that is read."""
        with self._m.If(do_read):
            self._m.d.sync += self._sent.eq(self._sent + self._beat_bytes)

    def _split(self, name: str, requests: stream.Interface, available: Value | int) -> Value:
        """Each burst of an address channel becomes a request for each of its lines. Returns whether there is work."""
        m, port = self._gated, channel(self._bus, name)
        layout = data.StructLayout({"address": _ADDRESS_BITS, "len": 8})
        m.submodules[f"{name}_bursts"] = bursts = Fifo(layout.size, _BURSTS)
        offered = Signal(layout, name=f"{name}_burst")
        m.d.comb += offered.address.eq(self._within_channel(port.addr[:_ADDRESS_BITS]))
        m.d.comb += offered.len.eq(port.len)
        m.d.comb += bursts.i.valid.eq(transfers(port))
        m.d.comb += bursts.i.payload.eq(offered)

        burst = layout(bursts.o.payload)
        done = Signal(16, name=f"{name}_bytes_done")
        address = named(m, f"{name}_address", burst.address + done)
        left_in_line = named(m, f"{name}_left_in_line", LINE_BYTES - address[: exact_log2(LINE_BYTES)], 16)
        left_in_burst = named(m, f"{name}_left_in_burst", (burst.len + 1) * self._beat_bytes - done, 16)
        ends_burst = left_in_burst <= left_in_line
        size = requests.payload.bytes
        m.d.comb += size.eq(Mux(ends_burst, left_in_burst, left_in_line))
        m.d.comb += requests.payload.line.eq(address[exact_log2(LINE_BYTES) :])
        m.d.comb += requests.valid.eq(bursts.o.valid & (available >= Mux(ends_burst, left_in_burst, left_in_line)))
        m.d.comb += bursts.o.ready.eq(transfers(requests) & ends_burst)
        with m.If(transfers(requests)):
            m.d.sync += done.eq(Mux(ends_burst, 0, done + size))

        queued = Signal(range(_BURSTS + 1), name=f"{name}_queued")
        m.d.sync += queued.eq(tallied(queued, bursts.i.valid, bursts.o.ready))
        return port.valid | requests.valid | (queued.any() & ~bursts.o.valid)

    def _within_channel(self, address: Value) -> Value:
        """The blocks of the other channels are left out."""
        offset_bits = exact_log2(INTERLEAVE_BYTES)
        return Cat(address[:offset_bits], divided(address[offset_bits:], self._channels))
