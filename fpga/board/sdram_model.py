"""The SDRAM of a simulated board, which holds its controller to the data sheets' rules."""

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from macgrid.rtl.delay import delayed
from macgrid.rtl.ram import Ram

from .sdram import ADDRESS, FIRST_REFRESHES, NANOSECONDS, PINS, WORD_BYTES, Command

RULES = {
    "start": "wait for 200 µs, then precharge, refresh eight times and load the mode, before any row is opened",
    "mode": "the mode is bursts of one word with a CAS latency of 2",
    "rows": "only a closed bank is activated or refreshed, and only an open one is read or written",
    "tRP": "tRP",
    "tRCD": "tRCD",
    "tRAS": "tRAS",
    "tWR": "tWR",
    "tRFC": "tRFC",
    "tMRD": "tMRD",
    "tREFI": "refreshes keep up with tREFI",
    "DQ": "the controller drives DQ for a write, and not while the part may",
}
USUAL_DELAY = 9
"""Half cycles from a READ's data at the part until it is at the controller's `pins`: the pads both ways."""

_CAS_LATENCY = 2
_MOST_REFRESHES_OWED = 2
_BANKS = 1 << ADDRESS["bank"].width
_NOISE = 0xDEAD


class SdramModel(wiring.Component):
    """Takes a command a cycle. Read data is valid in only one half cycle, and is noise in all others.

    Members
    -------
    pins : In(`PINS`)
    broken : Out. A bit for each of `RULES`, which stays set once the rule is broken.
    """

    def __init__(self, clock_mhz: float, delay: int = USUAL_DELAY) -> None:
        self.period = 1000 / clock_mhz
        self.delay = delay
        super().__init__({"pins": In(PINS), "broken": Out(data.StructLayout(dict.fromkeys(RULES, 1)))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pins = self.pins
        given = {command: pins.clock_enable & (pins.command == command) for command in Command}
        rows = Array(Signal.like(pins.address, name=f"row{bank}") for bank in range(_BANKS))
        with m.If(given[Command.ACTIVATE]):
            m.d.sync += rows[pins.bank].eq(pins.address)
        self._check_order(m, given)
        self._check_times(m, given)

        m.submodules.cells = cells = Ram(8 * WORD_BYTES, 1 << ADDRESS.size, name="cells", strobes=WORD_BYTES)
        address = Cat(pins.address[: ADDRESS["column"].width], pins.bank, rows[pins.bank])
        m.d.comb += cells.write.eq(given[Command.WRITE])
        m.d.comb += cells.write_address.eq(address)
        m.d.comb += cells.write_data.eq(pins.write_data)
        m.d.comb += cells.write_strobes.eq(~pins.mask)
        m.d.comb += cells.read.eq(given[Command.READ])
        m.d.comb += cells.read_address.eq(address)

        # DQM masks read data two cycles later, which at this latency is that of the same cycle's READ.
        was_read = delayed(m, "was_read", given[Command.READ] & ~pins.mask.any(), 1)
        cycles, half = divmod(self.delay, 2)
        word = delayed(m, "dq", Mux(was_read, cells.read_data, _NOISE), _CAS_LATENCY - 1 + cycles)
        m.d.comb += pins.read_data[half].eq(word)
        m.d.comb += pins.read_data[1 - half].eq(~word)
        return m

    def _require(self, m: Module, rule: str, when: Value, holds: Value) -> None:
        with m.If(when & ~holds):
            m.d.sync += self.broken[rule].eq(1)

    def _check_order(self, m: Module, given: dict[Command, Value]) -> None:
        pins = self.pins
        is_open = Signal(_BANKS, init=(1 << _BANKS) - 1)  # After power-up, any may be.
        bank_is_open = is_open.bit_select(pins.bank, 1)
        accesses = given[Command.READ] | given[Command.WRITE]
        names_all_banks = pins.address[10]  # With an access, this bit would close the row.
        with m.If(given[Command.ACTIVATE]):
            m.d.sync += bank_is_open.eq(1)
        with m.If(given[Command.PRECHARGE] & names_all_banks):
            m.d.sync += is_open.eq(0)
        with m.Elif(given[Command.PRECHARGE] | (accesses & names_all_banks)):
            m.d.sync += bank_is_open.eq(0)
        self._require(m, "rows", given[Command.ACTIVATE], ~bank_is_open)
        self._require(m, "rows", given[Command.REFRESH] | given[Command.LOAD_MODE], ~is_open.any())
        self._require(m, "rows", accesses, bank_is_open)

        now = Signal(48)
        refreshes = Signal(32)
        has_mode = Signal()
        m.d.sync += now.eq(now + 1)
        m.d.sync += refreshes.eq(refreshes + given[Command.REFRESH])
        m.d.sync += has_mode.eq(has_mode | given[Command.LOAD_MODE])
        self._require(m, "start", pins.command.any(), now >= int(NANOSECONDS["power_up"] / self.period))
        self._require(m, "start", given[Command.ACTIVATE] | accesses, has_mode & (refreshes >= FIRST_REFRESHES))
        self._require(m, "mode", given[Command.LOAD_MODE], Cat(pins.address, pins.bank) == _CAS_LATENCY << 4)

        unrefreshed = Signal(range(-(1 << 47), 1 << 47))  # Picoseconds.
        interval = round(1000 * NANOSECONDS["tREFI"])
        with m.If(has_mode):
            m.d.sync += unrefreshed.eq(
                unrefreshed + round(1000 * self.period) - Mux(given[Command.REFRESH], interval, 0)
            )
        self._require(m, "tREFI", Const(1), unrefreshed <= _MOST_REFRESHES_OWED * interval)

    def _check_times(self, m: Module, given: dict[Command, Value]) -> None:
        """Each time counts for all banks at once, which is stricter than the part."""
        pins = self.pins

        def long_after(earlier: Command, nanoseconds: float) -> Value:
            cycles = next(count for count in range(1, 64) if count * self.period >= nanoseconds)
            recent = Signal(cycles - 1, name=f"recent_{earlier.name.lower()}")
            m.d.sync += recent.eq(Cat(given[earlier], recent))
            return ~recent.any()

        accesses = given[Command.READ] | given[Command.WRITE]
        for rule, earlier, later in (
            ("tRP", Command.PRECHARGE, pins.command.any()),
            ("tRCD", Command.ACTIVATE, accesses),
            ("tRAS", Command.ACTIVATE, given[Command.PRECHARGE]),
            ("tWR", Command.WRITE, given[Command.PRECHARGE]),
            ("tRFC", Command.REFRESH, pins.command.any()),
        ):
            self._require(m, rule, later, long_after(earlier, NANOSECONDS[rule]))
        self._require(m, "tMRD", pins.command.any(), long_after(Command.LOAD_MODE, 2 * self.period))
        self._require(m, "DQ", given[Command.WRITE], pins.drive)
        part_is_silent = ~given[Command.READ] & long_after(Command.READ, (_CAS_LATENCY + 2) * self.period)
        self._require(m, "DQ", pins.drive, part_is_silent)
