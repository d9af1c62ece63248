"""Serves a map of registers on AXI4-Lite. Other addresses read as 0 and ignore writes."""

from collections.abc import Mapping

from amaranth.hdl import Module, Mux, Value
from amaranth.lib import data, wiring

from macgrid.spec.registers import Register

from .axi import OKAY, SLVERR

RegisterMap = Mapping[str, Register]


def serve_reads(m: Module, bus: wiring.PureInterface, registers: RegisterMap, words: Mapping[str, Value]) -> None:
    m.d.comb += bus.arready.eq(~bus.rvalid)
    m.d.sync += bus.rvalid.eq(Mux(bus.rvalid, ~bus.rready, bus.arvalid))
    by_address = {_word_address(registers[name]): word for name, word in words.items()}
    with m.If(bus.arready):
        m.d.sync += bus.rdata.eq(_word_at(bus.araddr[2:], by_address))


def _word_at(address: Value, words: Mapping[int, Value]) -> Value:
    """The word, or 0 where there is none. A tree of multiplexers takes half the LUTs of a chain of comparisons."""

    def among(addresses: list[int]) -> Value:
        if len(addresses) == 1:
            return words[addresses[0]]
        bit = (min(addresses) ^ max(addresses)).bit_length() - 1  # The highest in which they differ.
        clear, set_ = ([each for each in addresses if each >> bit & 1 == value] for value in (0, 1))
        return Mux(address[bit], among(set_), among(clear))

    return Mux(address.matches(*words), among(list(words)), 0)


def serve_writes(
    m: Module,
    bus: wiring.PureInterface,
    registers: RegisterMap,
    words: Mapping[str, Value],
    control: data.View,
    refuses_start: Value,
) -> None:
    """Wait for both the address and the data, take them together in the next cycle, and then respond.

    Each bit of `control` is high for one cycle after it is written.
    """
    do_write = bus.awready
    is_idle = ~do_write & ~bus.bvalid
    m.d.sync += bus.awready.eq(bus.awvalid & bus.wvalid & is_idle)
    m.d.comb += bus.wready.eq(do_write)
    m.d.sync += bus.bvalid.eq(do_write | (bus.bvalid & ~bus.bready))

    m.d.sync += control.eq(0)
    with m.If(do_write):
        m.d.sync += bus.bresp.eq(OKAY)
        for name, word in words.items():
            is_addressed = bus.awaddr[2:] == _word_address(registers[name])
            for byte in range(4):
                with m.If(is_addressed & bus.wstrb[byte]):
                    m.d.sync += word.word_select(byte, 8).eq(bus.wdata.word_select(byte, 8))

        command = data.View(control.shape(), bus.wdata)
        with m.If((bus.awaddr[2:] == _word_address(registers["control"])) & bus.wstrb[0]):
            with m.If(command.start & refuses_start):
                m.d.sync += bus.bresp.eq(SLVERR)  # The whole write is refused, its other bits too.
            with m.Else():
                m.d.sync += control.eq(command)


def counter_words(counts: data.View) -> dict[str, Value]:
    """The two registers of each counter."""
    words = {}
    for name, _ in counts.shape():
        words[f"{name}_low"] = counts[name][:32]
        words[f"{name}_high"] = counts[name][32:]
    return words


def _word_address(register: Register) -> int:
    return register.offset // 4
