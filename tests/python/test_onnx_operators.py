"""Uses of standard operators that ONNX's backend tests leave out."""

import re
from functools import partial

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_oracle import RANDOM, Weight, case, compare, integers, listed, normal

import camshaft
from camshaft.graph import Graph, Node, Value

ml = partial(case, domain="ai.onnx.ml")
texts = partial(np.array, dtype=object)
floats = partial(np.array, dtype=np.float32)


def recurrent(op_type, gates, *more, directions=1, **attributes):
    weights = [Weight(normal(directions, *shape) / 2) for shape in [(gates * 4, 3), (gates * 4, 4), (gates * 8,)]]
    inputs = normal(5, 3, 3), *weights, np.array([5, 2, 1], np.int32), normal(directions, 3, 4), *more
    return case(op_type, *inputs, outputs=3 if op_type == "LSTM" else 2, hidden_size=4, **attributes)


def forest(prefix, targets, trees=11, weights=normal):
    """Full trees of depth 3 with every kind of test."""
    ids = np.tile(np.arange(15), trees)
    owners = np.repeat(np.arange(trees), 15)
    is_leaf = ids >= 7
    tests = RANDOM.choice(["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"], ids.size)
    columns = {
        "nodes_treeids": owners,
        "nodes_nodeids": ids,
        "nodes_modes": np.where(is_leaf, "LEAF", tests),
        "nodes_featureids": integers(0, 4, ids.size),
        "nodes_values": integers(-1, 2, ids.size, dtype=float),
        "nodes_missing_value_tracks_true": integers(0, 2, ids.size),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
        f"{prefix}_treeids": owners[is_leaf],
        f"{prefix}_nodeids": ids[is_leaf],
        f"{prefix}_ids": integers(0, targets, 8 * trees),
        f"{prefix}_weights": weights(8 * trees),
    }
    return {name: listed(column) for name, column in columns.items()}


def machine(classes, kernel, has_chances=False):
    pairs = classes * (classes - 1) // 2
    shapes = {"support_vectors": 8 * classes, "coefficients": 2 * classes * (classes - 1), "rho": pairs}
    shapes |= {"prob_a": pairs, "prob_b": pairs} if has_chances else {}
    lists = {name: listed(normal(size)) for name, size in shapes.items()}
    lists |= {"classlabels_ints": [7, 8, 9, 5][:classes], "vectors_per_class": [2] * classes}
    return ml("SVMClassifier", ROWS, outputs=2, kernel_type=kernel, kernel_params=[0.3, 0.5, 2.0], **lists)


