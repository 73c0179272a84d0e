"""camshaft.tf: building, querying and running graphs."""

import numpy as np
import pytest
from tensorflow_files import field, node

import camshaft
from camshaft import Code, tf
from camshaft.tf import Expression, PartialShape

Bool, Float, Int32 = tf.DataType.Bool, tf.DataType.Float, tf.DataType.Int32
SCALAR = PartialShape([])
DOUBLING = node("x", "Placeholder", dtype=Float) + node("two", "Const", dtype=Float, value=np.float32(2))
DOUBLING += node("y", "Mul", "x", "two", "^two", T=Float)


@pytest.fixture
def graph():
    return tf.Graph()


@pytest.fixture
def session(graph, device):
    with tf.Session(graph, tf.SessionOptions(device=device)) as opened:
        yield opened


def fails(code, message):
    return pytest.raises(camshaft.Error, match=message, check=lambda error: error.code == code)


def test_finishing_infers_attributes_and_fills_in_defaults(graph):
    x = graph.placeholder(Float, PartialShape([None, 3]), "x")
    pack = graph.add("Pack", [x, x], name="pack", device="/cpu:0", control_inputs=[x])
    assert {name: pack.attr(name).value for name in pack.attr_names} == {"N": 2, "T": Float, "axis": 0}
    assert (pack.type, pack.device, pack.input_list_length("values"), pack.output_count) == ("Pack", "/cpu:0", 2, 1)
    assert (pack.output().type, pack.output().shape) == (Float, PartialShape([2, None, 3]))
    assert [(use.operation, use.index) for use in x.output().consumers] == [(pack, 0), (pack, 1)]
    assert (pack.input(1), pack.control_inputs, x.control_outputs) == (x.output(), [x], [pack])
    assert (list(graph), graph.find("other")) == ([x, pack], None)


@pytest.mark.parametrize(
    ("build", "code", "message"),
    [
        (lambda g, x: g.add("Frob", x), Code.NotFound, "no operation type 'Frob'"),
        (lambda g, x: g.add("Neg", x, name="x"), Code.InvalidArgument, "already has a node named 'x'"),
        (lambda g, x: g.add("Neg", x, name="a\0b"), Code.InvalidArgument, "NUL"),
        (lambda g, x: g.add("Cast", x), Code.InvalidArgument, "'DstT' .type. is missing"),
        (lambda g, x: g.add("Add", x), Code.InvalidArgument, r"expected 2 inputs \(x, y\), got 1"),
        (lambda g, x: g.add("Add", x, g.constant(1, Int32)), Code.InvalidArgument, "'y': expected Float.*got Int32"),
        (lambda g, x: g.add("LeakyRelu", x, alpha=[1]), Code.InvalidArgument, r"expected float, got list\(int\)"),
        (lambda g, x: tf.Graph().add("Neg", x), Code.InvalidArgument, "belongs to another graph"),
        (lambda g, x: x.output(1), Code.OutOfRange, "has 1 outputs"),
    ],
)
def test_bad_operations_are_refused(graph, build, code, message):
    with fails(code, message):
        build(graph, graph.placeholder(Float, name="x"))


@pytest.mark.parametrize(
    ("value", "kind", "list_size", "total_size"),
    [
        (b"abc", "string", None, 3),
        (0, "int", None, None),
        (1.5, "float", None, None),
        (False, "bool", None, None),
        (tf.DataType(99), "type", None, None),
        (PartialShape(), "shape", None, None),
        (np.int32(4), "tensor", None, None),
        ([b"a", b"", b"bc"], "string", 3, 3),
        ([1, 2.5], "float", 2, None),
        ([SCALAR, PartialShape([1, None])], "shape", 2, 2),
        ([], "nothing", 0, None),
    ],
)
def test_attributes_survive_export_and_import(graph, value, kind, list_size, total_size):
    graph.add("NoOp", name="n", _note=value)
    copy = tf.Graph()
    copy.import_graph_def(graph.to_graph_def())
    attr = copy["n"].attr("_note")
    assert (attr.value, attr.kind, attr.list_size, attr.total_size) == (value, kind, list_size, total_size)


def test_short_list_of_tensor_values_repeats_its_last():
    tensor = field(1, Int32) + field(2, PartialShape([5]).serialize()) + field(7, 1) + field(7, 2)
    assert tf.format_tensor(tf.AttrValue.parse(field(8, tensor)).value) == "[1, 2, 2, 2, 2]"


def test_outputs_that_need_no_feed_evaluate(graph):
    x = graph.placeholder(Float, PartialShape([4, 2]))
    assert graph.add("Sqrt", graph.constant(9, Float)).output().evaluate() == 3
    assert list(graph.add("Shape", x).output().evaluate()) == [4, 2]
    assert graph.add("Neg", x).output().evaluate() is None


