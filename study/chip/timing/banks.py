"""How many cycles the matrix unit's ports lose to each other at the SRAM."""

import numpy as np

from macgrid.golden.codes import Array
from macgrid.rtl.chip.ports import BUFFERED_READ_LATENCY
from macgrid.rtl.chip.sram import HALVES
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import SCALE_BYTES, SRAM_ADDRESS_BITS, Factor, Matmul

from ..work import Work, matmul_reads

_SAMPLE = 512  # Vectors of B, spread over the whole command.


def lost_cycles(matmul: Matmul, work: Work, spec: ChipSpec) -> float:
    """A port that loses its turn holds the core up only as far as it has no cycles to spare."""
    core, reads = spec.core, matmul_reads(matmul, spec)
    if spec.compact:  # They share one port.
        return max(0, work.reads - work.cycles)
    chance = 1 / spec.banks / work.cycles
    k_tiles = -(-matmul.k // core.tile_k)
    b_cycles = work.steps // matmul.m * max(core.cols, core.tile_k * matmul.b.transposed)

    b_lost = chance * reads["b"] * reads["a"]
    if matmul.b.scaled:  # They are read in a stage of their own, so the slower of the two sets the pace.
        behind_elements = reads["b_scales"] * _scales_meet_elements(matmul, spec)
        b_lost = max(b_lost, chance * reads["b_scales"] * reads["a"] + behind_elements)
    a_lost = chance * reads["a_scales"] * (reads["a"] + reads["b"])
    c_lost = chance * reads["c"] * (work.reads - reads["c"])
    factors_late = max(0, b_cycles + b_lost - work.cycles, work.steps + a_lost - work.cycles)
    return factors_late + max(0, c_lost - max(0, work.cycles + factors_late - work.steps) / k_tiles)


def _scales_meet_elements(matmul: Matmul, spec: ChipSpec) -> float:
    """The share of B's scales that do. They lie near each other and are read in step, so that is not left to chance."""
    b, tile_k = matmul.b, spec.core.tile_k
    count = matmul.n * -(-matmul.k // tile_k)
    places = np.arange(0, count, count // _SAMPLE | 1)
    size = spec.stored_formats("b")[b.stored].stored_bytes(tile_k)
    passes, rows = np.divmod(places, matmul.n)
    elements = b.elements.address + rows * b.elements.pitch + passes * size
    first_banks, last_banks = _banks(elements, spec), _banks(elements + size - 1, spec)

    def meet(lead: int) -> Array:
        scales = _banks(_scale_addresses(b, *np.divmod(places + lead, matmul.n), spec), spec)
        return np.asarray((scales == first_banks) | (scales == last_banks))

    # After a meeting the elements have a gap, which helps unless both stay in that bank.
    meets = meet(BUFFERED_READ_LATENCY)
    lasting = (meets & meet(BUFFERED_READ_LATENCY - 1) & meet(BUFFERED_READ_LATENCY + 1)).mean()
    passing = meets.mean() - lasting
    return float(lasting + passing / (1 + passing))


def _scale_addresses(b: Factor, passes: Array, rows: Array, spec: ChipSpec) -> Array:
    groups = passes * spec.core.tile_k // spec.group(b)
    return np.asarray(b.scales.address + rows * b.scales.pitch + groups * SCALE_BYTES[b.scaled])


def _banks(addresses: Array, spec: ChipSpec) -> Array:
    """As `Sram` picks them."""
    pairs, halves = np.divmod(addresses // spec.word_bytes, len(HALVES))
    banks_per_half = spec.banks // len(HALVES)
    digit_bits = banks_per_half.bit_length() - 1
    digits = pairs[:, None] >> np.arange(0, SRAM_ADDRESS_BITS, digit_bits)
    return np.asarray(np.bitwise_xor.reduce(digits, axis=1) % banks_per_half * len(HALVES) + halves)
