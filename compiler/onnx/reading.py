"""An .onnx file's model, the tensors in it or beside it, and the types of its inputs."""

import math
import os
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from macgrid.golden.codes import Array
from macgrid.spec.errors import MacgridError

from ..model_file import Damaged, ModelFile
from ..signatures import OpenShape

MOST_ELEMENTS = 1 << 31


def read_model(file: ModelFile) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(file.path.read_bytes())
    except DecodeError:
        raise Damaged("it does not parse") from None
    if not model.graph.output or not model.opset_import:
        raise Damaged("it has no outputs" if model.opset_import else "it names no operator set")
    if model.graph.sparse_initializer:
        raise MacgridError(f"{file.path} has sparse weights, which the chip does not take; export them dense")
    newest = onnx.defs.onnx_opset_version()
    if (version := opsets_of(model).get("", 0)) > newest:
        raise MacgridError(f"{file.path} has opset {version}, and the installed onnx ends at {newest}; upgrade it")
    return model


def opsets_of(owner: ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in owner.opset_import}


def domain_of(owner: Any) -> str:
    """The default one has two spellings."""
    return "" if owner.domain == "ai.onnx" else text(owner.domain)


def text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if isinstance(field, bytes):
        raise Damaged("a name in it is not text")
    return field


def numpy_type(element_type: int) -> np.dtype[Any]:
    try:
        return helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise Damaged(f"{element_type} is no type of elements") from None


def is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "cOSU"


def declared_type(info: ValueInfoProto) -> tuple[np.dtype[Any], OpenShape | None]:
    """Of an input."""
    if not info.type.WhichOneof("value"):
        raise Damaged(f"the input {info.name!r} has no type")
    declared = info.type.tensor_type
    if not info.type.HasField("tensor_type") or not is_real(numpy_type(declared.elem_type)):
        raise MacgridError(f"the input {info.name!r} is not a tensor of real numbers, and the chip takes only those")
    if not declared.HasField("shape"):
        return numpy_type(declared.elem_type), None
    sizes = (
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else text(each.dim_param) or "?"
        for each in declared.shape.dim
    )
    return numpy_type(declared.elem_type), tuple(sizes)


def read_tensor(tensor: TensorProto, file: ModelFile) -> Array:
    if any(size < 0 for size in tensor.dims) or math.prod(tensor.dims) > MOST_ELEMENTS:
        raise Damaged(f"the tensor {tensor.name!r} has the shape {tuple(tensor.dims)}")
    numpy_type(tensor.data_type)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor = TensorProto(
                name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=_external_data(tensor, file)
            )
        return numpy_helper.to_array(tensor)
    except MacgridError:
        raise
    except (ValueError, TypeError):
        raise Damaged(f"the data of the tensor {tensor.name!r} does not fit its shape and type") from None


def _external_data(tensor: TensorProto, file: ModelFile) -> bytes:
    """The library's own reader refuses links, and every file in the Hub's cache is one."""
    fields = {each.key: text(each.value) for each in tensor.external_data}
    offset, length = fields.get("offset", "0"), fields.get("length", "0")
    if not fields.get("location") or not offset.isdecimal() or not length.isdecimal():
        raise Damaged(f"the tensor {tensor.name!r} does not say where its data is")
    path = file.beside(fields["location"])
    with path.open("rb") as data:
        if (end := int(offset) + int(length)) > (size := data.seek(0, os.SEEK_END)):
            raise MacgridError(
                f"{path} has {size:,} bytes, and the tensor {tensor.name!r} ends at {end:,}; save or download it again"
            )
        data.seek(int(offset))
        return data.read(int(length) if "length" in fields else -1)
