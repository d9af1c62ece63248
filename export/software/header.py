"""The C headers: `driver.h`, with one top's functions, its register map and one build's constants filled in."""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping
from string import Template
from typing import Any

from macgrid.spec import chip_registers, commands
from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.records import flat_fields, size_of
from macgrid.spec.registers import COUNTERS, DESCRIPTOR, MAP_VERSION, MEANINGS, REGISTERS, Register

from ..text import c_string, source, with_prefix

_PATIENCE = "(UINT32_C(1) << 20)"
_SIGNS_OF_PROGRESS = ("computing", "vector_operations", "bytes_read", "bytes_written", "bytes_sent")


def header(spec: AcceleratorSpec, prefix: str) -> str:
    """Functions and types start with `prefix`, and constants with the same in capitals."""
    capitals = prefix.upper()
    return _filled(
        prefix,
        {"top": "accelerator", "work": "job", "outcome": "error", "OUTCOME": "ERROR"},
        patience=[_PATIENCE if spec.counters else "UINT32_MAX /* This build has no counters. */"],
        progress=_progress(capitals, COUNTERS),
        build=_build(spec, capitals),
        registers=_registers(capitals, REGISTERS),
        enums=_enums(prefix, MEANINGS, REGISTERS, COUNTERS),
        members=(f"    uint32_t {each.name}; /* {each.meaning} */" for each in DESCRIPTOR),
        writes=(f"    {capitals}_WRITE(base, {capitals}_REG_{x.name.upper()}, job->{x.name});" for x in DESCRIPTOR),
    )


def chip_header(spec: ChipSpec, prefix: str) -> str:
    """Likewise."""
    capitals, registers = prefix.upper(), chip_registers.REGISTERS
    major, minor = chip_registers.MAP_VERSION
    numbers = {"map_major": major, "map_minor": minor, "rows": spec.core.rows, "cols": spec.core.cols}
    numbers |= {"bus_bytes": spec.bus_bytes, "vector_lanes": spec.lanes, "sram_bytes": spec.sram_bytes}
    numbers |= {"commands_version": commands.VERSION, "command_bytes": commands.COMMAND_BYTES}
    numbers |= {"scalars": commands.SCALARS, "address_bits": spec.axi.address_bits}
    numbers |= {"cores": spec.cores, "channels": spec.channels, "has_link": bool(spec.link_bytes)}
    return _filled(
        prefix,
        {"top": "chip", "work": "program", "outcome": "stop", "OUTCOME": "STOP"},
        patience=[_PATIENCE],
        progress=_progress(capitals, chip_registers.COUNTERS),
        build=[*_defines(capitals, numbers), f"#define {capitals}_ARITHMETIC {c_string(spec.arithmetic.name)}"],
        registers=_registers(capitals, registers),
        enums=_enums(prefix, {chip_registers.Stop: chip_registers.STOPS}, registers, chip_registers.COUNTERS),
        commands=_commands(prefix),
    )


def _filled(prefix: str, terms: Mapping[str, str], **parts: Iterable[str]) -> str:
    """The `terms` are words of the driver's own text. The `parts` come in after the prefix, and stay as they are."""
    frame = source(__package__, "driver.h")
    own = source(__package__, f"{terms['top']}.h")
    driver = with_prefix(Template(frame).safe_substitute(terms, own=own.rstrip()), prefix)
    return Template(driver).substitute({name: "\n".join(lines).strip("\n") for name, lines in parts.items()})


def mode_constants(spec: AcceleratorSpec, prefix: str) -> list[str]:
    """An identifier for each arithmetic. Where two names would give the same, all end in their number."""
    names = [f"{prefix}_MODE_{'_'.join(re.findall('[A-Za-z0-9]+', mode.name))}".upper() for mode in spec.pe.modes]
    return names if len(set(names)) == len(names) else [f"{name}_{number}" for number, name in enumerate(names)]