def test_import_renames_maps_and_returns(graph, session):
    first = graph.import_graph_def(DOUBLING, prefix="a", return_outputs=["y"], default_device="/cpu:0")
    start = graph.add("NoOp")
    second = graph.import_graph_def(
        DOUBLING,
        prefix="a",
        uniquify_prefix=True,
        input_map={"x:0": first.outputs[0], "lost:0": first.outputs[0]},
        control_map={"two": start},
        control_dependencies=[start],
        return_operations=["y", "two"],
    )
    assert [(op.name, op.control_inputs) for op in second.operations] == [("a_1/y", [start]), ("a_1/two", [start])]
    assert (second.unmatched_mappings, graph["a/y"].device) == (["lost:0"], "/cpu:0")
    assert session.run("a_1/y", {"a/x": 3}) == 12
    assert (
        graph.import_graph_def(DOUBLING, prefix="a", uniquify_names=True, return_operations=["y"]).operations[0].name
        == "a/y_1"
    )


def test_failed_import_changes_nothing(graph):
    graph.add("NoOp", name="y")
    before = graph.to_graph_def()
    with fails(Code.InvalidArgument, "already has a node named 'y'"):
        graph.import_graph_def(DOUBLING)
    assert graph.to_graph_def() == before


def test_feeds_cut_the_graph_anywhere(graph, session):
    graph.import_graph_def(DOUBLING)
    assert session.run(["y", "two", "y"], {"x": 3, "two": 5}) == [15, 5, 15]
    with fails(Code.InvalidArgument, "node 'x'.*was not fed"):
        session.run("y")


def test_variables_last_as_long_as_their_session(graph, session):
    v = graph.add("VariableV2", name="v", dtype=Float, shape=PartialShape([2]))
    step = graph.add("AssignAdd", v, graph.constant([1, 2], Float))
    with fails(Code.FailedPrecondition, "'v' is read before it has a value"):
        session.run(v)
    session.run(targets=[graph.add("Assign", v, graph.constant([10, 20], Float))])
    for expected in [10, 20], [11, 22], [12, 24]:
        value = session.run(v)
        assert list(value) == expected
        value[:] = 0
        session.run(step)[:] = 0
    with fails(Code.FailedPrecondition, "'v'"):
        tf.Session(graph).run(v)


def double_while_below(graph, limit, **options):
    return graph.while_loop(
        [graph.constant(1, Int32)],
        lambda g, xs: g.add("Less", xs[0], g.constant(limit, Int32)),
        lambda g, xs: [g.add("Mul", xs[0], g.constant(2, Int32))],
        **options,
    )[0]


def test_while_loops_coexist(graph, session):
    loops = [double_while_below(graph, 10), double_while_below(graph, 100), double_while_below(graph, 0, name="none")]
    assert [loop.name for loop in loops] == ["while_loop_0:0", "while_loop_1:0", "none:0"]
    assert session.run(loops) == [16, 128, 1]


def test_endless_loop_meets_its_deadline(graph, device):
    [loop] = graph.while_loop(
        [graph.constant(1, Float)], lambda g, xs: g.constant(True), lambda g, xs: [g.add("Neg", xs[0])]
    )
    with fails(Code.DeadlineExceeded, "20 ms"):
        tf.Session(graph, tf.SessionOptions(config=field(11, 20), device=device)).run(loop)


def test_untaken_branch_does_not_run(graph, session):
    counter = graph.add("VarHandleOp", dtype=Float, shape=SCALAR)
    x, flag = graph.placeholder(Float, SCALAR), graph.placeholder(Bool, SCALAR)
    switch = graph.add("Switch", x, flag)
    count = graph.add("AssignAddVariableOp", counter, switch.output(1))
    merges = [
        graph.add("Merge", [switch, graph.add(op, switch.output(1), control_inputs=[count])])
        for op in ("Neg", "Square")
    ]
    session.run(targets=[graph.add("AssignVariableOp", counter, graph.constant(0, Float))])
    assert session.run([*merges, merges[0].output(1)], {x: 3, flag: False}) == [3, 3, 0]
    assert session.run([*merges, merges[0].output(1)], {x: 5, flag: True}) == [-5, 25, 1]
    assert session.run(graph.add("ReadVariableOp", counter, dtype=Float)) == 5
    assert session.run(switch, {x: 3, flag: False}) == 3
    with fails(Code.InvalidArgument, "does not take"):
        session.run(switch, {x: 3, flag: True})


