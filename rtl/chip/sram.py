"""The banked SRAM that all units address."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import xor

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2, exact_log2

from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec

from ..delay import delayed, delayed_flag
from ..logic import resized, transfers
from ..ram import Ram
from .layouts import FAULT, raise_fault
from .ports import read_port, write_port

HALVES = ("even", "odd")


@dataclass(frozen=True)
class _Word:
    """A request's word in one half of the banks, if it is `used`. `pair` is the word's number without its low bit."""

    used: Value
    pair: Value
    bank: Value

    @property
    def row(self) -> Value:
        return self.pair[len(self.bank) :]


@dataclass(frozen=True)
class _Write:
    """A write in the cycle after its request, with the strobes for the word in each half."""

    words: Sequence[_Word]
    strobes: Sequence[Value]
    data: Value


class Sram(wiring.Component):
    """Has banks, each of which reads one word and writes one in a cycle.

    A request may start at any byte, so it covers one word or two neighbours. Even and odd words lie in different halves
    of the banks. Within a half, a word's bank is a hash of its number, so that no stride keeps to one bank.

    Ports that want the same bank are served in the order in which they are listed. A read also waits while its word is
    being written. Latency is `READ_LATENCY` cycles, and throughput one request a cycle at each port.

    Parameters
    ----------
    reads, writes : The bytes of each port, by its name.

    Members
    -------
    NAME : In(`read_port`) or In(`write_port`)
    fault : Out. A request reaches beyond the SRAM. It is never served.
    conflict : Out. A request waits.
    working : Out. A request is served.
    """

    def __init__(self, spec: ChipSpec, reads: Mapping[str, int], writes: Mapping[str, int]) -> None:
        self.spec = spec
        self.reads = list(reads)
        self.writes = list(writes)
        self._offset_bits = exact_log2(spec.word_bytes)
        self._depth = max(2, -(-spec.sram_bytes // (spec.banks * spec.word_bytes)))
        self._bank_bits = exact_log2(spec.banks // len(HALVES))
        members = {name: In(read_port(spec, octets)) for name, octets in reads.items()}
        members |= {name: In(write_port(spec, octets)) for name, octets in writes.items()}
        super().__init__(members | {"fault": Out(FAULT), "conflict": Out(1), "working": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word_bytes = self.spec.word_bytes
        banks: list[list[Ram]] = []
        for half in HALVES:
            names = [f"{half}_bank{number}" for number in range(1 << self._bank_bits)]
            banks.append([Ram(8 * word_bytes, self._depth, name=name, strobes=word_bytes) for name in names])
            for name, bank in zip(names, banks[-1], strict=True):
                m.submodules[name] = bank

        write_words = self._arbitrate(m, self.writes, being_written=[])
        writes = [self._stage_write(m, name, write_words[name]) for name in self.writes]
        for write in writes:
            _write_banks(m, write, banks, is_alone=len(writes) == 1)

        read_words = self._arbitrate(m, self.reads, being_written=[write.words for write in writes])
        for name in self.reads:
            self._read_banks(m, name, read_words[name], banks)

        requests = [getattr(self, name).request for name in self.reads + self.writes]
        m.d.comb += self.conflict.eq(Cat(request.valid & ~request.ready for request in requests).any())
        m.d.comb += self.working.eq(Cat(transfers(request) for request in requests).any())
        return m

    def _words_of(self, m: Module, name: str) -> list[_Word]:
        request = getattr(self, name).request.payload
        first = request.address[self._offset_bits :]
        starts_odd = first[0]
        bank_bits = self._bank_bits
        has_bytes = request.size.any()
        has_two_words = request.address[: self._offset_bits] + request.size > self.spec.word_bytes
        pairs = ((first + 1)[1:], first[1:])
        are_used = (~starts_odd | has_two_words, starts_odd | has_two_words)

        words = []
        for half, pair_value, is_used in zip(HALVES, pairs, are_used, strict=True):
            used = Signal(name=f"{name}_uses_{half}")
            pair = Signal(bank_bits + ceil_log2(self._depth), name=f"{name}_{half}_pair")
            bank = Signal(bank_bits, name=f"{name}_{half}_bank")
            digits = [pair[at : at + bank_bits] for at in range(0, len(pair), bank_bits or 1)]
            m.d.comb += used.eq(has_bytes & is_used)
            m.d.comb += pair.eq(pair_value)
            m.d.comb += bank.eq(reduce(xor, digits))
            words.append(_Word(used, pair, bank))
        return words

    def _arbitrate(
        self, m: Module, names: Sequence[str], being_written: Sequence[Sequence[_Word]]
    ) -> dict[str, list[_Word]]:
        """Drives each port's `ready`. Returns the words that each is granted."""
        taken: Value = Const(0, self.spec.banks)
        granted = {}
        for name in names:
            request = getattr(self, name).request
            words = self._words_of(m, name)
            wanted = Signal(self.spec.banks, name=f"{name}_wanted_banks")
            m.d.comb += wanted.eq(Cat(word.used << word.bank for word in words))

            end = request.payload.address + request.payload.size
            is_outside = request.payload.size.any() & (end > self.spec.sram_bytes)
            with m.If(request.valid & is_outside):
                raise_fault(m, self.fault, Stop.SRAM_RANGE, request.payload.command)

            collisions = [
                own.used & other.used & (own.pair == other.pair)
                for written in being_written
                for own, other in zip(words, written, strict=True)
            ]
            m.d.comb += request.ready.eq(request.valid & ~is_outside & ~(wanted & taken).any() & ~Cat(collisions).any())
            granted[name] = [_Word(request.ready & word.used, word.pair, word.bank) for word in words]

            now_taken = Signal(self.spec.banks, name=f"taken_up_to_{name}")
            m.d.comb += now_taken.eq(taken | Mux(request.ready, wanted, 0))
            taken = now_taken
        return granted

    def _stage_write(self, m: Module, name: str, words: Sequence[_Word]) -> _Write:
        """Turn the data so that each byte lies at its place in a word. Both words then get the same data."""
        port = getattr(self, name)
        request = port.request.payload
        word_bytes = self.spec.word_bytes
        turned = Signal(8 * word_bytes, name=f"{name}_turned", reset_less=True)
        strobes = Signal(data.ArrayLayout(word_bytes, len(HALVES)), name=f"{name}_strobes", reset_less=True)
        with m.If(port.request.ready):
            ones = (Const(1) << request.size[: self._offset_bits + 1]) - 1
            from_first_word = resized(ones[:word_bytes] << request.address[: self._offset_bits], 2 * word_bytes)
            starts_odd = request.address[self._offset_bits]
            distance = (request.skip - request.address)[: self._offset_bits]
            m.d.sync += strobes.eq(Mux(starts_odd, from_first_word.rotate_left(word_bytes), from_first_word))
            m.d.sync += turned.eq(
                _bytes_from(m, f"{name}_turn", resized(port.data, len(turned)), distance, len(turned))
            )
        return _Write(_a_cycle_later(m, name, words), list(strobes), turned)

    def _read_banks(self, m: Module, name: str, words: Sequence[_Word], banks: Sequence[Sequence[Ram]]) -> None:
        """One cycle reads the banks, the next gathers both words, and the third cuts the request's bytes from them."""
        port = getattr(self, name)
        for word, half in zip(words, banks, strict=True):
            # A lone port has the banks to itself, so their many blocks of RAM need not wait for the grant.
            with m.If(word.used if len(self.reads) > 1 else 1), m.Switch(word.bank):
                for number, bank in enumerate(half):
                    with m.Case(number):
                        m.d.comb += bank.read.eq(1)
                        m.d.comb += bank.read_address.eq(word.row)

        ring = Signal(data.ArrayLayout(8 * self.spec.word_bytes, len(HALVES)), name=f"{name}_ring", reset_less=True)
        for place, (word, half) in enumerate(zip(_a_cycle_later(m, name, words), banks, strict=True)):
            with m.If(word.used), m.Switch(word.bank):
                for number, bank in enumerate(half):
                    with m.Case(number):
                        m.d.sync += ring[place].eq(bank.read_data)

        request = port.request.payload
        is_gathered = delayed_flag(m, f"{name}_granted", transfers(port.request), 2)
        m.d.sync += port.answered.eq(is_gathered)
        distance = delayed(m, f"{name}_distance", (request.address - request.skip)[: self._offset_bits + 1], 2)
        result = Signal(len(port.data), name=f"{name}_result", reset_less=True)
        m.d.comb += port.data.eq(result)
        with m.If(is_gathered):
            m.d.sync += result.eq(_bytes_from(m, f"{name}_cut", ring.as_value(), distance, len(result)))


