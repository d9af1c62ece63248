"""The named arithmetics, and the evidence for each.

The GPU rows follow F. A. Khattak and M. Mikaitis (arXiv:2512.07004), who also made the recordings, and P. Xie, Y. Wang,
F. Yang and M. Yang (arXiv:2511.10909). Every exponent floor, and all of AMD's rows, are from their models alone.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from .arithmetic import Arithmetic
from .errors import one_of

RECORDED, MODEL, OWN = "recorded", "published model", "our own definition"

_PLAIN: dict[str, dict[str, Any]] = {
    **{name: {"a": name} for name in ("int8", "uint8", "int4", "uint4", "fp16", "bf16", "tf32", "e4m3", "e5m2")},
    "int8-uint8": {"a": "int8", "b": "uint8"},
    "uint8-int8": {"a": "uint8", "b": "int8"},
    "int8x4": {"a": "int8", "lanes": 4},
    "int8x32-sat": {"a": "int8", "lanes": 32, "saturate": True},
}

_AMPERE, _HOPPER, _FP8 = "a100 a2 ada l40s", "h100 h200", "e4m3 e5m2"
_ROUNDING = {"fp32": "toward_zero", "fp16": "nearest_even"}
# GPUs, inputs, output, lanes, kept bits, exponent floor, result bits, evidence
_FUSED = (
    ("v100", "fp16", "fp32", 4, 23, None, None, RECORDED),
    ("v100", "fp16", "fp16", 4, 23, -19, None, RECORDED),
    ("t4", "fp16", "fp32", 8, 24, None, None, MODEL),
    ("t4", "fp16", "fp16", 8, 24, -20, None, MODEL),
    (_AMPERE, "fp16 bf16", "fp32", 8, 24, -132, None, RECORDED),
    (_AMPERE, "fp16", "fp16", 8, 24, -20, None, RECORDED),
    (_AMPERE, "tf32", "fp32", 4, 24, -132, None, RECORDED),
    ("ada l40s", _FP8, "fp32", 16, 13, None, 13, RECORDED),
    ("ada", _FP8, "fp16", 16, 13, None, None, RECORDED),
    ("l40s", _FP8, "fp16", 16, 13, None, None, MODEL),
    (f"{_HOPPER} b200", "fp16 bf16", "fp32", 16, 25, -133, None, RECORDED),
    (f"{_HOPPER} b200", "fp16", "fp16", 16, 25, -21, None, RECORDED),
    (f"{_HOPPER} b200", "tf32", "fp32", 8, 25, -133, None, f"{RECORDED}, with 4 products only"),
    (_HOPPER, _FP8, "fp32", 32, 13, None, 13, f"{RECORDED}, with c = 0 only"),
    (_HOPPER, _FP8, "fp16", 32, 13, None, None, MODEL),
    ("b200", f"{_FP8} e3m2 e2m3 e2m1", "fp32", 32, 25, None, None, MODEL),
    ("b200", f"{_FP8} e3m2 e2m3 e2m1", "fp16", 32, 25, None, None, MODEL),
)
# FP8 through `mma.sync`, which runs on the GPU's FP16 block. GPUs, output, evidence
_VIA_FP16 = (
    (f"{_HOPPER} b200", "fp16", RECORDED),
    (_HOPPER, "fp32", MODEL),
    ("b200", "fp32", f"{RECORDED}, the late addition only"),
)
# Name, elements, scale, scale block, lanes, group, kept bits, exponent floor
_BLOCK_SCALED = (
    ("b200-mxe4m3-fp32", "e4m3", "e8m0", 32, 32, 1, 25, -133),
    ("b200-mxfp4-fp32", "e2m1", "e8m0", 32, 64, 16, 35, -139),
    ("b200-nvfp4-fp32", "e2m1", "e4m3", 16, 64, 16, 35, -139),
)
_CDNA2 = {"lanes": 4, "product": "fp32", "flush_inputs": "plus", "flush_results": "signed"}
_CDNA3 = {"kept_bits": 24, "late_bits": 32}
# GPU, inputs, fields
_AMD = (
    ("cdna2", "fp16 bf16", _CDNA2),
    ("cdna3", "fp16 bf16", _CDNA3 | {"lanes": 8}),
    ("cdna3", "tf32", _CDNA3 | {"lanes": 4}),
    ("cdna3", "e4m3fnuz e5m2fnuz", _CDNA3 | {"lanes": 16, "ways": 2, "drops_addend": True}),
)

_presets: dict[str, Arithmetic] = {}
PRESETS: Mapping[str, Arithmetic] = MappingProxyType(_presets)
EVIDENCE: dict[str, str] = {}


def _rows() -> Iterator[tuple[str, str, dict[str, Any]]]:
    for name, fields in _PLAIN.items():
        yield name, OWN, fields
    for gpus, inputs, output, lanes, kept, floor, result, evidence in _FUSED:
        fields = {"output": output, "lanes": lanes, "rounding": _ROUNDING[output], "kept_bits": kept}
        fields |= {"exponent_floor": floor, "result_bits": result}
        for gpu in gpus.split():
            yield from ((f"{gpu}-{a}-{output}", evidence, fields | {"a": a}) for a in inputs.split())
    for gpus, output, evidence in _VIA_FP16:
        for gpu in gpus.split():
            fields = {"lanes": 32, "via": _presets[f"{gpu}-fp16-{output}"]}
            yield from ((f"{gpu}-{a}-{output}-viafp16", evidence, fields | {"a": a}) for a in _FP8.split())
    for name, *values in _BLOCK_SCALED:
        keys = ("a", "scale", "scale_block", "lanes", "group", "kept_bits", "exponent_floor")
        yield name, MODEL, dict(zip(keys, values, strict=True)) | {"rounding": _ROUNDING["fp32"]}
    for gpu, inputs, amd_fields in _AMD:
        yield from ((f"{gpu}-{a}-fp32", MODEL, {"a": a, **amd_fields}) for a in inputs.split())


for _name, _evidence, _fields in _rows():
    _presets[_name], EVIDENCE[_name] = Arithmetic(**_fields, name=_name), _evidence


def find_arithmetic(arithmetic: Arithmetic | str) -> Arithmetic:
    if not isinstance(arithmetic, Arithmetic):
        return PRESETS[one_of("arithmetic", arithmetic, PRESETS)]
    # One that was made from a preset and then changed must not pass for it.
    return arithmetic if PRESETS.get(arithmetic.name, arithmetic) == arithmetic else replace(arithmetic, name="custom")
