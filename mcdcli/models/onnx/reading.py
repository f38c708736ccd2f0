"""Load an ONNX file, and bring it to the one form that the editors expect.

That form: weights in memory and not among the inputs, opset 7 or later, no local functions, no half
precision, nodes in order, and no declared shapes but the inputs' and outputs', since real files have wrong ones.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto, numpy_helper, version_converter
from onnx_ir.passes import common as passes

from mcdcli.errors import McdcliError
from mcdcli.models.files import external_file, model_files

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_PROTOBUF_LIMIT = 2**31 - 2**24


def read_model(path: Path, narrow: bool = False, opset: int | None = None) -> ir.Model:
    """Load an ONNX file in the form that the editors expect.

    `narrow` turns float64 into float32, and `opset` converts down to one that the runtime knows.
    """
    if sum(part.stat().st_size for part in model_files(path)) > _PROTOBUF_LIMIT:
        raise McdcliError(f"{path} is over 2 GB, the most that mcdcli edits as ONNX; use a .pt2 export.")
    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise _damaged(path) from error
    if not proto.graph.node or not proto.graph.output or not proto.opset_import:
        raise _damaged(path)
    for message in _messages(proto):
        if isinstance(message, TensorProto) and message.data_location == TensorProto.EXTERNAL:
            _load_external(message, path)
    _to_float32(proto, (*_HALVES, TensorProto.DOUBLE) if narrow else _HALVES)
    if opset is not None or 0 < _opset_of(proto) < 7:
        proto = _converted(proto, opset or 11, path)
    return normalised(proto)


def normalised(proto: onnx.ModelProto) -> ir.Model:
    proto.ir_version = 10  # allows weights that are not inputs, and every runtime knows it
    for message in _messages(proto):
        if isinstance(message, onnx.GraphProto):
            del message.value_info[:]
            for output in message.output:
                # A ZipMap's output; onnx_ir has no maps.
                if output.type.sequence_type.elem_type.HasField("map_type"):
                    output.ClearField("type")
        elif isinstance(message, onnx.NodeProto | onnx.OperatorSetIdProto) and message.domain == "ai.onnx":
            message.domain = ""
    model = ir.from_proto(proto)
    if model.functions:
        passes.InlinePass()(model)
    passes.RemoveInitializersFromInputsPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    for node in model.graph.all_nodes():
        # Its default, en_US.UTF-8, is not installed on most servers. This one changes case alike.
        is_english = node.attributes.get_string("locale", "en_US").startswith("en_US")
        if node.op_type == "StringNormalizer" and is_english and sys.platform == "linux":
            node.attributes.add(ir.AttrString("locale", "C.UTF-8"))
    model.graph.sort()
    passes.NameFixPass()(model)
    model.opset_imports.setdefault("", 17)
    return model


def _damaged(path: Path) -> McdcliError:
    return McdcliError(f"{path} is truncated, damaged or no ONNX model; copy or download it again.")


def _messages(message: Any) -> Iterator[Any]:
    """Yield a protobuf message and all within it."""
    yield message
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                for each in [value] if hasattr(value, "ListFields") else value:
                    yield from _messages(each)


def _load_external(tensor: TensorProto, model: Path) -> None:
    entry = {each.key: each.value for each in tensor.external_data}
    path = external_file(model, entry["location"])
    offset, length = int(entry.get("offset", 0)), int(entry.get("length", 0))
    if offset + length > os.path.getsize(path):
        raise McdcliError(
            f"{path}, which holds the weights of {model}, is truncated; copy or download it again."
        )
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length or -1)
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def _to_float32(proto: onnx.ModelProto, types: tuple[int, ...]) -> None:
    """Convert these types to float32.

    Half precision rounds differently from batch to batch, and CPUs compute in float32 anyway.
    """
    for message in _messages(proto):
        if isinstance(message, TensorProto) and message.data_type in types:
            message.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(message).astype(np.float32), message.name)
            )
        elif isinstance(message, onnx.TypeProto.Tensor) and message.elem_type in types:
            message.elem_type = TensorProto.FLOAT
        elif (
            isinstance(message, onnx.AttributeProto)
            and message.name in ("to", "dtype")
            and message.i in types
        ):
            message.i = TensorProto.FLOAT


def _opset_of(proto: onnx.ModelProto) -> int:
    return max((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), default=0)


def _converted(proto: onnx.ModelProto, opset: int, path: Path) -> onnx.ModelProto:
    proto.ir_version = max(proto.ir_version, 7)
    try:
        return version_converter.convert_version(proto, opset)
    except Exception as error:  # the converter raises several kinds from C++
        raise McdcliError(
            f"{path} uses opset {_opset_of(proto)}, which ONNX Runtime does not run and which could not be "
            "converted; export it again with opset 17."
        ) from error
