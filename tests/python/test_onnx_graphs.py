"""Graphs built in code, introspection and custom operators."""

import io
from pathlib import Path

import numpy as np
import pytest

import camshaft
from camshaft.graph import Function, Graph, Model, Node, Operator, Reference, Value, load

DIGITS = Path(__file__).parents[2] / "examples" / "demo" / "digits.onnx"


def floats(values):
    return np.array(values, np.float32)


def chain(*op_types, weight=None):
    """x through each operator in turn, with no declared types."""
    names = ["x", *[f"step{i}" for i in range(len(op_types) - 1)], "y"]
    extra = [] if weight is None else ["w"]
    nodes = [Node(op_type, [names[i], *extra], [names[i + 1]]) for i, op_type in enumerate(op_types)]
    return Graph(nodes, ["x"], ["y"], {name: floats(weight) for name in extra})


RAMP = np.arange(1000).reshape(100, 10) - 500


@pytest.mark.parametrize(
    ("graph", "x", "y"),
    [
        (chain("Relu"), [[-3, -1, 0, 2, 5]], [[0, 0, 0, 2, 5]]),
        (chain("Sigmoid"), [0, 2, -2], [0.5, 0.880797, 0.119203]),
        (chain("Tanh"), [0, 1, -1], [0, 0.761594, -0.761594]),
        (chain("Identity"), [[10, 20], [30, 40]], [[10, 20], [30, 40]]),
        (chain("Add", weight=[1, 2, 3]), [1, 2, 3], [2, 4, 6]),
        (chain("Mul", weight=[1, 2, 3]), [2, 3, 4], [2, 6, 12]),
        (chain("Abs"), [-3, 0, 4, -7.5], [3, 0, 4, 7.5]),
        (chain("Exp"), [0, 1, -1], [1, np.e, 1 / np.e]),
        (chain("Relu"), RAMP, np.maximum(RAMP, 0)),
        (chain("Relu", "Sigmoid"), [-2, 0, 2], [0.5, 0.5, 0.880797]),
    ],
    ids=lambda value: "-".join(node.op_type for node in value.nodes) if isinstance(value, Graph) else "",
)
def test_untyped_graph_runs(graph, x, y, device):
    result = camshaft.Session(graph, device).run({"x": floats(x)})["y"]
    np.testing.assert_allclose(result, floats(y), rtol=0, atol=1e-6, strict=True)


def test_type_and_rank_may_change_between_runs_and_sizes_cost_no_compilation():
    session = camshaft.Session(chain("Neg"))
    for x in [floats([1, 2]), floats([3, 4, 5]), floats(7), np.array([[1, 2]]), floats([6])]:
        np.testing.assert_array_equal(session.run(x)["y"], -x, strict=True)
    assert session.compilations == 3


def test_nodes_run_in_any_order():
    graph = chain("Relu", "Neg", "Exp")
    graph.nodes.reverse()
    assert [node.op_type for node in graph.ordered_nodes()] == ["Relu", "Neg", "Exp"]
    np.testing.assert_allclose(camshaft.Session(graph).run(floats([-1, 1]))["y"], [1, 1 / np.e], rtol=1e-6)


def test_long_chain_in_reverse_order_needs_no_deep_stack():
    graph = chain(*["Identity"] * 50_000)
    graph.nodes.reverse()
    assert camshaft.Session(graph).run(floats([3]))["y"] == 3


def test_changing_a_weight_later_does_not_reach_the_session():
    graph = chain("Add", weight=[1, 2])
    session = camshaft.Session(graph)
    graph.weights["w"][:] = 0
    assert session.run(floats([0, 0]))["y"].tolist() == [1, 2]


