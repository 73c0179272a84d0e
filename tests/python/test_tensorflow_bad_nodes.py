"""Every operation, given operands and attributes at random, gives a result or a camshaft.Error, and never crashes."""

import contextlib
import random

import numpy as np
import pytest
from tensorflow_files import fields, node

import camshaft
from camshaft import tf

Type = tf.DataType
DTYPES = {Type.Float: np.float32, Type.Int32: np.int32, Type.Int64: np.int64, Type.Bool: bool, Type.String: str}
DTYPES |= {Type.UInt8: np.uint8, Type.Complex64: np.complex64}
SHAPES = [(), (), (0,), (1,), (2,), (2,), (4,), (2, 2), (4, 2), (0, 2), (1, 2, 2), (1, 2, 2, 1), (2, 2, 1, 2)]
NUMBERS = [-2, -1, 0, 0, 1, 1, 1, 2, 2, 3]
TEXTS = ["SAME", "VALID", "EXPLICIT", "NCHW", "REFLECT", "ROW_SPLITS", "ij,jk->ik", "UTF-8", ""]
TRIALS = 12


def make_attr(kind, chance):
    if kind.startswith("list"):
        member = make_attr(kind[5:-1], chance)
        return [chance.choice([member, make_attr(kind[5:-1], chance)]) for _ in range(chance.choice([0, 1, 2, 4, 4]))]
    shapes = [tf.PartialShape(sizes) for sizes in (None, [], [2], [None, 2])]
    choices = {"int": NUMBERS, "float": [0.0, 0.5], "bool": [False, True], "type": list(DTYPES), "shape": shapes}
    return chance.choice(choices.get(kind, TEXTS))


def make_operands(argument, attrs, chance):
    if 6 in argument:
        types = attrs[argument[6][0].decode()]
    else:
        declared = attrs[argument[4][0].decode()] if 4 in argument else argument[3][0]
        types = [declared] * (attrs[argument[5][0].decode()] if 5 in argument else 1)
    for declared in types:
        shape = chance.choice(SHAPES)
        dtype = DTYPES[declared if declared in DTYPES and chance.random() < 0.95 else chance.choice(list(DTYPES))]
        yield np.reshape(chance.choices(NUMBERS, k=int(np.prod(shape))), shape).astype(dtype)


def run_random_node(op, chance):
    definition = fields(tf.Graph().op_def(op))
    attrs = {}
    for attr in map(fields, definition.get(4, [])):
        keeps_default = 3 in attr and chance.random() < 0.7
        attrs[attr[1][0].decode()] = (
            tf.AttrValue.parse(attr[3][0]).value if keeps_default else make_attr(attr[2][0].decode(), chance)
        )
    operands = [x for argument in definition.get(2, []) for x in make_operands(fields(argument), attrs, chance)]
    feeds = {f"x{i}": x for i, x in enumerate(operands) if chance.random() < 0.5}
    graph = node("y", op, *(f"x{i}" for i in range(len(operands))), **attrs)
    for i, x in enumerate(operands):
        graph += node(f"x{i}", "Const", value=np.asarray(x))
    with contextlib.suppress(camshaft.Error):
        camshaft.Session(graph, threads=1).run(feeds, outputs=[f"y:{chance.choice([0, 0, 0, 1])}"])


@pytest.mark.parametrize("family", tf.operation_families())
def test_random_nodes_end_in_a_result_or_an_error(family):
    for op in tf.operation_families()[family]:
        for trial in range(TRIALS):
            run_random_node(op, random.Random(f"{op} {trial}"))
