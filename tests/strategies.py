"""Random arithmetics and designs that users could define: from a seeded generator, or as Hypothesis strategies."""

import random
import warnings
from contextlib import suppress

from hypothesis import reject
from hypothesis import strategies as st

from macgrid import PRESETS, Arithmetic, Design, Format, MacgridError, MacgridWarning
from macgrid.spec.arithmetic import FLUSHES, ORDERS, ROUNDINGS, TININESS

KINDS = ("fused", "scaled", "grouped", "staged", "ieee", "integer", "unfused", "late")


def random_float(rng, specials=("ieee", "nan", "none", "fnuz")):
    special = rng.choice(specials)
    fraction = rng.randint(1, rng.choice([4, 23]))
    ignored = rng.choice([0, 0, 0, rng.randint(0, 23 - fraction)]) if len(specials) > 1 else 0
    exponent = rng.randint(2, 8 if special == "ieee" else 7)
    bias = rng.randint(1, (1 << exponent) - 2) if exponent < 8 and rng.random() < 0.2 else None
    return Format(exponent, fraction, specials=special, ignored_bits=ignored, bias=bias)


def random_integer(rng, most):
    return f"{rng.choice(['', 'u'])}int{rng.randint(2, most)}"


def random_arithmetic(rng, kinds=KINDS):
    """Raises MacgridError where the choices do not go together."""
    kind, lanes = rng.choice(kinds), rng.randint(1, 9)
    if kind == "integer":
        a, b, output = (random_integer(rng, most) for most in (24, 24, 32))
        return Arithmetic(a, b, output=output, lanes=lanes, saturate=rng.choice([False, True]))
    output = random_float(rng, ["ieee"])
    fields = {"a": random_float(rng), "b": random_float(rng), "output": output, "rounding": rng.choice(ROUNDINGS)}
    if kind != "staged" and rng.random() < 0.4:
        fields |= {"flush_inputs": rng.choice(FLUSHES), "flush_addend": rng.choice([None, *FLUSHES])}
        if rng.random() < 0.7:
            fields |= {"flush_results": rng.choice(FLUSHES[1:]), "tininess": rng.choice(TININESS)}
    if kind == "unfused":
        narrower = Format(rng.randint(2, output.exponent_bits), rng.randint(1, output.fraction_bits))
        fields |= {"product": rng.choice([output, narrower]), "lanes": rng.randint(1, 5), "order": rng.choice(ORDERS)}
    elif kind == "late":
        kept_bits, ways = rng.randint(1, 40), rng.randint(1, 3)
        fields |= {"kept_bits": kept_bits, "late_bits": rng.randint(max(2, kept_bits), 40), "ways": ways}
        fields |= {"lanes": ways * rng.randint(1, 3), "drops_addend": rng.choice([False, True])}
    elif kind != "ieee":
        fields |= {"lanes": lanes, "kept_bits": rng.randint(1, 40)}
        fields["exponent_floor"] = rng.choice([None, rng.randint(-140, 5)])
        fields["result_bits"] = rng.choice([None, rng.randint(1, output.fraction_bits)])
    if kind in ("scaled", "grouped"):
        block = rng.choice([2, 4, 1, 3] if kind == "scaled" else [2, 4])
        fields |= {"scale": rng.choice(["e8m0", "e4m3", "e5m2", "e2m3"]), "scale_block": block}
        fields["lanes"] = block * rng.randint(1, 3)
    if kind == "grouped":
        narrow = ["e2m1", "e2m3", "e3m2"]
        fields |= {"a": rng.choice(narrow), "b": rng.choice(narrow), "group": rng.choice([2, block])}
    if kind != "staged":
        return Arithmetic(**fields)
    via = Arithmetic(**fields | {"a": "fp16", "b": "bf16", "lanes": 2 + lanes % 2 * 2})
    narrow = ["e4m3", "e5m2", "e2m1", "e4m7"]
    return Arithmetic(rng.choice(narrow), rng.choice(narrow), lanes=via.lanes * rng.randint(1, 3), via=via)


@st.composite
def arithmetics(draw, kinds=KINDS):
    try:
        return random_arithmetic(draw(st.randoms(use_true_random=False)), kinds)
    except MacgridError:
        reject()


def random_modes(rng):
    """One to three arithmetics with the same lanes: presets, and users' own."""
    modes, count = [], rng.choice([1, 1, 2, 3])
    while len(modes) < count:
        with suppress(MacgridError):
            mode = rng.choice(list(PRESETS.values())) if rng.random() < 0.3 else random_arithmetic(rng)
            if mode.lanes <= 8 and all(mode != other and mode.lanes == other.lanes for other in modes):
                modes.append(mode)
    return modes


def random_design(seed, top):
    """A small one, with any of the options."""
    rng = random.Random(f"{top} {seed}")
    while True:
        modes = random_modes(rng)
        options = {"dataflow": rng.choice(["ws", "os"]), "stages": rng.choice([None, rng.randint(1, 16)])}
        options["accumulator_depth"] = rng.choice([None, None, 2, 8, 1024])
        if top == "mma":
            options["k"] = modes[0].lanes * rng.choice([1, 2, 4])
            options["sparse"] = rng.random() < 0.5
        if top == "accelerator":
            options["bus_bits"] = rng.choice([None, 32, 64, 256, 1024])
            options["scratchpad"] = rng.choice([None, rng.randint(16, 8000)])
            options["queue"] = rng.choice([4, 1, 2, 16])
            options |= {name: rng.random() < 0.8 for name in ("transposes", "epilogue", "counters")}
            options["epilogue_lanes"] = rng.choice([None, 1, 2]) if options["epilogue"] else None
            options |= {"address_bits": rng.choice([32, 24, 49]), "longest_burst": rng.choice([256, 16, 2])}
            options |= {"axcache": rng.randrange(16), "axprot": rng.randrange(8)}
        with suppress(MacgridError), warnings.catch_warnings(action="ignore", category=MacgridWarning):
            return Design(modes, rng.randint(1, 5), rng.randint(1, 5), top=top, **options)