def test_subgraph_reads_outer_values():
    branches = {
        "then_branch": Graph([Node("Neg", ["x"], ["a"])], [], ["a"]),
        "else_branch": Graph([Node("Add", ["x", "x"], ["a"])], [], ["a"]),
    }
    session = camshaft.Session(Graph([Node("If", ["flag"], ["y"], branches)], [Value("flag", bool, ()), "x"], ["y"]))
    assert [session.run({"flag": flag, "x": floats(3)})["y"] for flag in (True, False)] == [-3, 6]


def test_function_attributes_come_from_the_caller_or_a_default():
    body = Graph([Node("LeakyRelu", ["a"], ["b"], {"alpha": Reference("slope")})], ["a"], ["b"])
    nodes = [Node("Leak", ["x"], ["y"], {"slope": 0.5}, domain="own"), Node("Leak", ["x"], ["z"], domain="own")]
    model = Model(Graph(nodes, ["x"], ["y", "z"]), functions=[Function("Leak", "own", body, {"slope": 0.25})])
    assert camshaft.Session(model).run(floats(-4)) == {"y": -2, "z": -1}


def doubling_functions(count):
    functions = [Function("F0", "", chain("Identity"))]
    return functions + [Function(f"F{i + 1}", "", chain(f"F{i}", f"F{i}")) for i in range(count)]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (chain("Wobble", "Relu", "Wiggle"), r"unsupported operators: Wiggle \(node 'y'\), Wobble"),
        (Graph([Node("Add", ["x", "b"], ["a"]), Node("Neg", ["a"], ["b"])], ["x"], ["b"]), "cycle.*'b', 'a'"),
        (Graph([Node("Neg", ["typo"], ["y"], name="flip")], ["x"], ["y"]), "'flip'.*reads 'typo'"),
        (Graph([], ["x"], ["y"]), "output 'y' is not"),
        (Graph([Node("Neg", ["x"], ["y"])] * 2, ["x"], ["y"]), "'y', which is already defined"),
        (Graph([Node("Elu", ["x"], ["y"], {"alhpa": 2.0})], ["x"], ["y"]), "unknown attribute 'alhpa'.*'alpha'"),
        (Graph([Node("Elu", ["x"], ["y"], {"alpha": "2"})], ["x"], ["y"]), "expected a float, got a string"),
        (Graph([Node("Elu", "x", ["y"])], ["x"], ["y"]), "expected a list, got str"),
        (chain("Add"), r"\(Add\).*input 1 is missing"),
        (Model(chain("F"), functions=[Function("F", "", chain("F"))]), "'F' is recursive"),
        (Model(chain("F40"), functions=doubling_functions(40)), "more than 5000000 nodes"),
    ],
)
def test_faulty_graph_is_refused_with_its_cause(model, message):
    with pytest.raises(camshaft.Error, match=message):
        camshaft.Session(model).run(floats([1]))


def test_unsupported_node_that_no_output_needs_does_no_harm():
    graph = chain("Neg")
    graph.nodes.append(Node("Wobble", ["x"], ["unused"]))
    assert camshaft.Session(graph).run(floats(1))["y"] == -1


@pytest.mark.parametrize("source", [DIGITS, DIGITS.read_bytes(), io.BytesIO(DIGITS.read_bytes())], ids=type)
def test_loaded_model_shows_its_parts_and_runs_again(source):
    model = load(source)
    summary = model.summary()
    assert summary.nodes == len(model.graph.nodes) == sum(summary.operators.values())
    assert summary.parameters == sum(weight.size for weight in model.graph.weights.values()) > 0
    assert summary.weight_bytes == sum(weight.nbytes for weight in model.graph.weights.values())
    assert not any(weight.flags.writeable for weight in model.graph.weights.values())
    assert "ir_version" in model.metadata and "" in model.opsets
    (declared,) = model.graph.inputs
    x = np.ones([size if isinstance(size, int) else 2 for size in declared.shape], declared.dtype)
    np.testing.assert_equal(camshaft.Session(model).run(x), camshaft.Session(DIGITS).run(x))


