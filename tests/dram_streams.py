"""Streams of 64-byte requests, and what DRAMsim3 makes of them."""

import numpy as np

REQUESTS = 30_000
LINES = 1 << 24  # 1 GiB.
DRAMSIM3 = {
    "sequential": {"hbm2": 0.923, "ddr4": 0.950},
    "random": {"hbm2": 0.245, "ddr4": 0.801},
    "copy": {"hbm2": 0.820, "ddr4": 0.888},
    (2048, 64): {"hbm2": 0.245, "ddr4": 0.720},
    (4096, 256): {"hbm2": 0.920, "ddr4": 0.964},
    (16384, 64): {"hbm2": 0.077, "ddr4": 0.617},
    (16384, 256): {"hbm2": 0.309, "ddr4": 0.905},
    (65536, 1024): {"hbm2": 0.472, "ddr4": 0.907},
}
"""The share of the peak that DRAMsim3 (commit 2981759) sustains on each `stream`."""


def stream(pattern):
    """Addresses, and which are writes. A pair is the bytes in a matrix's row, and in each piece of a column of it."""
    writes = np.zeros(REQUESTS, bool)
    lines = np.arange(REQUESTS)
    if pattern == "random":
        lines = np.random.default_rng(0).integers(0, LINES, REQUESTS)
    elif pattern == "copy":
        writes[2::3] = True
        lines[~writes] = np.arange(np.count_nonzero(~writes))
        lines[writes] = LINES // 2 + np.arange(np.count_nonzero(writes))
    elif pattern != "sequential":
        row_lines, piece_lines = (size // 64 for size in pattern)
        columns, rows, within = np.unravel_index(lines, (row_lines // piece_lines, LINES // row_lines, piece_lines))
        lines = rows * row_lines + columns * piece_lines + within
    return 64 * lines, writes
