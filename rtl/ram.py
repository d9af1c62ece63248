"""The one kind of memory that designs use."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out


class Ram(wiring.Component):
    """A memory with one write port and one read port, which maps to block RAM.

    A read takes 1 cycle, and its data stays until the next read. Each port takes one access a cycle. Designs use
    neither the initial contents nor a read of the address being written. Exported, it is a module of its own.

    Members
    -------
    write, write_address, write_data : In
    read, read_address : In
    read_data : Out
    """

    def __init__(self, width: int, depth: int, *, name: str = "ram") -> None:
        self.width = width
        self.depth = depth
        members = {
            "write": In(1),
            "write_address": In(range(depth)),
            "write_data": In(width),
            "read": In(1),
            "read_address": In(range(depth)),
            "read_data": Out(width),
        }
        super().__init__(members)
        for port in members:
            getattr(self, port).name = f"{name}_{port}"

    def elaborate(self, platform: Any) -> Any:
        if hasattr(platform, "get_ram"):
            return platform.get_ram(self)
        m = Module()
        m.submodules.words = words = memory.Memory(shape=self.width, depth=self.depth, init=[])
        write = words.write_port()
        read = words.read_port()
        m.d.comb += write.en.eq(self.write)
        m.d.comb += write.addr.eq(self.write_address)
        m.d.comb += write.data.eq(self.write_data)
        m.d.comb += read.en.eq(self.read)
        m.d.comb += read.addr.eq(self.read_address)
        m.d.comb += self.read_data.eq(read.data)
        return m