def test_function_is_an_operation_type_in_another_graph(graph, session):
    source = tf.Graph()
    x = source.placeholder(Float)
    halves = source.add("Split", source.constant(0, Int32), x, num_split=2)
    function = tf.Function.from_graph("Fold", [x], [source.add("Sub", halves.output(1), halves)], ["difference"])
    function.set_attr("_noinline", True)
    graph.add_function(tf.Function.parse(function.serialize()))
    assert [(f.name, f.attr("_noinline").value) for f in graph.functions] == [("Fold", True)]
    assert b"difference" in graph.op_def("Fold")
    assert list(session.run(graph.add("Fold", graph.constant([1, 2, 5, 9], Float)))) == [4, 7]
    with fails(Code.AlreadyExists, "named 'Fold'"):
        graph.add_function(tf.Function.from_graph("Fold", [x], [x]))


def test_random_numbers_are_new_each_run_and_repeat_by_seed(graph, session):
    shape = graph.constant([20000], Int32)
    ops = [
        graph.add(op, shape, dtype=Float, seed=7) for op in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal")
    ]
    first, second = session.run(ops), session.run(ops)
    np.testing.assert_allclose([(x.mean(), x.std()) for x in first], [(0.5, 0.289), (0, 1), (0, 0.880)], atol=0.03)
    assert 0 <= first[0].min() and first[0].max() < 1 and abs(first[2]).max() <= 2
    assert abs(np.corrcoef(first[0], second[0])[0, 1]) < 0.05
    np.testing.assert_array_equal(tf.Session(graph).run(ops)[0], first[0])


def test_options_follow_the_config(graph):
    options = tf.SessionOptions(
        device="cuda", config=field(1, field(1, "GPU") + field(2, 0)) + field(2, 3) + field(99, "?")
    )
    assert (options.device, options.threads) == ("cpu", 3)
    with fails(Code.InvalidArgument, "ConfigProto"):
        options.set_config(b"\x12\x7f")
    with fails(Code.Unimplemented, "'worker:2222' is remote"):
        tf.Session(graph, tf.SessionOptions(target="local,worker:2222"))
    pinned = graph.add("Neg", graph.constant(1, Float), device="/device:GPU:0")
    with fails(Code.InvalidArgument, "allow_soft_placement"):
        tf.Session(graph).run(pinned)
    assert tf.Session(graph, tf.SessionOptions(config=field(7, 1))).run(pinned) == -1


def test_expressions_print_with_only_the_brackets_that_they_need():
    one, two, three = (Expression.scalar(Float, value) for value in (1, 2, 3))
    x, y = (Expression.variable(Float, SCALAR, name) for name in "xy")
    negated = -one
    texts = {
        "1 + 2 + 3": [one + two + three, one + (two + three)],
        "1 - (2 + 3)": [one - (two + three)],
        "(1 + 2) * 3": [(one + 2) * 3],
        "1 / (2 * 3)": [1 / (two * three)],
        "-(-1)": [-negated],
        "x // y": [x // y],
        "x = 1 + 2": [x.assign(one + two)],
        "1 * y + x * 0": [(x * y).derivative("x")],
        "(1 * y - x * 0) / (y * y)": [(x / y).derivative("x")],
        "1 - x // y * 0": [(x % y).derivative("x")],
    }
    for text, expressions in texts.items():
        assert {str(expression) for expression in expressions} == {text}


def test_expressions_compile_each_shared_subtree_once(graph, session):
    v = Expression.variable(Int32, PartialShape([2]), "v")
    shared = v - Expression.placeholder(Int32, SCALAR, "x")
    size = Expression.custom(Int32, [shared], f"|{shared}|", lambda g, children: g.add("Abs", *children).output())
    compiler = tf.ExpressionCompiler(graph)
    session.run(targets=[compiler.compile(v.assign([2, 16]))])
    assert list(session.run(compiler.compile(shared % 4 + shared // 2 * size), {"x": 9})) == [-24, 24]
    assert [op.type for op in graph].count("Sub") == 1


def test_records_have_the_published_layout_and_survive_a_bad_one(tmp_path):
    path = tmp_path / "data.tfrecord"
    with tf.RecordWriter(path) as writer:
        for record in b"The Quick Brown Fox", b"", b"end":
            writer.write(record)
    data = path.read_bytes()
    assert data[:35] == bytes.fromhex("13000000000000000c91321b") + b"The Quick Brown Fox" + bytes.fromhex("180de83a")
    assert list(tf.RecordReader(path)) == [b"The Quick Brown Fox", b"", b"end"]

    path.write_bytes(data.replace(b"Fox", b"Dog")[:-1])
    reader = tf.RecordReader(path)
    with fails(Code.DataLoss, "record at byte 0"):
        next(reader)
    assert (reader.next_size(), next(reader)) == (0, b"")
    with fails(Code.InvalidArgument, "ends within the record"):
        next(reader)
