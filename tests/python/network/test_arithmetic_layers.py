import math

import ml_dtypes
import numpy as np
import pytest
from network_harness import assert_close, f32, i32, onnx_oracle, randn, softmax

import camshaft as trt

erf = np.vectorize(math.erf)

# Each with its default alpha and beta.
ACTIVATIONS = {
    "RELU": (lambda x, a, b: np.maximum(x, 0), 0, 0),
    "SIGMOID": (lambda x, a, b: 1 / (1 + np.exp(-x)), 0, 0),
    "TANH": (lambda x, a, b: np.tanh(x), 0, 0),
    "LEAKY_RELU": (lambda x, a, b: np.where(x < 0, a * x, x), 0.01, 0),
    "ELU": (lambda x, a, b: np.where(x < 0, a * np.expm1(x), x), 1, 0),
    "SELU": (lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)), 1.6732632, 1.050701),
    "SOFTSIGN": (lambda x, a, b: x / (1 + abs(x)), 0, 0),
    "SOFTPLUS": (lambda x, a, b: a * np.logaddexp(b * x, 0), 1, 1),
    "CLIP": (lambda x, a, b: np.maximum(a, np.minimum(b, x)), -np.inf, np.inf),
    "HARD_SIGMOID": (lambda x, a, b: np.clip(a * x + b, 0, 1), 0.2, 0.5),
    "SCALED_TANH": (lambda x, a, b: a * np.tanh(b * x), 1, 1),
    "THRESHOLDED_RELU": (lambda x, a, b: np.where(x > a, x, 0), 1, 0),
    "GELU_ERF": (lambda x, a, b: x / 2 * (1 + erf(x / math.sqrt(2))), 0, 0),
    "GELU_TANH": (lambda x, a, b: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), 0, 0),
}


@pytest.mark.parametrize("kind", trt.ActivationType, ids=lambda kind: kind.name)
def test_activation(net, kind):
    function, alpha, beta = ACTIVATIONS[kind.name]
    x = np.append(3 * randn(33), f32([0, 200, -200]))
    tensor = net.input(x)
    plain, tuned = net.add_activation(tensor, kind), net.add_activation(tensor, kind)
    tuned.alpha, tuned.beta = 0.3, 1.5
    assert (plain.alpha, plain.beta) == pytest.approx((alpha, beta))
    by_default, with_options = net.run(plain, tuned)
    assert_close(by_default, function(x.astype(float), alpha, beta))
    assert_close(with_options, function(x.astype(float), 0.3, 1.5))


UNARY = {"RECIP": np.reciprocal, "NEG": np.negative, "ERF": erf, "NOT": np.logical_not, "ROUND": np.rint}


@pytest.mark.parametrize("op", trt.UnaryOperation, ids=lambda op: op.name)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_unary(net, op):
    function = UNARY.get(op.name) or getattr(np, op.name.lower(), None) or getattr(np, "arc" + op.name[1:].lower())
    x = np.append(2 * randn(30), f32([0, 0.5, 1.5, -2.5, np.inf, np.nan]))
    x = x > 0 if op == trt.UnaryOperation.NOT else x
    assert_close(net.run(net.add_unary(net.input(x), op)), function(x))


BINARY = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "SUB": np.subtract,
    "DIV": lambda a, b: np.trunc(a / b) if a.dtype.kind == "i" else a / b,
    "POW": lambda a, b: a.astype(float) ** b,
    "FLOOR_DIV": np.floor_divide,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}


@pytest.mark.parametrize("op", trt.ElementWiseOperation, ids=lambda op: op.name)
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_elementwise(net, op, dtype):
    a, b = np.array([[-7], [2], [5]], dtype), np.array([[2, 3, 5, 1]], dtype)
    if op.name in ("AND", "OR", "XOR"):
        a, b = a > 0, b > 2
    assert_close(net.run(net.add_elementwise(net.input(a, [0]), net.input(b), op)), BINARY[op.name](a, b))


def test_a_size_of_one_stretches_to_zero(net):
    layer = net.add_elementwise(net.input(randn(1, 3)), net.input(randn(0, 3)), trt.ElementWiseOperation.SUM)
    assert net.run(layer).shape == (0, 3)


