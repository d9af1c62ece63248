"""The register map as a Markdown page."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from macgrid.spec.accelerator import JOB_ADDRESS_BITS, AcceleratorSpec
from macgrid.spec.axi import Axi
from macgrid.spec.registers import ADDRESS_BITS, COUNTER_BITS, MAP_VERSION, MEANINGS, REGISTERS, Field, Register

from ..text import with_prefix
from .header import mode_constants

_BUFFERABLE = 0b0001

_INTRODUCTION = f"""\
# The accelerator's registers

This is version {MAP_VERSION[0]}.{MAP_VERSION[1]} of the map. macgrid generates this page from `spec/registers.py`.

The registers have 32 bits each, and lie in {2**ADDRESS_BITS // 1024} KiB behind the AXI4-Lite port `s_axil`.
Writes honour the byte strobes. Other offsets read 0 and ignore writes. Writable registers are 0 after a reset.

## Running a job

1. Write the descriptor: the registers from `M` to `CLAMP_HIGH`. Matrices are stored row by row and little-endian.
   Four-bit elements are packed, the first in a byte's low half.
2. Unless `STATUS.full`, write `CONTROL.start`. The descriptor keeps its values, and may be changed at once.
3. Wait for `STATUS.done` or the interrupt, and read `STATUS.error`. After an error, D may be partly written.
4. Write `CONTROL.acknowledge`. `STATUS` then tells of the next job.

A counter has {COUNTER_BITS} bits and runs while it is read: read its high word before and after its low word, until
the two agree."""

_DRIVER = """\
## The C driver

`macgrid export --top accelerator` writes `macgrid.h`, which needs only `stdint.h` and `stdbool.h`.

```c
#include "macgrid.h"

/* D = A·B for dense INT8 matrices. Returns 0 for success. */
int multiply(uintptr_t base, uint32_t a, uint32_t b, uint32_t d, uint32_t m, uint32_t n, uint32_t k) {
    struct macgrid_job job = {
        .m = m, .n = n, .k = k,
        .flags = MACGRID_PUT(MACGRID_FLAGS_ADDEND, MACGRID_ADDEND_NONE),
        .a_address = a, .a_stride = k,
        .b_address = b, .b_stride = n,
        .d_address = d, .d_stride = 4 * n,
    };
    if (!macgrid_compatible(base) || !macgrid_start(base, &job)) return -1;
    return macgrid_wait(base);
}
```

| Function | What it does |
|---|---|
| `macgrid_compatible` | Checks `VERSION` |
| `macgrid_start` | Queues a job, or returns false if the queue is full |
| `macgrid_poll` | Acknowledges the oldest job and returns its error, or returns `MACGRID_RUNNING` or `MACGRID_NO_JOB` |
| `macgrid_wait_for` | Polls while the oldest job is running, and returns `MACGRID_TIMEOUT` after a time limit |
| `macgrid_wait` | The same with no limit to choose: it times out once the job makes no progress |
| `macgrid_enable_interrupt` | Sets `INTERRUPT.enable` |
| `macgrid_read_counter`, `macgrid_clear_counters` | Reads a whole counter; sets all to 0 |"""

HOOKS = """\
### Hooks

Define any of these macros before including `macgrid.h`.

| Macro | Its purpose | Default |
|---|---|---|
| `MACGRID_READ(base, offset)`, `MACGRID_WRITE(base, offset, value)` | Reach a register | Volatile accesses |
| `MACGRID_BARRIER()` | Orders accesses to memory against those to registers | A fence, with GCC or Clang |
| `MACGRID_CLEAN_CACHE()` | Before each start, writes the data cache's dirty lines back | Nothing |
| `MACGRID_INVALIDATE_CACHE()` | After each end, drops the cached lines without losing dirty ones | Nothing |
| `MACGRID_CLOCK()` | A rising count that wraps at 2³². Time limits are in its unit | Limits count polls |
| `MACGRID_PATIENCE` | The polls without progress after which `macgrid_wait` gives up | 2²⁰ |

Progress is any work of the multipliers or lanes, or any byte on the bus. A build without counters cannot show it, so
its patience is 2³² − 1 polls in all. After a timeout the work is still running, and may be waited for again. If the bus
never answers, only a reset of both ends it. No limit helps if a read of `STATUS` itself hangs."""


def page(spec: AcceleratorSpec | None = None, prefix: str = "macgrid") -> str:
    """With a `spec`, the page also says how that was built."""
    driver = with_prefix(f"{_DRIVER}\n\n{HOOKS}", prefix)
    return (
        "\n\n".join(
            [
                _INTRODUCTION,
                _master(spec.axi if spec else Axi(JOB_ADDRESS_BITS)),
                *(_build(spec, prefix) if spec else ()),
                *register_map(REGISTERS.values(), MEANINGS),
                driver,
            ]
        )
        + "\n"
    )


def table(heads: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heads.split(), *rows)]
    return "\n".join([lines[0], "|---" * len(heads.split()) + "|", *lines[1:]])


def as_text(name: str) -> str:
    """As character references, punctuation and line breaks mean nothing to Markdown."""
    return "".join(each if each.isalnum() or each in " -" else f"&#{ord(each)};" for each in name)


def _master(axi: Axi) -> str:
    lines = [
        "## Connecting the master\n",
        f"- `m_axi` has {axi.address_bits} address bits. `AxPROT` is `0b{axi.axprot:03b}`, and `AxCACHE` is "
        f"`0b{axi.axcache:04b}`.",
    ]
    if axi.axcache & _BUFFERABLE:
        lines.append(
            "- Writes are bufferable. An interconnect may answer one while it still holds the data, so `STATUS.done`\n"
            "  can come before D is in memory. If yours does, export with bit 0 of `--axcache` clear."
        )
    lines.append(f"- Bursts have up to {axi.longest_burst} beats. An AXI3 port takes 16, which `--longest-burst` sets.")
    return "\n".join(lines)


def _build(spec: AcceleratorSpec, prefix: str) -> Iterator[str]:
    yield "## This build"
    options = {
        "Top module": f"`{prefix}_accelerator`",
        "Array": f"{spec.core.rows} × {spec.core.cols}, dataflow `{spec.core.kind}`",
        "`m_axi`": f"{8 * spec.bus_bytes} bits of data",
        "Block in the scratchpads": "M, N, K = {}, {}, {}".format(*spec.blocks.largest),
        "Jobs in the queue": spec.queue,
        **{name.title(): "yes" if getattr(spec, name) else "no" for name in ("transposes", "epilogue", "counters")},
    }
    yield table("Option Value", options.items())
    modes = (
        (number, as_text(mode.name), f"`{constant}`", *(as_text(fmt.name) for fmt in (mode.a, mode.b, mode.output)))
        for number, (mode, constant) in enumerate(zip(spec.pe.modes, mode_constants(spec, prefix), strict=True))
    )
    yield table("`FLAGS.mode` Arithmetic Constant A B Sums", modes)


def register_map(registers: Collection[Register], meanings: Mapping[Any, Mapping[Any, str]]) -> Iterator[str]:
    yield "## Registers"
    yield table(
        "Offset Name Access Meaning",
        ((f"0x{each.offset:03X}", f"`{each.name.upper()}`", each.access, each.meaning) for each in registers),
    )
    for register in (each for each in registers if each.fields):
        yield f"### {register.name.upper()}"
        yield table("Bits Field Meaning", ((_bits(x), f"`{x.name}`", x.meaning) for x in register.fields))
        for field in register.fields:
            if kind := field.values:
                yield table(f"`{field.name}` Name Meaning", ((x.value, f"`{x.name}`", meanings[kind][x]) for x in kind))


def _bits(field: Field) -> str:
    return f"{field.start + field.width - 1}:{field.start}" if field.width > 1 else str(field.start)