def _a_cycle_later(m: Module, name: str, words: Sequence[_Word]) -> list[_Word]:
    later = []
    for half, word in zip(HALVES, words, strict=True):
        used = Signal(name=f"{name}_used_{half}")
        m.d.sync += used.eq(word.used)
        pair = delayed(m, f"{name}_{half}_pair", word.pair, 1)
        later.append(_Word(used, pair, delayed(m, f"{name}_{half}_bank", word.bank, 1)))
    return later


def _write_banks(m: Module, write: _Write, banks: Sequence[Sequence[Ram]], *, is_alone: bool) -> None:
    for word, strobes, half in zip(write.words, write.strobes, banks, strict=True):
        with m.If(1 if is_alone else word.used), m.Switch(word.bank):
            for number, bank in enumerate(half):
                with m.Case(number):
                    m.d.comb += bank.write.eq(word.used)
                    m.d.comb += bank.write_address.eq(word.row)
                    m.d.comb += bank.write_strobes.eq(strobes)
                    m.d.comb += bank.write_data.eq(write.data)


def _bytes_from(m: Module, name: str, ring: Value, distance: Value, width: int) -> Value:
    """`width` bits of a ring of bytes, from the byte `distance` on.

    This barrel shifter takes the longest step first, so each stage keeps only the bits that later ones can reach.
    """
    for level in reversed(range(len(distance))):
        step = 8 << level
        later_steps = step - 8
        stage = Signal(min(len(ring), width + later_steps), name=f"{name}{level}")
        m.d.comb += stage.eq(Mux(distance[level], ring.rotate_right(step), ring))
        ring = stage
    return ring[:width]
