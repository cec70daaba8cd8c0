"""Opens an ONNX file: its graph, with local functions inlined, and its weights, inline or in external files."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
import onnx.inliner
import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from ..._core import Error
from ...settings import existing_file
from .tensors import DTYPES, ELEMENT_TYPES, from_proto

# From this opset on, operators are translated directly. Older files go through ONNX's version converter.
_OLDEST_OPSET = 7
_CONVERTED_OPSET = 11
_LFS_START = b"version https://git-lfs"
_LFS_ADVICE = "is a Git LFS pointer, not the file itself; fetch the file with `git lfs pull`, or download it"
_DAMAGED = "it is cut short or damaged, or is not an ONNX model ({}); copy or export it again"
# A larger initializer is a weight. It is taken out of the graph, which stays small enough to copy and to serialize.
_MOST_INLINE_ELEMENTS = 64


@dataclasses.dataclass(frozen=True)
class OnnxFile:
    path: Path
    original: ModelProto  # The model that the reference runs. The weights are among its inputs.
    model: ModelProto  # The same model, in an opset that Dragonet translates.
    weights: dict[str, torch.Tensor]
    data_files: list[Path]

    def giving(self, outputs: Mapping[str, torch.dtype]) -> "OnnxFile":
        """Returns a copy whose outputs are the named values."""
        model = self.model.__deepcopy__()
        del model.graph.output[:]
        declare = onnx.helper.make_tensor_value_info
        model.graph.output.extend(declare(name, ELEMENT_TYPES[dtype], None) for name, dtype in outputs.items())
        return dataclasses.replace(self, original=model, model=model)


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            yield from graphs_in(subgraph)


def opsets_of(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if item.domain == "ai.onnx" else item.domain: item.version for item in imports}


def _stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    nodes = [node for function in model.functions for node in function.node]
    for root in (model.graph, *(subgraph for node in list(nodes) for subgraph in subgraphs_of(node))):
        for graph in graphs_in(root):
            yield from graph.initializer
            nodes += graph.node
    yield from (attribute.t for node in nodes for attribute in node.attribute if attribute.HasField("t"))


def _external_entries(tensor: TensorProto) -> dict[str, str]:
    is_external = tensor.data_location == TensorProto.EXTERNAL
    return {"location": "", **{entry.key: entry.value for entry in tensor.external_data}} if is_external else {}


def _data_file(model: Path, location: str) -> Path:
    """Finds external data, which must lie in the model's folder.

    In Hugging Face's cache, the model and its data are both symlinks into another folder, so that is allowed too.
    """
    path = model.parent / location
    folders = (model.parent.resolve(), model.resolve().parent)
    leaves = Path(location).is_absolute() or ".." in Path(location).parts
    if leaves or not any(path.resolve().is_relative_to(folder) for folder in folders):
        raise Error(f"its external data {location!r} lies outside the model's folder; save the model with it inside")
    if not path.is_file():
        raise Error(f"its external data {location!r} is missing; put that file beside the model")
    return path


def _load_external(tensor: TensorProto, model: Path) -> None:
    entries = _external_entries(tensor)
    if not entries:
        return
    path = _data_file(model, entries["location"])
    offset, size = int(entries.get("offset", 0)), path.stat().st_size
    length = int(entries.get("length", 0)) or size - offset
    with path.open("rb") as file:
        if file.read(len(_LFS_START)) == _LFS_START:
            raise Error(f"its external data {path.name} {_LFS_ADVICE}")
        if offset < 0 or length < 0 or offset + length > size:
            raise Error(f"its external data {path.name} is cut short or damaged; copy it again")
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def _take_weights(model: ModelProto, path: Path) -> dict[str, torch.Tensor]:
    """Takes the weights out of the graph, and declares each as an input.

    Every initializer counts as a constant, even one that the file also lists as an input.
    """
    graph, weights, kept = model.graph, {}, []
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [item for item in graph.input if item.name not in stored]
    for tensor in graph.initializer:
        if math.prod(tensor.dims) > _MOST_INLINE_ELEMENTS and tensor.data_type in DTYPES:
            # Load external data into a copy, so that its memory is freed with the copy.
            loaded = tensor.__deepcopy__() if _external_entries(tensor) else tensor
            _load_external(loaded, path)
            weights[tensor.name] = from_proto(loaded)
            inputs.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        else:
            kept.append(tensor)
    for field, items in ((graph.input, inputs), (graph.initializer, kept)):
        del field[:]
        field.extend(items)
    # Before IR version 4, every initializer had to be an input too.
    model.ir_version = max(model.ir_version, 4)
    return weights


def _parse(path: Path) -> ModelProto:
    if path.stat().st_size >= 1 << 31:
        raise Error("it is over 2 GB, the limit for an ONNX file; save the model with external data")
    contents = path.read_bytes()
    if contents.startswith(_LFS_START):
        raise Error(f"it {_LFS_ADVICE}")
    if contents[4:8] == b"ORTM":
        raise Error("it is in ONNX Runtime's own format; give the .onnx file that it was made from")
    model = onnx.load_model_from_string(contents)
    if not model.graph.output or not model.opset_import:
        raise Error(_DAMAGED.format("it has no graph with outputs and an opset" if contents else "it is empty"))
    graphs = list(graphs_in(model.graph))
    names = [item.name for graph in graphs for item in (*graph.input, *graph.output, *graph.initializer, *graph.node)]
    names += [text for graph in graphs for node in graph.node for text in (node.op_type, node.domain, *node.output)]
    # Protobuf returns bytes for a string that is not valid UTF-8.
    if not all(isinstance(name, str) for name in names):
        raise Error(_DAMAGED.format("a name in it is not valid UTF-8"))
    if model.graph.sparse_initializer:
        raise Error("Dragonet does not support sparse initializers; save them as dense ones")
    return model


def _open(path: Path) -> OnnxFile:
    parsed = _parse(path)
    opset, newest = opsets_of(parsed.opset_import).get("", _CONVERTED_OPSET), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise Error(
            f"it has opset {opset}, but onnx {onnx.__version__} knows only those up to {newest}; upgrade the onnx "
            "package"
        )
    locations = {entries["location"] for entries in map(_external_entries, _stored_tensors(parsed)) if entries}
    data_files = [_data_file(path, location) for location in sorted(locations)]
    weights = _take_weights(parsed, path)
    # A protobuf message frees its memory only as a whole, so a fresh copy drops what the weights used.
    model = onnx.load_model_from_string(parsed.SerializeToString())
    for tensor in _stored_tensors(model):
        _load_external(tensor, path)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    if opset >= _OLDEST_OPSET:
        return OnnxFile(path, model, model, weights, data_files)
    try:
        converted = onnx.version_converter.convert_version(model, _CONVERTED_OPSET)
    except Exception as error:
        raise Error(f"ONNX cannot convert it from opset {opset} ({error}); export it with opset 11 or later") from None
    return OnnxFile(path, model, converted, weights, data_files)


def open_onnx(given: object) -> OnnxFile:
    path = existing_file(given, "model")
    try:
        return _open(path)
    except Error as error:
        raise Error(f"cannot import {path}: {error}") from None
    except OSError as error:
        raise Error(f"cannot read {error.filename or path}: {error.strerror}") from None
    except Exception as error:
        # The format has no checksum, so damage can cause any exception.
        raise Error(f"cannot import {path}: {_DAMAGED.format(str(error).partition(chr(10))[0])}") from error


def external_data_files(path: Path) -> list[Path]:
    """Returns the model's external data files, or none if it cannot be read.

    Opening the model then reports the error.
    """
    try:
        entries = map(_external_entries, _stored_tensors(_parse(path)))
        return [path.parent / location for location in {item["location"] for item in entries if item}]
    except Exception:
        return []