def test_graphviz_keeps_names_as_text():
    graph = Graph([Node("Neg", ['a"b'], ["y"], name="c\\N\n&lt;")], [Value('a"b', np.float32, ["n"])], ["y"], name="g")
    assert graph.to_graphviz().splitlines() == [
        'digraph "g" {',
        r'  n0 [shape=ellipse, label="a\"b\nfloat32[n]"];',
        r'  n1 [shape=box, label="Neg\nc\\N\n&amp;lt;"];',
        r'  n0 -> n1 [label="a\"b"];',
        '  n2 [shape=ellipse, label="y"];',
        '  n1 -> n2 [label="y"];',
        "}",
    ]


def test_custom_operator_gets_attributes_and_may_choose_its_size(device):
    above = Operator("own.Above", lambda x, limit: x[x > limit], infer=lambda x, limit: [(x[0], [-1])])
    graph = Graph(
        [Node("Above", ["x"], ["kept"], {"limit": 1.5}, domain="own"), Node("Neg", ["kept"], ["y"])], ["x"], ["y"]
    )
    session = camshaft.Session(Model(graph, operators=[above]), device)
    assert session.run(floats([1, 2, 3]))["y"].tolist() == [-2, -3]
    assert session.run(floats([5]))["y"].tolist() == [-5]


def test_custom_operator_replaces_a_built_in_one_for_its_model_alone():
    replaced = Model(chain("Relu"), operators=[Operator("Relu", np.negative)])
    assert camshaft.Session(replaced).run(floats([2]))["y"] == -2
    assert camshaft.Session(chain("Relu")).run(floats([2]))["y"] == 2


@pytest.mark.parametrize(("run", "message"), [(lambda x: x[1:], "as inferred"), (lambda x: 1 // 0, "ZeroDivision")])
def test_faulty_custom_operator_is_reported(run, message):
    with pytest.raises(camshaft.Error, match=message):
        camshaft.Session(Model(chain("Own"), operators=[Operator("Own", run)])).run(floats([1, 2]))


def test_named_axes_must_agree_unless_only_one_branch_reads_the_input():
    branches = {
        "then_branch": Graph([Node("Add", ["x", "cache"], ["a"])], [], ["a"]),
        "else_branch": Graph([Node("Add", ["x", "fresh"], ["a"]), Node("Neg", ["a"], ["b"])], [], ["b"]),
    }
    inputs = [Value("flag", bool, ())] + [Value(name, np.float32, ["batch", "n"]) for name in ("x", "fresh", "cache")]
    nodes = [Node("If", ["flag"], ["y"], branches), Node("Neg", ["fresh"], ["z"])]
    session = camshaft.Session(Graph(nodes, inputs, ["y", "z"]))
    feeds = {"flag": False, "x": floats([[1, 2]]), "fresh": floats([[3, 4]]), "cache": floats([[]])}
    assert session.run(feeds)["y"].tolist() == [[-4, -6]]
    with pytest.raises(camshaft.Error, match="'n' is 2"):
        session.run(feeds | {"fresh": floats([[3]])})


def test_loading_says_what_a_file_is_instead():
    with pytest.raises(camshaft.Error, match="Git LFS pointer"):
        load(b"version https://git-lfs.github.com/spec/v1\n")


def test_pieces_of_one_length_keep_it_however_many_there_are():
    nodes = [
        Node("Shape", ["x"], ["count"]),
        Node("ConstantOfShape", ["count"], ["ones"], {"value": np.array([1])}),
        Node("SplitToSequence", ["x", "ones"], ["pieces"]),
        Node("SequenceAt", ["pieces", "position"], ["shape"]),
        Node("ConstantOfShape", ["shape"], ["y"]),
    ]
    session = camshaft.Session(Graph(nodes, ["x", "position"], ["y"]))
    assert session.run({"x": np.array([2, 5, 3]), "position": np.array(1)})["y"].shape == (5,)
    assert session.run({"x": np.array([4]), "position": np.array(0)})["y"].shape == (4,)
    assert session.compilations == 1
