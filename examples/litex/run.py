"""Runs a model in `litex_sim`: C on a VexRiscv drives the exported chip through the exported runtime.

    python examples/litex/run.py build/kws --chip tiny --model kws_ref_model.tflite [--input x.npy]

The first argument is the folder to work in, and the others go to `macgrid export`. docs/soc.md lists the tools.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import litex

HERE = Path(__file__).resolve().parent
LITEX = Path(litex.__file__).parent / "soc"
TOOLS = "riscv64-unknown-elf-"
CODE_BYTES = 0x4000


def step(log, *command, **options):
    print(f"{log.stem} (logged in {log})", flush=True)
    with log.open("w") as file:
        if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options).returncode:
            sys.exit(f"{log.read_text()[-3000:]}\nthat step failed")


def build(work, sources, rom_bytes, ram_bytes, *litex_flags):
    """Build `litex_sim` with the core that lies in work/ip, and with these C files as its ROM."""
    rom_size, ram_size = (hex(1 << (size - 1).bit_length()) for size in (rom_bytes, ram_bytes))
    soc = [
        *(sys.executable, work / "ip/macgrid_litex.py", "litex.tools.litex_sim", "--output-dir", work / "soc"),
        *("--cpu-type", "vexriscv", "--integrated-rom-size", rom_size, "--integrated-main-ram-size", ram_size),
        *("--timer-uptime", "--sim-debug", "--no-compile", "--jobs", str(os.cpu_count()), *litex_flags),
    ]
    step(work / "headers.log", *soc)

    generated = work / "soc/software/include"
    folders = (HERE, work / "ip", generated, LITEX / "software/include", LITEX / "cores/cpu/vexriscv")
    step(
        work / "firmware.log",
        *(f"{TOOLS}gcc", "-march=rv32im", "-mabi=ilp32", "-O2", "-Wall", "-ffreestanding", "-nostdlib"),
        *(f"-I{folder}" for folder in folders),
        *(f"-L{generated}", "-T", HERE / "linker.ld", "-o", work / "firmware.elf", *sources, "-lgcc"),
    )
    subprocess.run([f"{TOOLS}objcopy", "-O", "binary", work / "firmware.elf", work / "firmware.bin"], check=True)

    step(work / "soc.log", *soc, "--rom-init", work / "firmware.bin")
    quick_build = os.environ | {"MAKEFLAGS": r"OPT_FAST=-O1\ -g0 OPT_SLOW=-O0\ -g0 OPT_GLOBAL=-O0\ -g0"}
    step(work / "verilator.log", "bash", "build_sim.sh", cwd=work / "soc/gateware", env=quick_build)


def simulate(work):
    """Show the SoC's console, and return whether it said PASS. The console needs an input that stays open."""
    gateware = work / "soc/gateware"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    passed = False
    with subprocess.Popen([gateware / "obj_dir/Vsim"], cwd=gateware, text=True, **pipes) as simulator:
        for line in simulator.stdout:
            print(line, end="", flush=True)
            passed |= line.strip() == "PASS"
    return passed


def main(folder, *export_flags):
    for tool in (f"{TOOLS}gcc", "verilator"):
        if not shutil.which(tool):
            sys.exit(f"{tool} is missing; `make simulators soc-tools` installs it")
    work = Path(folder).resolve()
    command = [sys.executable, "-m", "macgrid", "export", "--out", work / "ip", "--json", *export_flags]
    exported = subprocess.run(command, stdout=subprocess.PIPE)
    if exported.returncode:
        sys.exit(exported.returncode)
    model = json.loads(exported.stdout).get("model") or sys.exit("name a model with --model")

    example_bytes = model["arena_bytes"]  # At most.
    rom_bytes = CODE_BYTES + model["image_bytes"] + example_bytes
    build(work, [HERE / "main.c", work / "ip/macgrid_model.c"], rom_bytes, model["arena_bytes"])
    sys.exit(0 if simulate(work) else 1)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
