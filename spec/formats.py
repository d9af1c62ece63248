"""Number formats, as data."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .errors import MacgridError, one_of, truth, whole_number
from .evolving import released_repr

_E8M0 = (8, 0, "nan", 0, False)
_FP32_BIAS = 127


@dataclass(frozen=True, init=False)
class Format:
    """A binary number format: a float of sign, exponent and fraction, or an integer where `exponent_bits` is 0.

    `specials` says what the top exponent field holds: Inf and NaN ("ieee"), numbers but for an all-ones NaN ("nan"),
    or numbers alone ("none"). "fnuz" has numbers there too, NaN in the place of -0, and a bias of one more.
    `ignored_bits` lie below the fraction in the word and carry nothing, as in TF32.
    Another `bias` is kept as its `bias_shift` from the usual one, so that it follows a change of the exponent's width.
    An integer has `fraction_bits` beside its sign, and is two's complement if `signed`.
    The one unsigned float is E8M0, whose every code but NaN is a power of two.
    """

    exponent_bits: int
    fraction_bits: int
    specials: str
    ignored_bits: int
    signed: bool
    bias_shift: int

    LATER_FIELDS: ClassVar[dict[str, object]] = {"bias_shift": 0}
    __repr__ = released_repr

    def __init__(
        self,
        exponent_bits: int,
        fraction_bits: int,
        *,
        specials: str = "ieee",
        ignored_bits: int = 0,
        signed: bool = True,
        bias: int | None = None,
        bias_shift: int = 0,
    ) -> None:
        vars(self).update(exponent_bits=exponent_bits, fraction_bits=fraction_bits, specials=specials)
        vars(self).update(ignored_bits=ignored_bits, signed=signed, bias_shift=0)
        self._settle_fields()
        if bias == self.bias or (bias is None and not bias_shift):
            return
        if self.is_integer or self.is_power_of_two:
            raise MacgridError(f"{self.name} takes no bias")
        # 1 must be a normal number, and every value a float32.
        top_field = self.bias + self.max_exponent
        given = self.bias + whole_number("bias_shift", bias_shift, -255, 255) if bias is None else bias
        own = whole_number("bias", given, max(1, top_field - _FP32_BIAS), min(top_field, _FP32_BIAS))
        vars(self).update(bias_shift=own - self.bias)

    def _settle_fields(self) -> None:
        def settle(field: str, value: object) -> None:
            object.__setattr__(self, field, value)

        settle("specials", one_of("specials", self.specials, ("ieee", "nan", "none", "fnuz")))
        truth("signed", self.signed)
        if (self.exponent_bits, self.fraction_bits, self.specials, self.ignored_bits, self.signed) == _E8M0:
            return
        if self.is_integer:
            settle("specials", "none")
            settle("fraction_bits", whole_number("an integer's width", self.bits, 2, 32) - self.signed)
            settle("ignored_bits", whole_number("an integer's ignored_bits", self.ignored_bits, 0, 0))
            return
        # Every value must be a float32, which carries the formats that NumPy lacks.
        widest = 8 if self.specials == "ieee" else 7
        settle("exponent_bits", whole_number("exponent_bits", self.exponent_bits, 2, widest))
        settle("fraction_bits", whole_number("fraction_bits", self.fraction_bits, 1, 23))
        settle("ignored_bits", whole_number("ignored_bits", self.ignored_bits, 0, 23 - self.fraction_bits))
        if not self.signed:
            raise MacgridError("a floating-point format has a sign; leave `signed` out")

    @classmethod
    def named(cls, name: "str | Format") -> "Format":
        """The format with this name: one of `FORMATS`, `intN`, `uintN`, or `eXmY[-SPECIALS][-biasN]`."""
        if isinstance(name, Format):
            return name
        spelled = str(name).strip().lower()
        if spelled in FORMATS:
            return FORMATS[spelled]
        if integer := re.fullmatch(r"(u?)int(\d{1,3})", spelled):
            return cls(0, int(integer[2]) - (not integer[1]), signed=not integer[1])
        if floating := re.fullmatch(r"e(\d{1,3})m(\d{1,3})(?:-([a-z]+))?(?:-bias(\d{1,3}))?", spelled):
            bias = int(floating[4]) if floating[4] else None
            return cls(int(floating[1]), int(floating[2]), specials=floating[3] or "ieee", bias=bias)
        raise MacgridError(f"unknown format {name!r}; use intN, uintN, eXmY or one of {', '.join(FORMATS)}")

    @property
    def name(self) -> str:
        if self.is_integer:
            return f"{'' if self.signed else 'u'}int{self.bits}"
        for name, known in FORMATS.items():
            if known == self:
                return name
        plain = f"e{self.exponent_bits}m{self.fraction_bits}"
        if self.bias_shift:
            return f"{plain}-{self.specials}-bias{self.bias}"
        return plain if self.specials == "ieee" and plain not in FORMATS else f"{plain}-{self.specials}"

    @property
    def is_integer(self) -> bool:
        return self.exponent_bits == 0

    @property
    def is_power_of_two(self) -> bool:
        return not self.is_integer and self.fraction_bits == 0

    def holds(self, other: "Format") -> bool:
        """Whether this float has at least the other's precision and range."""
        reaches = self.min_exponent <= other.min_exponent and self.largest >= other.largest
        return reaches and self.fraction_bits >= other.fraction_bits

    @property
    def bits(self) -> int:
        """The width of a word, in hardware."""
        return self.signed + self.exponent_bits + self.fraction_bits + self.ignored_bits

    @property
    def stored_bits(self) -> int:
        """The room that a word takes in the accelerator's memory: a nibble, or 1, 2 or 4 bytes."""
        return max(4, 1 << (self.bits - 1).bit_length())

    def stored_bytes(self, count: int) -> int:
        """The whole bytes that this many words take there."""
        return -(-count * self.stored_bits // 8)

    @property
    def bias(self) -> int:
        if self.is_integer:
            return 0
        return (1 << self.exponent_bits - 1) - (self.specials != "fnuz") + self.bias_shift

    @property
    def min_exponent(self) -> int:
        """The exponent of the least normal number, which the subnormals share."""
        return (not self.is_power_of_two) - self.bias

    @property
    def max_exponent(self) -> int:
        top_is_special = self.specials == "ieee" or self.is_power_of_two
        return (1 << self.exponent_bits) - 1 - top_is_special - self.bias

    @property
    def largest(self) -> float:
        if self.is_integer:
            return (1 << self.fraction_bits) - 1
        significand = (2 << self.fraction_bits) - 1 - (self.specials == "nan" and not self.is_power_of_two)
        return significand * 2.0 ** (self.max_exponent - self.fraction_bits)

    @property
    def least(self) -> float:
        """The most negative finite value."""
        return -(self.signed << self.fraction_bits) if self.is_integer else -self.largest

    @property
    def code_dtype(self) -> np.dtype[Any]:
        """The unsigned dtype that holds a word's bits."""
        return np.min_scalar_type((1 << self.bits) - 1)

    @property
    def native_name(self) -> str | None:
        """Of the floating-point dtype whose bits are this format's word, if there is one."""
        return _NATIVE.get(self.name)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype in which arrays of this format travel."""
        if self.is_integer:
            return np.dtype(f"{'i' if self.signed else 'u'}{self.code_dtype.itemsize}")
        return named_dtype(self.native_name or "float32")


def named_dtype(name: str) -> np.dtype[Any]:
    """One of NumPy's, or of `ml_dtypes`, which takes half a second to import and so waits until it is needed."""
    if name.startswith(("bfloat", "float4_", "float6_", "float8_")):
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(name)


FORMATS = {
    "fp32": Format(8, 23),
    "tf32": Format(8, 10, ignored_bits=13),
    "bf16": Format(8, 7),
    "fp16": Format(5, 10),
    "e5m2": Format(5, 2),
    "e4m3": Format(4, 3, specials="nan"),
    "e5m2fnuz": Format(5, 2, specials="fnuz"),
    "e4m3fnuz": Format(4, 3, specials="fnuz"),
    "e3m2": Format(3, 2, specials="none"),
    "e2m3": Format(2, 3, specials="none"),
    "e2m1": Format(2, 1, specials="none"),
    "e8m0": Format(8, 0, specials="nan", signed=False),
}

_NATIVE = {
    "fp32": "float32",
    "tf32": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
    "e5m2": "float8_e5m2",
    "e4m3": "float8_e4m3fn",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e3m2": "float6_e3m2fn",
    "e2m3": "float6_e2m3fn",
    "e2m1": "float4_e2m1fn",
    "e8m0": "float8_e8m0fnu",
}
