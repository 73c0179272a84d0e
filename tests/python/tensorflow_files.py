"""Writes TensorFlow's file formats, so that tests need no TensorFlow."""

import struct

import numpy as np

from camshaft import tf


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, value):
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(data)) + data


def fields(message):
    """The values by tag, for a message of only varints, doubles and byte strings."""
    found, rest = {}, iter(message)

    def number(first):
        return first if first < 128 else first & 127 | number(next(rest)) << 7

    for byte in rest:
        key = number(byte)
        value = 8 if key & 1 else number(next(rest))
        found.setdefault(key >> 3, []).append(bytes(next(rest) for _ in range(value)) if key & 3 else value)
    return found


def entries(tag, mapping):
    return b"".join(field(tag, field(1, key) + field(2, value)) for key, value in mapping.items())


def node(name, op, *inputs, **attrs):
    """One node of a GraphDef. Concatenated nodes are a GraphDef."""
    attributes = entries(5, {key: tf.AttrValue(value).serialize() for key, value in attrs.items()})
    return field(1, field(1, name) + field(2, op) + b"".join(field(3, source) for source in inputs) + attributes)


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def table_block(mapping):
    rows = b"".join(b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in mapping.items())
    block = rows + struct.pack("<II", 0, 1) + b"\0"
    return block + masked_crc(block)


def write_variables(folder, variables):
    index, data = {b"": field(1, 1)}, b""
    for name, value in sorted(variables.items()):
        raw = np.asarray(value, np.float32).tobytes()
        layout = field(1, 1) + field(2, tf.PartialShape(np.shape(value)).serialize())
        index[name.encode()] = layout + field(4, len(data)) + field(5, len(raw)) + b"\x35" + masked_crc(raw)
        data += raw
    rows = table_block(index)
    blocks = table_block({b"\xff": varint(0) + varint(len(rows) - 5)})
    footer = (b"\0\0" + varint(len(rows)) + varint(len(blocks) - 5)).ljust(40, b"\0")
    folder.mkdir()
    (folder / "variables.index").write_bytes(rows + blocks + footer + bytes.fromhex("57fb808b247547db"))
    (folder / "variables.data-00000-of-00001").write_bytes(data)


def add_restorer(graph, names):
    restored = graph.add(
        "RestoreV2",
        graph.placeholder(tf.DataType.String, name="filename"),
        graph.constant(names),
        graph.constant([""] * len(names)),
        dtypes=[tf.DataType.Float] * len(names),
    )
    assignments = [graph.add("AssignVariableOp", graph[name], restored.output(i)) for i, name in enumerate(names)]
    graph.add("NoOp", name="restore", control_inputs=assignments)
    return field(1, "filename:0") + field(3, "restore")


def tensor_infos(tag, graph, tensors):
    outputs = {key: graph.output(name) for key, name in tensors.items()}
    infos = {key: field(1, x.name) + field(2, x.type) + field(3, x.shape.serialize()) for key, x in outputs.items()}
    return entries(tag, infos)


def write_saved_model(folder, graph, signatures, variables=None, initializer=None, assets=None):
    """`signatures` maps a name to its inputs and outputs, and `assets` a tensor's name to that of a file."""
    folder.mkdir(exist_ok=True)
    meta = field(1, field(4, "serve"))
    if variables:
        write_variables(folder / "variables", variables)
        meta += field(3, add_restorer(graph, list(variables)))
    for name, (inputs, outputs) in signatures.items():
        meta += entries(5, {name: tensor_infos(1, graph, inputs) + tensor_infos(2, graph, outputs)})
    if initializer:
        meta += entries(4, {"saved_model_main_op": field(1, field(1, initializer))})
    for tensor, file in (assets or {}).items():
        meta += field(6, field(1, field(1, tensor)) + field(2, file))
    (folder / "saved_model.pb").write_bytes(field(2, meta + field(2, graph.to_graph_def())))
    return folder