def tokenizer(strings, **attributes):
    return case(
        "Tokenizer",
        texts(strings),
        domain="com.microsoft",
        **{"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes,
    )


ROWS = normal(6, 4)
GAPPY = RANDOM.choice(floats([-2, -1, 0, 1, 2, np.nan]), (300, 4))
BYTES = integers(0, 256, 1, 4, 5, 5, dtype=np.uint8)
REGIONS = floats([[0, 1, 1, 6, 4], [1, -3, 2, 20, 2.4], [1, 30, 30, 31, 31]])

STANDARD = [
    recurrent("LSTM", 4, normal(2, 3, 4), normal(2, 12), directions=2, direction="bidirectional"),
    recurrent("LSTM", 4, input_forget=1, clip=0.5),
    recurrent(
        "LSTM", 4, activations=["HardSigmoid", "Softsign", "Relu"], activation_alpha=[0.3], activation_beta=[0.4]
    ),
    recurrent("GRU", 3, directions=2, direction="bidirectional", linear_before_reset=1),
    recurrent("GRU", 3, direction="reverse"),
    recurrent("RNN", 1, activations=["Relu"]),
    case("ConvInteger", BYTES, Weight(BYTES[0, :, None, :2, :2]), np.uint8(7), np.uint8(200), group=4, pads=[1] * 4),
    case("ConvTranspose", normal(1, 4, 5), normal(4, 3, 4), normal(6), group=2, strides=[2], auto_pad="SAME_LOWER"),
    case("MatMulInteger", BYTES, Weight(BYTES[0, 0]), np.uint8(7), Weight(BYTES[0, 1, 0])),
    case("MaxPool", normal(2, 3, 5, 6), outputs=2, kernel_shape=[2, 3], pads=[1, 1, 0, 1], strides=[2, 2], ceil_mode=1),
    case("MaxRoiPool", normal(2, 3, 8, 9), REGIONS, pooled_shape=[2, 3], spatial_scale=0.9, opset=21),
    case(
        "RoiAlign", normal(2, 3, 8, 9), REGIONS[:, 1:], np.array([0, 1, 1]), output_height=2, output_width=3, opset=21
    ),
    case("ScatterElements", normal(3, 4), np.array([[3, -4], [1, 2]]), normal(2, 2), axis=1),
    case("GatherElements", normal(3, 4), np.array([[3, -4], [1, 2]]), axis=1),
    case("Resize", normal(1, 1, 4, 5), Weight(floats([1, 1, 0.6, 1.7])), opset=10),
    case("Upsample", normal(1, 1, 4, 5), mode="linear", scales=[1.0, 1.0, 2.0, 1.5], opset=7),
    case("BatchNormalization", normal(2, 3, 4), *np.abs(normal(4, 3, 4)), spatial=0, opset=7),
    case("Range", np.float32(1), np.float32(-0.2), np.float32(-0.25)),
    case("Det", normal(3, 5, 5)),
    case("Affine", ROWS, alpha=2.0, beta=3.0, opset=8),
    case("Crop", normal(1, 2, 5, 6), border=[1, 2, 0, 1], opset=8),
    case("ImageScaler", normal(1, 2, 3, 3), scale=0.5, bias=[1.0, 2.0], opset=8),
    case("ParametricSoftplus", ROWS, alpha=2.0, beta=3.0, opset=8),
    case("ScaledTanh", ROWS, alpha=2.0, beta=3.0, opset=8),
]

MACHINE_LEARNING = [
    *[
        ml(
            "TreeEnsembleRegressor",
            GAPPY,
            n_targets=3,
            aggregate_function=name,
            **forest("target", 3, 3),
        )
        for name in ("SUM", "AVERAGE", "MIN", "MAX")
    ],
    ml(
        "TreeEnsembleClassifier",
        GAPPY,
        outputs=2,
        classlabels_strings=["a", "b"],
        post_transform="LOGISTIC",
        base_values=[0.3],
        **forest("class", 1),
    ),
    ml(
        "TreeEnsembleClassifier",
        GAPPY,
        outputs=2,
        classlabels_int64s=[0, 1],
        **forest("class", 1, weights=lambda count: RANDOM.random(count) / 11),
    ),
    ml(
        "TreeEnsembleClassifier",
        GAPPY,
        outputs=2,
        classlabels_int64s=[4, 5, 6],
        post_transform="SOFTMAX",
        base_values=[0.1, 0.2, 0.3],
        **forest("class", 3),
    ),
    *[
        ml(
            "LinearClassifier",
            ROWS,
            outputs=2,
            coefficients=listed(normal(12) / 20),
            intercepts=[0.4, 0.5, 0.6],
            classlabels_strings=["a", "b", "c"],
            post_transform=name,
        )
        for name in ("NONE", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
    ],
    ml("LinearRegressor", ROWS, coefficients=listed(normal(8)), intercepts=[1.0, 2.0], targets=2),
    ml("TreeEnsembleRegressor", GAPPY, n_targets=1, base_values=[1.5], **forest("target", 1)),
    machine(2, "RBF"),
    machine(2, "LINEAR", has_chances=True),
    machine(3, "POLY"),
    machine(4, "SIGMOID", has_chances=True),
    ml(
        "SVMRegressor",
        ROWS,
        n_supports=3,
        support_vectors=listed(normal(12)),
        coefficients=listed(normal(3)),
        rho=[0.1],
        kernel_type="RBF",
        kernel_params=[0.3, 0.0, 0.0],
    ),
    *[ml("Normalizer", np.abs(ROWS) * (ROWS[:, :1] > 0), norm=name) for name in ("MAX", "L1", "L2")],
    ml("Scaler", integers(-9, 9, 3, 2), offset=[1.0, 2.0], scale=[0.5, 3.0]),
    ml("Imputer", GAPPY, imputed_value_floats=[5.0, 6.0, 7.0, 8.0], replaced_value_float=np.nan),
    ml("Imputer", integers(0, 2, 3, 2, dtype=np.int64), imputed_value_int64s=[9]),
    ml("FeatureVectorizer", ROWS, ROWS, inputdimensions=[3, 5]),
    ml("OneHotEncoder", texts([["b", "x"]]), cats_strings=["b", "a"]),
    ml("CategoryMapper", np.array([3, 1, 4]), cats_strings=["c", "a"], cats_int64s=[3, 1]),
    ml("LabelEncoder", GAPPY, keys_floats=[2.0, -1.0], values_strings=["two", "less"]),
    ml("ZipMap", ROWS, classlabels_strings=["d", "c", "b", "a"]),
]

TEXT = [
    tokenizer(["Grüße, a wörld_9!", "", "x y"], tokenexp=r"[a-zA-Z0-9_]+"),
    tokenizer([["één ab", "a, bcd"]], tokenexp=r"\pL\pL+", mark=1),
    tokenizer(["a, bc;;def g"], separators=[";", "[, ]"], mincharnum=2),
    tokenizer(["añb", "c"], separators=[""]),
    case(
        "StringNormalizer",
        texts(["ÉTÉ", "The", "Мир"]),
        case_change_action="LOWER",
        stopwords=["the"],
        locale="C.UTF-8",
    ),
    case(
        "TfIdfVectorizer",
        texts([["a", "b", "x", "a", "b"]]),
        mode="TFIDF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=2,
        ngram_counts=[0, 2],
        ngram_indexes=[2, 0, 1, 3],
        pool_strings=["a", "b", "a", "b", "b", "b"],
        weights=[0.5, 2.0, 3.0, 4.0],
    ),
]


@pytest.mark.parametrize(("model", "feeds", "atol"), STANDARD + MACHINE_LEARNING + TEXT)
def test_matches_onnx_runtime(model, feeds, atol, device):
    compare(model, feeds, atol, device)


def run_node(op_type, x, declared="x", domain="", **attributes):
    graph = Graph([Node(op_type, ["x"], ["y"], attributes, domain=domain)], [declared], ["y"])
    return camshaft.Session(graph).run({"x": x})["y"]


def test_maps_become_rows():
    run = partial(run_node, declared=Value("x", np.float32, kind="map"), domain="ai.onnx.ml")
    assert run("DictVectorizer", {"b": 2.0, "other": 9.0}, string_vocabulary=["a", "b"]).tolist() == [[0, 2]]
    assert run("CastMap", {3: 1.0, 1: 2.0}).tolist() == [[2, 1]]
    assert run("CastMap", {3: 1.0, 1: 2.0}, map_form="SPARSE", max_map=4, cast_to="TO_INT64").tolist() == [[0, 2, 0, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0] * 15}, "cycle"),
        ({"nodes_falsenodeids": [99] * 15}, "tree 0 has no node 99"),
        ({"nodes_featureids": [4] * 15}, "features to a row"),
        ({"nodes_values": [1.0]}, "'nodes_values': expected 15, got 1"),
        ({"target_ids": [1] * 8}, "target of a leaf"),
    ],
)
def test_faulty_tree_is_refused(change, message):
    with pytest.raises(camshaft.Error, match=message):
        run_node("TreeEnsembleRegressor", ROWS, domain="ai.onnx.ml", **forest("target", 1, 1) | change)


