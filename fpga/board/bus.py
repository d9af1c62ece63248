"""The bus from the bridge to all that the host can reach."""

from amaranth.hdl import Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from .protocol import OFFSET_BITS, REGION_BITS

WORD_BITS = 32
WORD_BYTES = WORD_BITS // 8
BYTE_IN_WORD_BITS = exact_log2(WORD_BYTES)

BUS = wiring.Signature(
    {
        "request": Out(1),
        "write": Out(1),
        "region": Out(REGION_BITS),  # Which target.
        "offset": Out(OFFSET_BITS),  # Which of its words.
        "data": Out(WORD_BITS),  # The word to write.
        "done": In(1),
        "result": In(WORD_BITS),  # With `done`: the word that was read.
    }
)
"""One access at a time. `request` and `done` are pulses, and the master holds all else from one to the other."""


def attach(m: Module, bus: wiring.PureInterface, targets: dict[int, wiring.PureInterface]) -> None:
    """Give each target the region at its address, through registers both ways. Elsewhere, reads give 0."""
    m.d.sync += bus.done.eq(bus.request)
    m.d.sync += bus.result.eq(0)
    for address, target in targets.items():
        is_selected = bus.region == (address >> OFFSET_BITS)
        m.d.sync += target.request.eq(bus.request & is_selected)
        m.d.sync += target.write.eq(bus.write)
        m.d.sync += target.offset.eq(bus.offset)
        m.d.sync += target.data.eq(bus.data)
        with m.If(is_selected):
            m.d.sync += bus.done.eq(target.done)
            m.d.sync += bus.result.eq(target.result)


def answer(m: Module, bus: wiring.PureInterface, word: Value, latency: int = 1) -> None:
    """End each access `latency` cycles after its request, with `word` as it was in the cycle before."""
    answering = Signal(latency)  # A shift register for the request.
    m.d.sync += answering.eq((answering << 1) | bus.request)
    m.d.comb += bus.done.eq(answering[-1])
    m.d.sync += bus.result.eq(word)
