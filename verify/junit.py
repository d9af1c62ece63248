"""Results as JUnit XML."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring


class Entry(NamedTuple):
    """One test case. It failed if it has a `fault`, of which `details` says more."""

    kind: str
    name: str
    seconds: float
    fault: str | None = None
    details: str = ""


def junit(name: str, properties: Mapping[str, object], entries: Sequence[Entry]) -> bytes:
    failures, seconds = sum(bool(entry.fault) for entry in entries), sum(entry.seconds for entry in entries)
    totals = {"tests": str(len(entries)), "failures": str(failures), "time": f"{seconds:.3f}"}
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, name=_text(name), errors="0", skipped="0")
    listed = SubElement(suite, "properties")
    for key, value in properties.items():
        SubElement(listed, "property", name=key, value=_text(str(value)))
    for entry in entries:
        names = {"classname": f"macgrid.{entry.kind}", "name": entry.name}
        case = SubElement(suite, "testcase", names, time=f"{entry.seconds:.3f}")
        if entry.fault:
            SubElement(case, "failure", message=_text(entry.fault)).text = _text(entry.details)
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True))


def _text(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(char if char.isprintable() or char == "\n" else "\ufffd" for char in text)