def test_select_and_parametric_relu(net):
    x, slopes, other = randn(2, 3, 4), randn(1, 3, 1), randn(2, 1, 4)
    tensor = net.input(x)
    leaky, chosen = net.run(
        net.add_parametric_relu(tensor, net.constant(slopes)),
        net.add_select(net.input(slopes > 0), tensor, net.input(other)),
    )
    assert_close(leaky, np.where(x >= 0, x, x * slopes))
    assert_close(chosen, np.where(slopes > 0, x, other))


@pytest.mark.parametrize(
    "dtype", [trt.float16, trt.bfloat16, trt.fp8, trt.int8, trt.uint8, trt.int32, trt.int64, trt.bool]
)
def test_cast(net, dtype):
    x = f32([0, 0.4, 1.7, 2.5, 100.9])
    got = net.run(net.add_identity(net.add_cast(net.input(x), dtype).get_output(0)))
    assert_close(got, x.astype(trt.nptype(dtype)), 0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_keeps_its_type(net, dtype):
    a, b = randn(5, 16).astype(dtype), randn(16, 8).astype(dtype)
    product = net.add_matrix_multiply(net.input(a), trt.MatrixOperation.NONE, net.constant(b), trt.MatrixOperation.NONE)
    got = net.run(net.add_activation(product.get_output(0), trt.ActivationType.SOFTPLUS))
    assert got.dtype == dtype
    assert_close(got, np.logaddexp(a.astype(float) @ b.astype(float), 0), 2 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize("mode", trt.ScaleMode)
@pytest.mark.parametrize("axis", [None, 2])
def test_scale(net, mode, axis):
    x = abs(randn(2, 3, 4, 5))
    tail = x.shape[axis or 1 :]
    shape = [(1,), (tail[0],) + (1,) * (len(tail) - 1), tail][mode]
    shift, scale, power = (abs(randn(*shape, seed=seed)) for seed in range(3))
    tensor = net.input(x)
    full, only_shift = net.run(
        net.add_scale_nd(tensor, mode, shift, scale, power, axis),
        net.add_scale_nd(tensor, mode, shift, channel_axis=axis),
    )
    assert_close(full, (x * scale + shift) ** power)
    assert_close(only_shift, x + shift)


REDUCTIONS = {
    "SUM": (np.sum, 0),
    "PROD": (np.prod, 1),
    "MAX": (np.max, -np.inf),
    "MIN": (np.min, np.inf),
    "AVG": (np.mean, np.nan),
}


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("keep", [False, True])
def test_reduce(net, name, keep):
    function, of_nothing = REDUCTIONS[name]
    x, op = randn(2, 3, 4), trt.ReduceOperation[name]
    got, empty = net.run(
        net.add_reduce(net.input(x, [0]), op, 0b101, keep), net.add_reduce(net.input(randn(2, 0)), op, 0b10, False)
    )
    assert_close(got, function(x, (0, 2), keepdims=keep))
    assert_close(empty, [of_nothing] * 2)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumulative(net, exclusive, reverse):
    x = randn(3, 5, 2)
    layer = net.add_cumulative(net.input(x), net.constant(i32(-2)), trt.CumulativeOperation.SUM, exclusive, reverse)
    assert_close(net.run(layer), onnx_oracle("CumSum", x, i32(1), exclusive=int(exclusive), reverse=int(reverse)))


@pytest.mark.parametrize("op", trt.TopKOperation)
def test_top_k_puts_the_earlier_of_equals_first(net, op):
    x = np.round(randn(2, 9, 3))
    tensor = net.input(x)
    fixed, given = net.add_topk(tensor, op, 4, 0b10), net.add_topk(tensor, op, 1, 0b10, trt.int64)
    given.set_input(1, net.input(i32(4)))
    assert given.k is None
    order = np.argsort(x if op == trt.TopKOperation.MIN else -x, 1, kind="stable")[:, :4]
    for got, want in zip(net.run(fixed, given), [np.take_along_axis(x, order, 1), order] * 2, strict=True):
        assert_close(got, want)


def test_softmax(net):
    x = 30 * randn(2, 3, 4, 5)
    tensor = net.input(x)
    plain, last = net.add_softmax(tensor), net.add_softmax(tensor)
    last.axes = 1 << 3
    assert plain.axes == 1 << 1
    for got, axis in zip(net.run(plain, last), (1, 3), strict=True):
        assert_close(got, softmax(x, axis))


def test_ragged_softmax(net):
    x, bounds = randn(4, 5), [2, 0, 9, -1]
    want = np.zeros_like(x)
    want[0, :2], want[2] = softmax(x[0, :2]), softmax(x[2])
    assert_close(net.run(net.add_ragged_softmax(net.input(x), net.input(i32(bounds)[:, None]))), want)


def standardized(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


@pytest.mark.parametrize(("axes", "shape"), [((3,), (1, 1, 1, 5)), ((2, 3), (1, 6, 1, 1)), ((1, 2, 3), (1, 6, 4, 5))])
def test_normalization(net, axes, shape):
    x, scale, bias = randn(2, 6, 4, 5), randn(*shape), randn(*shape, seed=1)
    layer = net.add_normalization(net.input(x), net.constant(scale), net.constant(bias), sum(1 << a for a in axes))
    layer.epsilon = 0.01
    assert_close(net.run(layer), standardized(x, axes, 0.01) * scale + bias)


@pytest.mark.parametrize("version", [1, 2])
def test_group_normalization(net, version):
    x = randn(2, 6, 4, 5)
    scale, bias = (randn(1, 3 * version, 1, 1, seed=seed) for seed in range(2))
    add = net.add_normalization_v2 if version == 2 else net.add_normalization
    layer = add(net.input(x), net.constant(scale), net.constant(bias), 0b1100)
    layer.num_groups = 3
    assert layer.is_v2 == (version == 2)
    want = standardized(x.reshape(2, 3, -1), 2, 1e-5).reshape(x.shape)
    assert_close(net.run(layer), want * scale.repeat(2 // version, 1) + bias.repeat(2 // version, 1))


def test_lrn(net):
    x = randn(2, 6, 3, 3)
    squares = np.stack([(x[:, max(c - 1, 0) : c + 2] ** 2).sum(1) for c in range(6)], 1)
    assert_close(net.run(net.add_lrn(net.input(x), 3, 0.5, 0.75, 2)), x / (2 + 0.5 / 3 * squares) ** 0.75)


@pytest.mark.parametrize("op0", trt.MatrixOperation)
@pytest.mark.parametrize("op1", trt.MatrixOperation)
def test_matrix_multiply(net, op0, op1):
    left, right = ["mk", "km", "k"][op0], ["kn", "nk", "k"][op1]
    sizes = {"m": 3, "k": 4, "n": 5}
    a, b = randn(2, 1, *map(sizes.get, left)), randn(1, 6, *map(sizes.get, right))
    want = np.einsum(f"...{left},...{right}->...{(left + right).replace('k', '')}", a, b)
    assert_close(net.run(net.add_matrix_multiply(net.input(a), op0, net.input(b), op1)), want)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij->ji", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->j", [(3, 2, 3)]),
        ("...ii ->...i", [(2, 3, 3)]),
        ("i,i", [(4,), (4,)]),
        ("i,j", [(4,), (3,)]),
        ("ba,cb", [(2, 3), (4, 2)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 1, 6, 5)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("ab,cd,bc->da", [(2, 3), (4, 5), (3, 4)]),
        ("abc,bd->a", [(2, 3, 4), (3, 5)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum(net, equation, shapes):
    operands = [randn(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_close(net.run(net.add_einsum([net.input(x) for x in operands], equation)), np.einsum(equation, *operands))


@pytest.mark.parametrize("equation", ["i1->i", "ij->k", "ij->ii", "i..j", "ij->i->j", "......"])
def test_einsum_refuses_bad_syntax(net, equation):
    with pytest.raises(trt.Error, match="Einsum layer: einsum"):
        net.add_einsum([net.input(randn(2, 2))], equation)