def _progress(capitals: str, counters: Iterable[str]) -> Iterator[str]:
    for name in counters:
        if name in _SIGNS_OF_PROGRESS:
            yield f"        progress += {capitals}_READ(base, {capitals}_REG_{name.upper()}_LOW);"


def _defines(capitals: str, numbers: Mapping[str, int]) -> Iterator[str]:
    return (f"#define {capitals}_{name.upper()} {number:d}" for name, number in numbers.items())


def _build(spec: AcceleratorSpec, capitals: str) -> Iterator[str]:
    numbers = {"map_major": MAP_VERSION[0], "map_minor": MAP_VERSION[1], "rows": spec.core.rows, "cols": spec.core.cols}
    numbers |= {"bus_bytes": spec.bus_bytes, "queue": spec.queue, "modes": len(spec.pe.modes)}
    numbers |= {"address_bits": spec.axi.address_bits}
    numbers |= {f"has_{option}": getattr(spec, option) for option in ("transposes", "epilogue", "counters")}
    yield from _defines(capitals, numbers)
    yield "\n/* The values of FLAGS.mode, and their names in that order. */"
    yield from (f"#define {name} {number}" for number, name in enumerate(mode_constants(spec, capitals)))
    yield f"#define {capitals}_ARITHMETICS {{{', '.join(c_string(mode.name) for mode in spec.pe.modes)}}}"


def _registers(capitals: str, registers: Mapping[str, Register]) -> Iterator[str]:
    for register in registers.values():
        yield f"\n/* ({register.access}) {register.meaning} */"
        yield f"#define {capitals}_REG_{register.name.upper()} {register.offset:#05x}u"
        for field in register.fields:
            name = f"{capitals}_{register.name}_{field.name}".upper()
            yield f"#define {name} UINT32_C({(1 << field.width) - 1 << field.start:#x}) /* {field.meaning} */"
            yield f"#define {name}_SHIFT {field.start}"


def _enums(
    prefix: str, kinds: Mapping[Any, Mapping[Any, str]], registers: Mapping[str, Register], counters: Mapping[str, str]
) -> Iterator[str]:
    for kind, meanings in kinds.items():
        yield _enum(f"{prefix}_{kind.__name__.lower()}", ((x.name, f"{x.value}", meanings[x]) for x in kind))
    offsets = ((name, f"{registers[f'{name}_low'].offset:#x}", meaning) for name, meaning in counters.items())
    yield _enum(f"{prefix}_counter", offsets)


def _enum(tag: str, members: Iterable[tuple[str, str, str]]) -> str:
    lines = (
        f"    {tag.upper()}_{name.upper()} = {value},{meaning and f' /* {meaning} */'}\n"
        for name, value, meaning in members
    )
    return f"enum {tag} {{\n{''.join(lines)}}};\n"


def _commands(prefix: str) -> Iterator[str]:
    """The fields that all kinds have are listed once, as those of COMMAND."""
    start = size_of(commands.Prefix)
    shared = [*flat_fields(commands.Prefix), *flat_fields(commands.Command, offset=start)]
    own = {kind.__name__: [x for x in flat_fields(kind, offset=start) if x not in shared] for kind in commands.KINDS}
    choices: dict[type[enum.IntEnum], None] = {}
    for kind, fields in ({"command": shared} | own).items():
        yield ""
        for field in fields:
            name = f"{prefix}_{kind}_{field.name}".upper()
            yield f"#define {name} {field.start}, {field.width} /* {field.meaning} */"
        choices |= dict.fromkeys(field.kind for field in fields if issubclass(field.kind, enum.IntEnum))
    yield ""
    yield _enum(f"{prefix}_kind", ((kind.__name__, str(number), "") for kind, number in commands.KINDS.items()))
    for choice in choices:
        yield _enum(f"{prefix}_{choice.__name__.lower()}", ((x.name, str(x.value), "") for x in choice))
