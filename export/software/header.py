"""The C header: `driver.h`, with the register map and one build's constants filled in."""

import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from string import Template

from macgrid.spec.accelerator import AcceleratorSpec
from macgrid.spec.registers import COUNTERS, DESCRIPTOR, MAP_VERSION, MEANINGS, REGISTERS


def header(spec: AcceleratorSpec, prefix: str) -> str:
    """Functions and types start with `prefix`, and constants with the same in capitals."""
    capitals = prefix.upper()
    parts = {
        "build": _build(spec, capitals),
        "registers": _registers(capitals),
        "enums": _enums(prefix),
        "members": (f"    uint32_t {each.name}; /* {each.meaning} */" for each in DESCRIPTOR),
        "writes": (f"    {capitals}_WRITE(base, {capitals}_REG_{x.name.upper()}, job->{x.name});" for x in DESCRIPTOR),
    }
    driver = (files(__package__) / "driver.h").read_text(encoding="utf-8")
    driver = re.sub(r"\b(macgrid|MACGRID)(?=_)", lambda match: prefix if match[0].islower() else capitals, driver)
    return Template(driver).substitute({name: "\n".join(lines).strip("\n") for name, lines in parts.items()})


def mode_constants(spec: AcceleratorSpec, prefix: str) -> list[str]:
    """An identifier for each arithmetic. Where two names would give the same, all end in their number."""
    names = [f"{prefix}_MODE_{'_'.join(re.findall('[A-Za-z0-9]+', mode.name))}".upper() for mode in spec.pe.modes]
    return names if len(set(names)) == len(names) else [f"{name}_{number}" for number, name in enumerate(names)]


def _string(text: str) -> str:
    """A literal of the same bytes. Octal escapes leave no quote, line break or trigraph."""
    octets = text.encode(errors="backslashreplace")
    return '"' + re.sub(rb"[^\w .,+-]", lambda match: b"\\%03o" % match[0][0], octets).decode() + '"'


def _build(spec: AcceleratorSpec, capitals: str) -> Iterator[str]:
    numbers = {"map_major": MAP_VERSION[0], "map_minor": MAP_VERSION[1], "rows": spec.core.rows, "cols": spec.core.cols}
    numbers |= {"bus_bytes": spec.bus_bytes, "queue": spec.queue, "modes": len(spec.pe.modes)}
    numbers |= {f"has_{option}": getattr(spec, option) for option in ("transposes", "epilogue", "counters")}
    yield from (f"#define {capitals}_{name.upper()} {number:d}" for name, number in numbers.items())
    yield "\n/* The values of FLAGS.mode, and their names in that order. */"
    yield from (f"#define {name} {number}" for number, name in enumerate(mode_constants(spec, capitals)))
    yield f"#define {capitals}_ARITHMETICS {{{', '.join(_string(mode.name) for mode in spec.pe.modes)}}}"


def _registers(capitals: str) -> Iterator[str]:
    for register in REGISTERS.values():
        yield f"\n/* ({register.access}) {register.meaning} */"
        yield f"#define {capitals}_REG_{register.name.upper()} {register.offset:#05x}u"
        for field in register.fields:
            name = f"{capitals}_{register.name}_{field.name}".upper()
            yield f"#define {name} UINT32_C({(1 << field.width) - 1 << field.start:#x}) /* {field.meaning} */"
            yield f"#define {name}_SHIFT {field.start}"


def _enums(prefix: str) -> Iterator[str]:
    for kind, meanings in MEANINGS.items():
        yield _enum(f"{prefix}_{kind.__name__.lower()}", ((x.name, f"{x.value}", meanings[x]) for x in kind))
    offsets = ((name, f"{REGISTERS[f'{name}_low'].offset:#x}", meaning) for name, meaning in COUNTERS.items())
    yield _enum(f"{prefix}_counter", offsets)


def _enum(tag: str, members: Iterable[tuple[str, str, str]]) -> str:
    lines = (f"    {tag.upper()}_{name.upper()} = {value}, /* {meaning} */\n" for name, value, meaning in members)
    return f"enum {tag} {{\n{''.join(lines)}}};\n"
