"""Reads tests that are stored in ONNX's standard layout: model.onnx and test_data_set_K/{input,output}_N.pb."""

import onnx
from onnx import numpy_helper

READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def read_values(folder, prefix, declared):
    """By name. An input that has a default may have no file."""
    values = {}
    for position, info in enumerate(declared):
        path = folder / f"{prefix}_{position}.pb"
        if path.exists():
            message_type, to_value = READERS[info.type.WhichOneof("value")]
            values[info.name] = to_value(message_type.FromString(path.read_bytes()))
    return values


def read_data_sets(folder):
    graph = onnx.load(folder / "model.onnx").graph
    return [
        (read_values(data, "input", graph.input), read_values(data, "output", graph.output))
        for data in sorted(folder.glob("test_data_set_*"))
    ]
