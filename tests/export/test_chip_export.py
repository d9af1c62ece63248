"""The exported chip: its Verilog is clean, and its C header makes commands that the interpreter runs."""

import re
import subprocess

import numpy as np
import pytest

from macgrid import Chip, Design, Memory
from macgrid.export import export
from macgrid.export.software.chip_page import chip_page
from macgrid.golden.chip.interpreter import interpret
from macgrid.spec.chip_registers import REGISTERS
from macgrid.spec.commands import Launch
from support import ROOT

CHIP = Chip(Design("bf16", 2, 2), vector_lanes=2, sram=4096, memory=Memory(4))
HOOKS = """
#include <stdint.h>
#include <stdio.h>
static uint32_t registers[1024] = {0x10000};
#define NPU_READ(base, offset) registers[(base) + (offset) / 4]
#define NPU_WRITE(base, offset, value) (registers[(base) + (offset) / 4] = (value))
"""
MAIN = """
int main(void) {
    uint8_t code[2][NPU_COMMAND_BYTES];
    registers[NPU_REG_STATUS / 4] = NPU_STATUS_DONE | NPU_PUT(NPU_STATUS_STOP, NPU_STOP_ABORTED);
    if (copy(0, code, 0x500000100, 0x500000003, 0x500000080) != NPU_STOP_ABORTED) return 1;
    return !(fwrite(code, sizeof code, 1, stdout) && fwrite(registers, sizeof registers, 1, stdout));
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chip")
    for name, text in export(CHIP, "npu").items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def test_the_verilog_has_no_warning(folder):
    subprocess.run(["verilator", "--lint-only", "-Wall", "npu_chip.vlt", *folder.glob("*.v")], cwd=folder, check=True)


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++ -std=c++11"])
def test_the_example_in_its_page_copies_bytes(folder, compiler):
    (example,) = re.findall(r"```c\n(.*?)```", (folder / "npu_commands.md").read_text(), re.S)
    (folder / "main.c").write_text(HOOKS + example + MAIN)
    subprocess.run(f"{compiler} -Wall -Wextra -Werror -pedantic -Wconversion main.c".split(), cwd=folder, check=True)
    output = np.frombuffer(subprocess.check_output([folder / "a.out"]), np.uint8)
    written = {name: int(output[256 + each.offset :][:4].view("<u4")[0]) for name, each in REGISTERS.items()}

    memory = np.concatenate([np.arange(256, dtype=np.uint8), output[:256]])
    launch = Launch(written["program_high"] << 32 | written["program_low"], written["commands"])
    interpret(CHIP.hardware, memory, launch, base=5 << 32)
    assert memory[128:193].tolist() == [*range(3, 67), 192]


def test_the_manual_has_the_generated_page():
    assert (ROOT / "docs/commands.md").read_text() == chip_page()
