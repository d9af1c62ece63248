"""The register maps, as a driver may use them: every address and strobe, and every state of the status."""

from collections.abc import Mapping
from dataclasses import replace

from macgrid.rtl.accelerator.axi import SLVERR
from macgrid.spec import chip_registers as chip
from macgrid.spec import commands as c
from macgrid.spec import registers as accelerator
from macgrid.spec.arrays import DIMENSION_BITS
from macgrid.spec.axi import PAGE_BYTES
from macgrid.spec.chip_registers import Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.design import Design
from macgrid.spec.memory import Memory, MemoryOnBus, on_bus
from macgrid.spec.registers import ADDRESS_BITS, Error

from .descriptors import nowhere
from .programs import IDLE
from .script_case import Host, ScriptCase
from .stimulus import Random

_WORD = 0xFFFF_FFFF
_LATENCY = 200  # Work outlasts the accesses that find it busy.
_READ_PER_COLUMN = 64  # More bytes of B than are read for each column of a block, before a job's first write fails.
_SETTLING = 20  # Cycles in which work ends that needs no memory.


def accelerator_registers(rng: Random, design: Design) -> ScriptCase:
    spec, registers = design.accelerator, accelerator.REGISTERS
    host = Host(rng, registers)
    major, minor = accelerator.MAP_VERSION
    options = {name: getattr(spec, name) for name in ("transposes", "epilogue", "counters", "queue")}
    fixed = {
        "version": registers["version"].encode(major=major, minor=minor),
        "features": registers["features"].encode(modes=len(design.modes), **options),
        "array": registers["array"].encode(rows=design.rows, cols=design.cols),
    }
    masks = {name: _WORD for name, register in registers.items() if register.access == "rw"}
    masks["address_high"] = (1 << (design.address_bits - spec.address_bits)) - 1
    _try_the_map(host, fixed, masks, running="idle_low")
    _fill_the_queue(host, design.queue)
    _run_a_job(host, design)
    size = PAGE_BYTES * -(-_READ_PER_COLUMN * spec.blocks.largest.n // PAGE_BYTES)
    if size <= nowhere(design):
        _run_huge_jobs(host, design, size)
    memory = on_bus(Memory(latency=_LATENCY), spec.bus_bytes)
    return ScriptCase.of_registers(host, bytes(size), memory)


def chip_registers(rng: Random, spec: ChipSpec, given: MemoryOnBus | None) -> ScriptCase:
    registers = chip.REGISTERS
    host = Host(rng, registers)
    major, minor = chip.MAP_VERSION
    fixed = {
        "version": registers["version"].encode(major=major, minor=minor),
        "features": registers["features"].encode(commands=c.VERSION, lanes=spec.lanes),
        "array": registers["array"].encode(rows=spec.core.rows, cols=spec.core.cols),
        "sram": spec.sram_bytes,
        "cores": registers["cores"].encode(last_core=spec.cores - 1, last_channel=spec.channels - 1),
        "link_status": _link_status(spec, down=0),
    }
    masks = {name: _WORD for name, register in registers.items() if register.access == "rw"}
    masks |= {f"scalar{number}": _WORD * spec.has_scalars for number in range(c.SCALARS)}
    masks["link_control"] = _WORD * bool(spec.link_bytes)
    _try_the_map(host, fixed, masks)
    _run_programs(host, spec)
    _refuse_launches(host, spec)
    return ScriptCase.of_registers(host, c.assemble([IDLE] * spec.cores), plain_memory(spec, given, _LATENCY))


def plain_memory(spec: ChipSpec, given: MemoryOnBus | None, latency: int) -> MemoryOnBus:
    """One that never holds the chip back, unless the given one is a DRAM: that is built into the bench."""
    if given and given.dram:
        return replace(given, latency=latency)
    return MemoryOnBus(None, latency, channels=spec.channels, bus_bytes=spec.bus_bytes, masters=spec.cores)


def _try_the_map(host: Host, fixed: Mapping[str, int], masks: Mapping[str, int], running: str | None = None) -> None:
    """`masks` are the bits that writes can set. Any other address reads 0, but for a counter that is `running`."""
    rng, registers = host.rng, host.registers
    named = {register.offset: name for name, register in registers.items()}
    aliases = [offset ^ (1 << bit) for offset in named for bit in range(2, ADDRESS_BITS)]
    unused = [int(offset) for offset in rng.choice(aliases, 60) if offset not in named]
    offsets = [offset for offset, name in named.items() if name != running] + unused
    words = {offset: fixed.get(named.get(offset, ""), 0) for offset in offsets}

    def read_all() -> None:
        for offset in rng.permutation(offsets).tolist():
            host.read(offset, words[offset], irq=0)

    host.purpose = "values after a reset"
    read_all()
    for host.purpose in ("whole words", "some strobes", "some strobes", "zeros"):
        for offset in rng.permutation(offsets).tolist():
            value = 0 if host.purpose == "zeros" else int(rng.integers(1 << 32))
            strobes = int(rng.integers(16)) if host.purpose == "some strobes" else 0b1111
            if named.get(offset) == "control":
                strobes &= 0b1110  # Its commands all lie in the first byte.
            host.write(offset, value, strobes=strobes)
            changed = sum(0xFF << (8 * byte) for byte in range(4) if strobes >> byte & 1)
            changed &= masks.get(named.get(offset, ""), 0)
            words[offset] = (words[offset] & ~changed) | (value & changed)
        read_all()


def _fill_the_queue(host: Host, depth: int) -> None:
    """With M = 0, each job ends at once."""
    host.purpose = "an acknowledge with nothing done"
    host.command(acknowledge=1)
    host.read_status(irq=0)
    host.purpose = "the interrupt disabled"
    for started in range(1, depth + 1):
        host.command(start=1)
        host.pause(_SETTLING)
        host.read_status(done=1, full=started == depth, error=Error.SIZE, irq=0)
    host.purpose = "a refused start"
    host.command(start=1, acknowledge=1, response=SLVERR)
    host.write("interrupt", 1)
    host.read_status(done=1, full=1, error=Error.SIZE, irq=1)
    for _ in range(depth - 1):
        host.command(acknowledge=1)
        host.read_status(done=1, error=Error.SIZE, irq=1)
    host.command(acknowledge=1)
    host.read_status(irq=0)


def _run_a_job(host: Host, design: Design) -> None:
    host.purpose = "the status while busy"
    for axis in "mnk":
        host.write(axis, 1)
    host.command(start=1)
    host.write("m", 0)  # The start has taken a copy.
    host.command(acknowledge=1)
    host.read_status(busy=1, full=design.queue == 1, irq=0)
    host.await_interrupt()
    host.read_status(done=1, full=design.queue == 1, irq=1)
    host.purpose = "cleared counters"
    host.command(clear=1)
    host.pause(2)
    for name in sorted(accelerator.COUNTERS.keys() - {"idle"}):
        host.read(f"{name}_low", 0)


def _run_huge_jobs(host: Host, design: Design, memory_bytes: int) -> None:
    """Only D's first element lies in the memory. A job ends soon after that, unless a bit of its size was lost."""
    host.purpose = "a huge job that fails"
    element = max(1, design.modes[0].output.stored_bits // 8)
    host.write("d_address", memory_bytes - element)
    host.write("d_stride", element)
    for axis, other in ("mn", "nm"):
        for bit in (DIMENSION_BITS - 1, int(host.rng.integers(16, DIMENSION_BITS))):
            host.write(axis, (1 << bit) + 1)
            host.write(other, 1)
            host.command(acknowledge=1)
            host.command(start=1)
            host.await_interrupt()
            host.read_status(done=1, full=design.queue == 1, error=Error.WRITE_DECERR, irq=1)


def _link_status(spec: ChipSpec, *, down: int) -> int:
    return chip.REGISTERS["link_status"].encode(down=down, flit_bytes=spec.message_bytes) if spec.link_bytes else 0


def _run_programs(host: Host, spec: ChipSpec) -> None:
    host.purpose = "the interrupt disabled"
    host.command(abort=1)
    host.read_status(irq=0)
    host.command(start=1)  # Of no commands.
    host.pause(_SETTLING)
    host.read_status(done=1, irq=0)
    host.write("interrupt", 1)
    host.read_status(done=1, irq=1)

    host.purpose = "a refused start"
    host.write("commands", 1)
    host.command(start=1)
    host.write("commands", 2)  # The start has taken a copy.
    host.command(start=1, abort=1, response=SLVERR)
    host.purpose = "the status while busy"
    host.read_status(busy=1, irq=0)
    host.await_interrupt()
    host.read_status(done=1, irq=1)
    host.read("stopped_at", spec.cores)
    host.read("link_status", _link_status(spec, down=0))
    host.command(acknowledge=1)
    host.read_status(irq=0)

    host.purpose = "an abort"
    host.write("commands", 1)
    host.command(start=1)
    host.command(abort=1)
    host.read_status(busy=1, stop=Stop.ABORTED, irq=0)  # The fetch is still open.
    host.await_interrupt()
    host.read_status(done=1, stop=Stop.ABORTED, irq=1)
    host.read("stopped_at", 0)


def _refuse_launches(host: Host, spec: ChipSpec) -> None:
    host.purpose = "a bad launch"
    address_bits = [*range(c.COMMAND_BYTES.bit_length() - 1), *range(spec.memory_address_bits, 64)]
    launches = [c.Launch(1 << bit, 1) for bit in address_bits]
    launches += [c.Launch(0, 1 << bit) for bit in range(spec.count_bits, 32)]
    for launch in launches:
        for level in (1, 0):
            host.write("link_control", level)
        host.read("link_status", _link_status(spec, down=0))
        for register, value in chip.argument_words(launch)[: -c.SCALARS]:
            host.write(register.name, value)
        host.command(start=1)
        host.pause(_SETTLING)
        host.read_status(done=1, stop=Stop.BAD_COMMAND, irq=1)
        host.read("stopped_at", 0)
        host.read("link_status", _link_status(spec, down=1))