@pytest.mark.parametrize(
    "pattern",
    [
        r"a|ab|",
        r"(?:a|b)*c?",
        r"(?i)[^b]A{2,3}",
        r"\w+\b.\S*?",
        r"(?P<x>a+)+$",
        r"[\d\-a-b]{,2}|\x61{2,}",
        r"(?s).[^\W]",
    ],
)
def test_patterns_match_as_in_python(pattern):
    strings = ["".join(RANDOM.choice(list("aaabcA1-é\n"), length)) for length in range(5) for _ in range(60)]
    # In RE2, a count with no lower bound is plain text.
    expected = [bool(re.fullmatch(pattern.replace("{,", r"\{,"), string, re.ASCII)) for string in strings]
    assert run_node("RegexFullMatch", texts(strings), pattern=pattern).tolist() == expected
    assert any(expected)


def test_pattern_that_makes_others_backtrack_ends():
    assert not run_node("RegexFullMatch", texts(["a" * 200_000]), pattern="(a*)*b")[0]


@pytest.mark.parametrize("pattern", ["(a", "a)", "[a", "*a", r"(a)\1", "(?=a)", "[b-a]", "(a{999}){999}", "(" * 999])
def test_bad_pattern_is_refused(pattern):
    with pytest.raises(camshaft.Error, match="regular expression"):
        run_node("RegexFullMatch", texts(["a"]), pattern=pattern)


BLOCK_FORMATS = {
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_xs": (256, 136),
    "tq2_0": (256, 66),
}


@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_block_format_matches_the_reference(name):
    elements, size = BLOCK_FORMATS[name]
    # With this bit clear, no scale is infinite or NaN.
    blocks = integers(0, 256, 2 * size, dtype=np.uint8) & np.tile(np.uint8([0xFF, 0xBF]), size)
    attributes = {"format": f"gguf:{name}", "shape": [2, elements]}
    (expected,) = ReferenceEvaluator(onnx.helper.make_node("DequantizePacked", ["x"], ["y"], **attributes)).run(
        None, {"x": blocks}
    )
    np.testing.assert_allclose(run_node("DequantizePacked", blocks, **attributes), expected, rtol=1e-5, atol=1e-6)
