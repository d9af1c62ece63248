"""The FPGAs, and how each family's tools are called."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from macgrid.spec.errors import one_of

RESOURCES = {"luts": "LUTs", "ffs": "flip-flops", "dsps": "DSPs", "brams": "block RAMs"}


@dataclass(frozen=True)
class Family:
    """`cells` weighs Yosys's cells for each resource, and `placed` names the resource in nextpnr's report.

    `synthesis` is Yosys's script, in which `{dsps}` becomes one of `dsp_flags`: without DSPs, and with them.
    """

    synthesis: str
    cells: Mapping[str, Mapping[str, int]]
    nextpnr: str | None = None
    placed: Mapping[str, str] | None = None
    out_of_context: bool = True
    dsp_flags: tuple[str, str] = ("-nodsp", "")
    bram_bytes: int = 2304  # With its parity bits.

    def script(self, top: str, *, dsps: bool = True) -> str:
        return self.synthesis.format(top=f"-top {top}", dsps=self.dsp_flags[dsps])

    def area(self, cells: Mapping[str, int]) -> dict[str, int]:
        """The resources that so many of each of Yosys's cells take."""
        area = dict.fromkeys(self.cells, 0)
        for resource, weights in self.cells.items():
            for pattern, weight in weights.items():
                area[resource] += weight * sum(count for cell, count in cells.items() if re.fullmatch(pattern, cell))
        return area


ECP5 = Family(
    "synth_ecp5 {top} {dsps}",
    {
        "luts": {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 4},
        "ffs": {"TRELLIS_FF": 1},
        "dsps": {"MULT18X18D": 1},
        "brams": {"DP16KD": 1, "PDPW16KD": 1},
    },
    "nextpnr-ecp5",
    {"luts": "TRELLIS_COMB", "ffs": "TRELLIS_FF", "dsps": "MULT18X18D", "brams": "DP16KD"},
)
ICE40 = Family(
    # Where sums chain from DSP to DSP, Yosys moves the register between them into both, and loses the first DSP.
    # It does not recognise adders that are already ALU cells, so those stay in the fabric.
    "synth_ice40 {top} {dsps} -run :coarse\nopt -nodffe -nosdff\nwreduce\nalumacc t:$add\n"
    "synth_ice40 {top} {dsps} -run coarse:",
    {"luts": {"SB_LUT4": 1}, "ffs": {"SB_DFF.*": 1}, "dsps": {"SB_MAC16": 1}, "brams": {"SB_RAM40_4K.*": 1}},
    "nextpnr-ice40",
    {"luts": "ICESTORM_LC", "dsps": "ICESTORM_DSP", "brams": "ICESTORM_RAM"},
    out_of_context=False,
    dsp_flags=("", "-dsp"),
    bram_bytes=512,
)
XC7 = Family(
    "synth_xilinx -family xc7 -flatten -noiopad {top} {dsps}",
    {
        "luts": {"LUT[1-6]|INV|SRL.*": 1, "RAM(32|64)M|RAM128X1D": 4, "RAM(32|64)X1D": 2},
        "ffs": {"FD[RSCP]E": 1},
        "dsps": {"DSP48E1": 1},
        "brams": {"RAMB18E1": 1, "RAMB36E1": 2},
    },
)


@dataclass(frozen=True)
class Device:
    """`part` selects it in nextpnr. `capacity` is empty where the device stands for a whole family."""

    name: str
    family: Family
    part: str
    capacity: Mapping[str, int]


def _ecp5(size: int, luts: int, dsps: int, brams: int) -> Device:
    capacity = {"luts": luts, "ffs": luts, "dsps": dsps, "brams": brams}
    return Device(f"ecp5-{size}f", ECP5, f"--{size}k --package CABGA381 --speed 6", capacity)


DEVICES = {
    device.name: device
    for device in (
        _ecp5(25, 24_288, 28, 56),
        _ecp5(45, 43_848, 72, 108),
        _ecp5(85, 83_640, 156, 208),
        Device("ice40-up5k", ICE40, "--up5k --package sg48", {"luts": 5280, "ffs": 5280, "dsps": 8, "brams": 30}),
        Device("xc7", XC7, "", {}),
    )
}


def find_device(name: str) -> Device:
    return DEVICES[one_of("device", name, DEVICES)]
