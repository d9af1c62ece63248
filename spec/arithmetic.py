"""What one processing element computes, as data."""

from dataclasses import dataclass, field
from typing import ClassVar

from .errors import MacgridError, one_of, truth, whole_number
from .evolving import released_repr
from .formats import Format

ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "up", "down")
FLUSHES = KEPT, SIGNED_ZERO, PLUS_ZERO = "no", "signed", "plus"
TININESS = ("rounded", "unbounded", "exact")
ORDERS = ("tree", "chain")
STORED_SCALE_BITS = 8  # The room that a block scale takes in memory.
MAX_KEPT_BITS = 40  # The golden model's sums must stay exact in float64.


@dataclass(frozen=True, init=False)
class Arithmetic:
    """The dot product `d = c + a·b` over `lanes` products. Both the circuit and the golden model start from this.

    `a`, `b` and `output` are formats or their names; `b` defaults to `a`, and `output` to INT32 or FP32.
    docs/numerics.md has the rules of each `kind`:

    - "integer": exact; wraps, or with `saturate`, clamps once per block.
    - "ieee": one fused multiply-add under `rounding`.
    - "fused", given `kept_bits`: a tensor core's block. Terms are cut to that many bits below the largest exponent (at
      least `exponent_floor`), summed, and rounded to `result_bits` of fraction. Each `scale_block` operands may share
      a scale of the format `scale`, and each `group` products may be summed exactly to make one term.
    - "staged", given `via`: the products go through that fused block in several passes, and c is added last.
    - "unfused", given `product`: each product is rounded to that format, and each sum to the output's. They are added
      in this `order`, and c last.
    - "late", given `kept_bits` and `late_bits`: the products alone are cut and summed, in so many interleaved `ways`.
      That sum keeps `late_bits` as it is aligned with c. With `drops_addend`, a c far below it counts as zero.

    A subnormal among a, b and c counts as a zero under `flush_inputs`, or for c under `flush_addend` if that is given.
    A result that is tiny, by the rule of `tininess`, becomes one under `flush_results`. That zero is "signed", or it
    is "plus", and then so is -0.
    """

    a: Format
    b: Format
    output: Format
    lanes: int
    rounding: str
    kept_bits: int | None
    exponent_floor: int | None
    result_bits: int | None
    scale: Format | None
    scale_block: int | None
    group: int
    via: "Arithmetic | None"
    saturate: bool
    name: str = field(compare=False)
    flush_inputs: str
    flush_addend: str | None
    flush_results: str
    tininess: str
    product: Format | None
    order: str
    late_bits: int | None
    ways: int
    drops_addend: bool

    LATER_FIELDS: ClassVar[dict[str, object]] = {
        "flush_inputs": KEPT,
        "flush_addend": None,
        "flush_results": KEPT,
        "tininess": TININESS[0],
        "product": None,
        "order": ORDERS[0],
        "late_bits": None,
        "ways": 1,
        "drops_addend": False,
    }
    __repr__ = released_repr

    def __init__(
        self,
        a: Format | str,
        b: Format | str | None = None,
        *,
        output: Format | str | None = None,
        lanes: int = 1,
        rounding: str = "nearest_even",
        kept_bits: int | None = None,
        exponent_floor: int | None = None,
        result_bits: int | None = None,
        scale: Format | str | None = None,
        scale_block: int | None = None,
        group: int = 1,
        via: "Arithmetic | None" = None,
        saturate: bool = False,
        name: str = "custom",
        flush_inputs: bool | str = KEPT,
        flush_addend: bool | str | None = None,
        flush_results: bool | str = KEPT,
        tininess: str = TININESS[0],
        product: Format | str | None = None,
        order: str = ORDERS[0],
        late_bits: int | None = None,
        ways: int = 1,
        drops_addend: bool = False,
    ) -> None:
        def optional(what: str, value: int | None, least: int, most: int) -> int | None:
            return None if value is None else whole_number(what, value, least, most)

        def flush(what: str, value: bool | str) -> str:
            return FLUSHES[value] if isinstance(value, bool) else one_of(what, value, FLUSHES)

        if not isinstance(via, Arithmetic | None):
            raise MacgridError(f"via must be an Arithmetic, such as one of macgrid.PRESETS, not {via!r}")
        a = Format.named(a)
        output = Format.named(output or (via.output if via else "int32" if a.is_integer else "fp32"))
        vars(self).update(
            a=a,
            b=a if b is None else Format.named(b),
            output=output,
            lanes=whole_number("lanes", lanes, 1, 128),
            rounding=one_of("rounding", rounding, ROUNDINGS),
            kept_bits=optional("kept_bits", kept_bits, 1, MAX_KEPT_BITS),
            exponent_floor=optional("exponent_floor", exponent_floor, -600, 127),
            result_bits=optional("result_bits", result_bits, 1, output.fraction_bits),
            scale=None if scale is None else Format.named(scale),
            scale_block=optional("scale_block", scale_block, 1, 128),
            group=whole_number("group", group, 1, 128),
            via=via,
            saturate=truth("saturate", saturate),
            name=str(name),
            flush_inputs=flush("flush_inputs", flush_inputs),
            flush_addend=None if flush_addend is None else flush("flush_addend", flush_addend),
            flush_results=flush("flush_results", flush_results),
            tininess=one_of("tininess", tininess, TININESS),
            product=None if product is None else Format.named(product),
            order=one_of("order", order, ORDERS),
            late_bits=optional("late_bits", late_bits, 2, MAX_KEPT_BITS),
            ways=whole_number("ways", ways, 1, 128),
            drops_addend=truth("drops_addend", drops_addend),
        )
        for broken, rule in self._rules():
            if broken:
                raise MacgridError(f"impossible arithmetic: {rule}")

    def _rules(self) -> list[tuple[object, str]]:
        a, b, output, kind, via, scale = self.a, self.b, self.output, self.kind, self.via, self.scale
        fused_only = (self.exponent_floor, self.result_bits, scale, self.scale_block, self.group > 1 or None)
        rules: list[tuple[object, str]] = [
            (
                not a.is_integer == b.is_integer == output.is_integer,
                "a, b and output must be all integers or all floats",
            ),
            (any(fmt.is_power_of_two for fmt in (a, b, output)), "e8m0 is for scales alone"),
            (
                kind != "fused" and any(option is not None for option in fused_only),
                "exponent_floor, result_bits, scale, scale_block and group need floats, and kept_bits",
            ),
            (kind in ("integer", "staged") and self.kept_bits, "kept_bits is for floats, without via"),
            (kind in ("integer", "staged") and self.rounding != "nearest_even", "rounding is for floats, without via"),
            (kind == "ieee" and self.lanes > 1, "several floating-point lanes need kept_bits, or a product's format"),
            (kind in ("integer", "staged") and self.flushes, "flushing is for floats, without via"),
            (self.flush_results == KEPT and self.tininess != TININESS[0], "tininess needs flush_results"),
            (self.product and (kind != "unfused" or self.kept_bits), "product is for floats, without kept_bits or via"),
            (kind != "unfused" and self.order != ORDERS[0], "order needs a product's format"),
            (
                self.late_bits and (kind != "late" or self.late_bits < (self.kept_bits or 0)),
                "late_bits needs kept_bits, and is no less than those",
            ),
            (kind != "late" and (self.ways > 1 or self.drops_addend), "ways and drops_addend need late_bits"),
            (self.lanes % self.ways, "lanes must be a multiple of ways"),
        ]
        if kind == "integer":
            return [*rules, (a.bits + b.bits > 48, "a and b may have 48 bits together"), (via, "via is for floats")]
        rules += [
            (self.saturate, "saturate is for integers"),
            (output.specials != "ieee" or output.ignored_bits, "the output needs Inf and NaN, and no ignored bits"),
            ((scale is None) != (self.scale_block is None), "scale and scale_block go together"),
            (self.lanes % (self.scale_block or 1), "lanes must be a multiple of scale_block"),
            ((self.scale_block or 1) % self.group, "group needs a scale_block that is a multiple of it"),
            (self.group > 1 and scale and scale.specials == "ieee", "a group's scale cannot have Inf"),
            (self.group & self.group - 1, "group must be a power of two"),
            (scale and (scale.is_integer or scale.bits > 8), "scale must be a float of at most 8 bits"),
            (scale and a.fraction_bits + b.fraction_bits > 36, "a and b are too wide to be scaled"),
            (
                self.group > 1 and any(fmt.specials != "none" or fmt.largest > 30 or fmt.bits > 6 for fmt in (a, b)),
                "a group takes formats of at most 6 bits, without Inf or NaN",
            ),
            (
                self.group > 1 and 2.0 ** (self.kept_bits or 0) * self.lanes * a.largest * b.largest > 2**50,
                "kept_bits is too large for these groups",
            ),
        ]
        if product := self.product:
            is_plain = product.specials == "ieee" and not product.ignored_bits
            rules.append((not (is_plain and output.holds(product)), "a product needs Inf and NaN, and fits the output"))
        if via is not None:
            rules += [
                (
                    via.kind != "fused" or via.scale or via.flushes or via.output != output,
                    "via must be a plain fused block of this output",
                ),
                (via.lanes % 2 or self.lanes % via.lanes, "via needs an even number of lanes that divides these"),
                (self.lanes > 4 * via.lanes, "via takes at most 4 passes"),
                (not (via.a.holds(a) and via.b.holds(b)), "via's formats must hold every value of a and b"),
            ]
        return rules

    @property
    def kind(self) -> str:
        if self.is_integer:
            return "integer"
        if self.via:
            return "staged"
        if self.kept_bits:
            return "late" if self.late_bits else "fused"
        return "unfused" if self.product else "ieee"

    @property
    def has_ieee_results(self) -> bool:
        """Whether there is a -0 and a quiet NaN, and an overflow follows the rounding. NVIDIA's blocks differ."""
        return self.kind in ("ieee", "unfused", "late")

    @property
    def addend_flush(self) -> str:
        return self.flush_addend or self.flush_inputs

    @property
    def flushes(self) -> bool:
        return {self.flush_inputs, self.addend_flush, self.flush_results} != {KEPT}

    @property
    def is_integer(self) -> bool:
        return self.output.is_integer

    @property
    def is_narrow_float(self) -> bool:
        """Whether the inputs are FP8 or less without block scales, and so need a scale from the host."""
        return not self.is_integer and self.scale is None and min(self.a.bits, self.b.bits) <= 8

    @property
    def scales(self) -> int:
        """How many scales come with a PE's `a`, and with its `b`."""
        return self.lanes // self.scale_block if self.scale_block else 0

    @property
    def b_bytes(self) -> float:
        """Of an element of B in memory, with its share of any block scale."""
        scale_bits = self.scale.stored_bits / self.scale_block if self.scale and self.scale_block else 0
        return (self.b.stored_bits + scale_bits) / 8

    @property
    def passes(self) -> list[list[int]]:
        """The lanes of each pass through `via`: they are dealt out in pairs."""
        count = self.lanes // self.via.lanes if self.via else 1
        return [[lane for lane in range(self.lanes) if lane // 2 % count == turn] for turn in range(count)]

    def operand_bits(self, side: str) -> int:
        """The width of a PE's "a" or "b": its lanes, and then its scales."""
        fmt: Format = getattr(self, side)
        return self.lanes * fmt.bits + (self.scales * self.scale.bits if self.scale else 0)
