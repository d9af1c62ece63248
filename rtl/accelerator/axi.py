"""AXI4 and AXI4-Lite as a master sees them, with the signal names of Arm's specification."""

from types import SimpleNamespace

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec import registers
from macgrid.spec.axi import Axi

ADDRESS_BITS = 32

INCR = 0b01  # AxBURST.
OKAY, SLVERR, DECERR = 0b00, 0b10, 0b11  # RRESP and BRESP. The high bit means an error.

READ_CHANNELS = ("ar", "r")
WRITE_CHANNELS = ("aw", "w", "b")
_FROM_SLAVE = ("b", "r")


def _signature(channels: dict[str, dict[str, int]]) -> wiring.Signature:
    """From the widths of each channel's fields, which leave out VALID and READY."""
    members: dict[str, wiring.Member] = {}
    for name, fields in channels.items():
        forward, back = (In, Out) if name in _FROM_SLAVE else (Out, In)
        for field, width in fields.items():
            members[name + field] = forward(width)
        members[f"{name}valid"] = forward(1)
        members[f"{name}ready"] = back(1)
    return wiring.Signature(members)


def axi_signature(
    bus_bytes: int,
    channels: tuple[str, ...] = WRITE_CHANNELS + READ_CHANNELS,
    address_bits: int = ADDRESS_BITS,
    id_bits: int = 1,
) -> wiring.Signature:
    address = {"id": id_bits, "addr": address_bits, "len": 8, "size": 3, "burst": 2, "lock": 1, "cache": 4, "prot": 3}
    fields = {
        "aw": address,
        "w": {"data": 8 * bus_bytes, "strb": bus_bytes, "last": 1},
        "b": {"id": id_bits, "resp": 2},
        "ar": address,
        "r": {"id": id_bits, "data": 8 * bus_bytes, "resp": 2, "last": 1},
    }
    return _signature({name: fields[name] for name in channels})


def axi_lite_signature() -> wiring.Signature:
    address = {"addr": registers.ADDRESS_BITS, "prot": 3}
    return _signature(
        {"aw": address, "w": {"data": 32, "strb": 4}, "b": {"resp": 2}, "ar": address, "r": {"data": 32, "resp": 2}}
    )


def channel(bus: wiring.PureInterface, name: str) -> SimpleNamespace:
    """One channel's signals without their prefix: `channel(bus, "ar").valid` is `bus.arvalid`."""
    ports = [port for port in bus.signature.members if port.startswith(name)]
    return SimpleNamespace(**{port.removeprefix(name): getattr(bus, port) for port in ports})


def set_attributes(m: Module, burst: SimpleNamespace, bus_bytes: int, axi: Axi) -> None:
    """What is the same for every burst on an address channel."""
    m.d.comb += burst.size.eq(exact_log2(bus_bytes))
    m.d.comb += burst.burst.eq(INCR)
    m.d.comb += burst.cache.eq(axi.axcache)
    m.d.comb += burst.prot.eq(axi.axprot)


def connect_channels(m: Module, outer: wiring.PureInterface, inner: wiring.PureInterface) -> None:
    """Pass the channels of a submodule's master port on to a master port that has them and more."""
    for name, member in inner.signature.members.items():
        if member.flow == Out:
            m.d.comb += getattr(outer, name).eq(getattr(inner, name))
        else:
            m.d.comb += getattr(inner, name).eq(getattr(outer, name))
