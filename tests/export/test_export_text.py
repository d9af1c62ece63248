"""The generated header and page, as text."""

import subprocess

import pytest
from markdown_it import MarkdownIt

from macgrid import Arithmetic, Design
from macgrid.export import export
from macgrid.export.software.header import header
from macgrid.export.software.page import page
from support import ROOT

NAMES = ['*/ "a" \\ ??/\n#error', "<b>|`x`*y* [z](w) &amp;", "größe $build 7", "macgrid_", "", "-", "a b", "A-B"]


def named(names):
    modes = [Arithmetic(a, b, saturate=s) for a in ("int8", "uint8") for b in ("int8", "uint8") for s in (False, True)]
    modes = [Arithmetic(x.a, x.b, saturate=x.saturate, name=name) for x, name in zip(modes, names, strict=False)]
    return Design(modes, top="accelerator")


def test_the_manuals_page_is_current():
    mend = "run: python -m macgrid.export.software > docs/registers.md"
    assert (ROOT / "docs/registers.md").read_text(encoding="utf-8") == page(), mend


@pytest.mark.parametrize(("names", "last"), [(NAMES, "A_B_7"), (NAMES[:3], "GR_E_BUILD_7")])
def test_names_stay_text_in_c(tmp_path, names, last):
    (tmp_path / "npu.h").write_text(header(named(names).accelerator, "Npu"))
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "npu.h"\n'
        "static const char *names[] = NPU_ARITHMETICS;\n"
        f'int main(void) {{ for (int i = 0; i <= NPU_MODE_{last}; i++) printf("%s%c", names[i], 0); }}\n'
    )
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-pedantic", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out").decode().split("\0")[:-1] == names


def test_names_stay_text_in_verilog():
    header, lint, *_ = export(named(NAMES[:3]))["macgrid_accelerator.v"].splitlines()
    assert header.startswith("// ") and header.isascii() and "#error" in header and lint.startswith("/* verilator")


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt().enable("table").parse(page(named(NAMES).accelerator))
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert [name for name in NAMES if name and [("text", name)] not in cells] == []


def test_the_prefix_starts_every_name():
    design = Design("bf16", 5, 7, top="accelerator", bus_bits=256)
    text = header(design.accelerator, "npu") + page(design.accelerator, "npu")
    assert "macgrid_" not in text.lower() and "macgrid.h" not in text
    assert "5 × 7" in text and "256 bits" in text and "#define NPU_MODE_BF16 0\n" in text
