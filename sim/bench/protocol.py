"""Watches an AXI master for breaches of the protocol."""

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.utils import exact_log2

from macgrid.rtl.accelerator.axi import INCR, channel
from macgrid.rtl.accelerator.writer import WRITES_IN_FLIGHT
from macgrid.rtl.logic import transfers
from macgrid.spec.axi import PAGE_BYTES, Axi

_MOST_OPEN_WRITES = WRITES_IN_FLIGHT + 1  # One more burst may be on the bus already when the writer reaches its limit.

RULES = {
    "crossed_page": "a burst crossed 4 KiB",
    "not_whole_beats": "a burst was not of whole, incrementing beats",
    "unstable": "a transfer changed or was withdrawn while it waited",
    "wrong_wlast": "WLAST was not on a burst's last beat",
    "wrong_width": "a signal is not as wide as AXI4 has it",
    "too_long": "a burst was longer than `longest_burst`",
    "wrong_attributes": "a burst's AxCACHE or AxPROT was not the one asked for",
    "stray_data": "a byte without its strobe was not zero",
    "gap_in_burst": "a burst's data had a gap",
    "too_many_writes": f"more than {_MOST_OPEN_WRITES:,} writes were open",
}
"""In the order of their bits. The last three are the accelerator's own promises, and not AXI's rules."""

_AXI4_WIDTHS = {"len": 8, "size": 3, "burst": 2, "lock": 1, "cache": 4, "prot": 3}


def breaches(m: Module, bus: wiring.PureInterface, axi: Axi, is_last_write_beat: Value) -> Value:
    """A bit for each of `RULES`, which is set a cycle after the rule is first broken, and stays set.

    `is_last_write_beat` is what WLAST should be.
    """
    broken = Signal(data.StructLayout(dict.fromkeys(RULES, 1)))
    for name in ("ar", "aw"):
        _check_stable(m, broken, bus, name, ("addr", "len"))
        _check_bursts(m, broken, bus, name, axi)
    _check_stable(m, broken, bus, "w", ("data", "strb", "last"))
    _check_writes(m, broken, bus, is_last_write_beat)
    return broken.as_value()


def without_rule(bits: Value, rule: str) -> Value:
    """A value of `breaches`, for a master that does not promise this rule."""
    return bits & ~Const(1 << list(RULES).index(rule), len(bits))


def broken_rules(bits: int) -> list[str]:
    """The rules that a value of `breaches` names."""
    return [rule for bit, rule in enumerate(RULES.values()) if bits & (1 << bit)]


def _check_stable(m: Module, broken: data.View, bus: wiring.PureInterface, name: str, fields: tuple[str, ...]) -> None:
    """A transfer that is on offer must stay as it is until it is taken."""
    port = channel(bus, name)
    payload = Cat(getattr(port, field) for field in fields)
    waited = Signal(name=f"{name}_waited")
    offered = Signal(len(payload), name=f"{name}_offered", reset_less=True)

    waits = port.valid & ~port.ready
    m.d.sync += waited.eq(waits)
    with m.If(waits):
        m.d.sync += offered.eq(payload)

    has_changed = ~port.valid | (payload != offered)
    with m.If(waited & has_changed):
        m.d.sync += broken.unstable.eq(1)


def _check_bursts(m: Module, broken: data.View, bus: wiring.PureInterface, name: str, axi: Axi) -> None:
    burst = channel(bus, name)
    beat_bytes = len(bus.wstrb)
    offset_bits = exact_log2(beat_bytes)
    widths = _AXI4_WIDTHS | {"addr": axi.address_bits}
    if any(len(getattr(burst, field)) != width for field, width in widths.items()):
        m.d.sync += broken.wrong_width.eq(1)
    with m.If(burst.valid & (burst.len >= axi.longest_burst)):
        m.d.sync += broken.too_long.eq(1)
    with m.If(burst.valid & ((burst.cache != axi.axcache) | (burst.prot != axi.axprot))):
        m.d.sync += broken.wrong_attributes.eq(1)

    first_beat_in_page = burst.addr[offset_bits : exact_log2(PAGE_BYTES)]
    crosses_page = first_beat_in_page + burst.len >= PAGE_BYTES // beat_bytes
    with m.If(burst.valid & crosses_page):
        m.d.sync += broken.crossed_page.eq(1)

    is_narrow = burst.size != offset_bits
    is_unaligned = burst.addr[:offset_bits].any()
    with m.If(burst.valid & (is_narrow | (burst.burst != INCR) | is_unaligned)):
        m.d.sync += broken.not_whole_beats.eq(1)


def _check_writes(m: Module, broken: data.View, bus: wiring.PureInterface, is_last_write_beat: Value) -> None:
    with m.If(transfers(channel(bus, "w")) & (bus.wlast != is_last_write_beat)):
        m.d.sync += broken.wrong_wlast.eq(1)

    with m.If(bus.wvalid), m.If((bus.wdata & ~Cat(strobe.replicate(8) for strobe in bus.wstrb)).any()):
        m.d.sync += broken.stray_data.eq(1)

    in_burst = Signal()  # The last beat on offer was not its burst's last.
    with m.If(bus.wvalid):
        m.d.sync += in_burst.eq(~bus.wlast)
    with m.Elif(in_burst):
        m.d.sync += broken.gap_in_burst.eq(1)

    open_writes = Signal(16)
    opens_write = transfers(channel(bus, "aw"))
    closes_write = transfers(channel(bus, "b"))
    m.d.sync += open_writes.eq(open_writes + opens_write - closes_write)
    with m.If(open_writes > _MOST_OPEN_WRITES):
        m.d.sync += broken.too_many_writes.eq(1)
