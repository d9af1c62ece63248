"""The cost of one linear layer on a chip, from memory to memory."""

from dataclasses import replace

from macgrid.compiler.constants import Source
from macgrid.compiler.products import Products
from macgrid.compiler.quantization import DEFAULT_GROUP, Formats, is_quantized
from macgrid.compiler.signatures import Signature
from macgrid.compiler.values import Value
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.chip import Chip
from macgrid.spec.chips.tables import from_table

from ..coarse.ops import Product, Widths
from ..coarse.timing import Timing
from ..workload import Cost, Layer
from .front_ends import Setup, program_of
from .profile import part_costs

_MOST_COMPILED_CYCLES = 1 << 24  # Of the whole chip's cores. The commands of more would take many seconds to time.


def linear_cost(layer: Layer, chip: Chip, arithmetic: Arithmetic | str | None) -> Cost:
    """Its result is as wide as its input."""
    if arithmetic is not None:
        chip = from_table(chip, {"design": {"arithmetic": arithmetic}})
    spec, (m, n, k) = chip.hardware, (layer.m, layer.n, layer.k)
    a, b = spec.arithmetic.a, spec.arithmetic.b
    widths = Widths(a.stored_bits / 8, spec.arithmetic.b_bytes, a.stored_bits / 8)
    cost = Timing(chip).of(Product(m, n, k, 1, widths)).cost
    if not chip.has_rtl or is_quantized(spec) or cost.cycles * chip.cores > _MOST_COMPILED_CYCLES:
        return cost

    def describe(products: Products) -> Signature:
        builder = products.builder
        weights = builder.constant(Source("weights", (n, k), (k, 1)), b)
        builder.output(products.multiply(builder.input((m, k), a), Value.of(weights)), a)
        return Signature([], [])

    setup = Setup(replace(chip, capacity=1 << 62), Formats.named(spec, None, DEFAULT_GROUP))
    return sum((cost for _, cost, _ in part_costs(program_of(describe, setup).estimate())), Cost())
