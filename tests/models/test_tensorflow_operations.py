"""Each formula is traced by TensorFlow, then run by it and by Camshaft: with static shapes, and with unknown sizes."""

import inspect

import numpy as np
import pytest

tf = pytest.importorskip("tensorflow")

from tensorflow.python.framework import op_def_registry  # noqa: E402
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2  # noqa: E402

import camshaft  # noqa: E402

raw, v1 = tf.raw_ops, tf.compat.v1
RANDOM = np.random.default_rng(0)


def real(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def unit(*shape):
    return RANDOM.uniform(0.05, 0.95, shape).astype(np.float32)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def texts(*values):
    return np.array([value.encode() for value in values], object)


def complexes(*shape):
    return (real(*shape) + 1j * real(*shape)).astype(np.complex64)


def in_order(operation, *inputs, **attributes):
    return operation(**dict(zip(inspect.signature(operation).parameters, inputs, strict=False)), **attributes)


def each(names, *arrays, **attributes):
    """Raw operations that take these arrays in order."""

    def call(name):
        return lambda *inputs: in_order(getattr(raw, name), *inputs, **attributes)

    suffix = "-".join([str(array.dtype) for array in arrays[:1]] + [str(value) for value in attributes.values()])
    return {f"{name}-{suffix}": (call(name), *arrays) for name in names.split()}


def filled_list(x):
    items = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
    for i in tf.range(tf.shape(x)[0]):
        items = items.write(i, x[i, : i + 1])
    return items.concat(), items.size()


def table_lookups(keys):
    table = raw.MutableHashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name="table")
    values = tf.constant([1, 2, 3], tf.int64)
    raw.LookupTableInsertV2(table_handle=table, keys=["b", "a", "c"], values=values)
    raw.LookupTableInsertV2(table_handle=table, keys=["a"], values=values[2:])
    raw.LookupTableRemoveV2(table_handle=table, keys=["c"])
    found = raw.LookupTableFindV2(table_handle=table, keys=keys, default_value=-values[0])
    return found, raw.LookupTableSizeV2(table_handle=table)


def example(**features):
    message = tf.train.Example()
    for name, values in features.items():
        kind = {float: "float_list", int: "int64_list", bytes: "bytes_list"}[type(values[0])]
        getattr(message.features.feature[name], kind).value.extend(values)
    return message.SerializeToString()


def parsed(examples):
    features = {
        "a": tf.io.FixedLenFeature([2], tf.float32, [7.0, 8.0]),
        "b": tf.io.VarLenFeature(tf.string),
        "c": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True, default_value=-1),
    }
    return tf.io.parse_example(examples, features)


def sparse(x):
    return tf.sparse.from_dense(x)


def nested_rows(x):
    return tf.RaggedTensor.from_nested_value_rowids(x, [[0, 2, 2], [0, 0, 1, 2, 2, 2]])


def quantized_layers(x):
    def quantized(values):
        return raw.QuantizeV2(input=values, min_range=-3.0, max_range=4.0, T=tf.quint8, mode="MIN_FIRST")

    def real_values(triple):
        return tf.quantization.dequantize(*triple, "MIN_FIRST")

    (x, *x_range), (kernel, *kernel_range) = quantized(x), quantized(KERNEL)
    ranges = dict(zip(["min_input", "max_input", "min_filter", "max_filter"], x_range + kernel_range, strict=True))
    sums = raw.QuantizedConv2D(input=x, filter=kernel, strides=[1, 2, 2, 1], padding="SAME", **ranges)
    low, high = in_order(raw.RequantizationRange, *sums)
    narrow = in_order(raw.Requantize, *sums, low, high, out_type=tf.quint8)
    pools = [raw.QuantizedMaxPool, raw.QuantizedAvgPool]
    pooled = [in_order(pool, *narrow, ksize=[1, 2, 2, 1], strides=[1] * 4, padding="SAME") for pool in pools]
    return [real_values(result) for result in (narrow, in_order(raw.QuantizedRelu6, *narrow), *pooled)]


def lstm_weights(inputs, units):
    return real(inputs + units, 4 * units), real(units), real(units), real(units), real(4 * units)


IMAGE, VOLUME, MATRICES = real(2, 7, 6, 4), real(1, 4, 5, 6, 2), real(2, 3, 5)
SIGNED, DIVISORS = ints(7, -7, 6, -6, 0, 100), ints(2, 2, -4, -4, 3, 7)
WORDS = texts("Hello, big  World ", "", " a<b>c</b>", "ÉCOLE été")
HOLES = np.array([[0, 2, 0], [0, 0, 0], [3, 0, 4], [0, 0, 0]], np.float32)
BOXES = np.array([[0, 0, 0.5, 0.5], [0.1, 0, 0.5, 0.6], [0.4, 0.5, 1.2, 0.9], [0.9, 0.8, 0.2, 0.1]], np.float32)
EDGES = np.array([-1.5, 2.5], np.float32)
KERNEL = real(3, 2, 4, 6)

CASES = {
    **each("Abs Neg Sign Exp Expm1 Sin Cos Tan Sinh Cosh Tanh Atan Asinh Erf Floor Ceil Round Rint Sigmoid", MATRICES),
    **each("Square Reciprocal Relu Relu6 Elu Selu Softplus Softsign LeakyRelu Softmax LogSoftmax L2Loss", MATRICES),
    **each("Log Log1p Sqrt Rsqrt Asin Acos Atanh", unit(3, 4)),
    **each("IsNan IsInf IsFinite", np.array([1, np.nan, np.inf, -np.inf], np.float32)),
    **each("Add Sub Mul Div TruncateDiv FloorDiv Mod TruncateMod FloorMod Minimum Maximum", SIGNED, DIVISORS),
    **each("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Less GreaterEqual NotEqual", SIGNED, DIVISORS),
    **each("RealDiv TruncateDiv FloorDiv Mod FloorMod Atan2 SquaredDifference", real(3, 1), real(4)),
    **each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py", HOLES, HOLES[::-1] + HOLES[:1]),
    **each("LogicalAnd LogicalOr", SIGNED > 0, DIVISORS > 0),
    "erfc_tail": (lambda x: tf.math.log(tf.math.erfc(x)), np.linspace(-3, 9, 49, dtype=np.float32)),
    "gelu": (tf.nn.gelu, MATRICES),
    **each("Lgamma", np.array([-2.5, -2, 0, 0.01, 1, 3.3, 200, np.inf], np.float32)),
    "bucketize": (lambda x: raw.Bucketize(input=x, boundaries=[-1, 0, 0.5]), MATRICES),
    "select_rows": (lambda x: v1.where(x[:, 0, 0] > 0, x, -x), real(5, 3, 2)),
    "casts": (lambda x: [tf.cast(x * 9, t) for t in (tf.int32, tf.bool, tf.half, tf.complex64)], MATRICES),
    "bitcasts": (lambda x: [tf.bitcast(x, t) for t in (tf.int32, tf.uint8, tf.int64)], real(3, 2)),
    # Reductions and products
    **each("Sum Prod Min Max Mean EuclideanNorm", MATRICES, ints(0, -1), keep_dims=True),
    **each("All Any", MATRICES > 0, ints(1)),
    **each("ArgMin ArgMax", MATRICES, np.int32(1)),
    **each("Cumsum Cumprod", MATRICES, np.int32(-1), exclusive=True, reverse=True),
    **each("CumulativeLogsumexp", MATRICES * 90, np.int32(2), exclusive=True, reverse=True),
    **each("PopulationCount", SIGNED),
    **each("TopKV2 NthElement", MATRICES, np.int32(2)),
    **each("InTopKV2", real(4, 5), ints(0, 4, 2, 9), np.int32(2)),
    **each("LowerBound UpperBound", ints([0, 3, 3, 9, 10], [1, 2, 3, 4, 5]), ints([3, -1, 11], [5, 2, 0])),
    **each("BatchMatMulV2", real(2, 1, 5, 3), real(4, 2, 5), adj_x=True, adj_y=True),
    "einsum": (lambda a, b: tf.einsum("...ij,kj->...ki", a, b), MATRICES, real(4, 5)),
    "cross": (tf.linalg.cross, real(2, 3), real(2, 3)),
    # Shapes and slices
    "ranges": (lambda n: [tf.range(n), tf.range(n, -3, -2), tf.range(0.0, tf.cast(n, tf.float32), 0.7)], np.int32(5)),
    "linspace": (lambda a: [tf.linspace(a, 3.0, 5), raw.LinSpace(start=a, stop=2.0, num=1)], np.float32(1)),
    "slices": (lambda x: [x[1], x[..., ::-2], x[None, :, -1, 1:-1], x[-1:0:-1, ..., None, 2], x[5:]], IMAGE),
    "moving_slices": (
        lambda x, i: [x[i], x[:, i:], x[:, :, :i], tf.slice(x, [0, -i, 0], [-1, 1, 2])],
        MATRICES,
        np.int32(-2),
    ),
    "slice_update": (
        lambda x: raw.TensorStridedSliceUpdate(input=x, begin=[0, 1], end=[2, 3], strides=[1, 1], value=-x[:, :2]),
        MATRICES,
    ),
    "splits": (lambda x: tf.split(x, [1, -1, 2], 2) + tf.split(x, 2) + tf.unstack(x, 3, 1), MATRICES),
    "pads": (
        lambda x: [tf.pad(x, [[0, 1], [2, 0], [1, 2]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
        MATRICES,
    ),
    "roll": (lambda x: tf.roll(x, [1, -7], [1, 2]), MATRICES),
    "tile_and_broadcast": (lambda x: [tf.tile(x, [2, 1, 3]), tf.broadcast_to(x[:, :1], [4, 2, 3, 5])], MATRICES),
    "space_to_batch": (lambda x: tf.space_to_batch(x, [3, 2], [[1, 1], [0, 2]]), IMAGE),
    "batch_to_space": (lambda x: tf.batch_to_space(x, [2, 1], [[1, 2], [0, 1]]), IMAGE),
    "depth": (lambda x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x[:, 1:], 3)], IMAGE),
    # Indexing
    "gathers": (
        lambda x, i: [tf.gather(x, i, axis=a, batch_dims=b) for a, b in [(1, 0), (1, 1), (2, 1)]],
        MATRICES,
        ints([0, 2], [1, 1]),
    ),
    **each(
        "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax",
        MATRICES,
        ints([1, 2], [0, 0]),
        real(2, 5),
    ),
    **each("ScatterNd", ints([1], [3], [1]), real(3, 2), ints(4, 2)),
    **each("Unique UniqueWithCounts", ints(4, 1, 4, 9, 1, 4)),
    **each("UniqueV2", ints([4, 1, 4], [2, 1, 2]), ints(1)),
    **each("ListDiff", SIGNED, ints(6, 7, 8)),
    **each("MatrixBandPart", MATRICES, np.int32(1), np.int32(-1)),
    "diagonals": (lambda x: [f(x, k=k) for f in (tf.linalg.diag, tf.linalg.diag_part) for k in (0, 2, -1)], MATRICES),
    "set_diagonal": (
        lambda x: [tf.linalg.set_diag(x, -x[:, :n, 0], k=k) for k, n in ((0, 3), (3, 2), (-1, 2))],
        MATRICES,
    ),
    "eye": (lambda n: tf.eye(n, 4), np.int32(3)),
    "sort": (lambda x: [tf.sort(x, 1), tf.argsort(x)], MATRICES),
    "repeat": (lambda x: tf.repeat(x, [2, 0, 1], 1), MATRICES),
    # Segments, sparse and ragged tensors
    **each("SegmentSum SegmentProd SegmentMin SegmentMax SegmentMean", real(4, 2), ints(0, 0, 2, 3)),
    **each(
        "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax",
        real(4, 2),
        ints(2, -1, 2, 0),
        np.int32(4),
    ),
    **each("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", real(4, 2), ints(3, 1, 1), ints(0, 2, 2)),
    "bincount": (
        lambda x: [tf.math.bincount(x), tf.math.bincount(x, tf.cast(x, tf.float32), maxlength=3, axis=-1)],
        ints([1, 1, 4], [0, 2, 2]),
    ),
    "sparse_to_dense": (lambda x: tf.sparse.to_dense(tf.sparse.reshape(sparse(x), [-1, 2]), -1.0), HOLES),
    "fill_empty_rows": (lambda x: tf.sparse.fill_empty_rows(sparse(x), 9.0), HOLES),
    "sparse_product": (lambda x, y: tf.sparse.sparse_dense_matmul(sparse(x), y), HOLES, real(3, 2)),
    "ragged_rows": (lambda x: tf.RaggedTensor.from_row_splits(x, [0, 2, 2, 6]).to_tensor(-1, shape=[None, 3]), SIGNED),
    "ragged_nested": (
        lambda x: nested_rows(x).to_tensor(),
        SIGNED,
    ),
    "ragged_range": (lambda x: tf.ragged.range(x, 7, [1, 3, -2, 5, 2, -30]), SIGNED),
    "ragged_gather": (lambda x: tf.gather(nested_rows(x), [2, 0, 2, 1]), SIGNED),
    "ragged_to_sparse": (lambda x: nested_rows(x).to_sparse(), SIGNED),
    **each("UnravelIndex", ints(0, 23, 7), ints(2, 3, 4)),
    # Convolution, pooling and layers
    "conv_explicit": (lambda x: tf.nn.conv2d(x, KERNEL, [1, 2, 1, 1], [[0, 0], [1, 2], [0, 1], [0, 0]]), IMAGE),
    "conv_dilated": (lambda x: tf.nn.conv2d(x, KERNEL, 1, "SAME", dilations=2), IMAGE),
    "conv_atrous": (lambda x: tf.nn.atrous_conv2d(x, KERNEL, 2, "SAME"), IMAGE),
    "conv_atrous_one_axis": (lambda x: tf.nn.convolution(x[:, 0], KERNEL[0], dilations=[3]), IMAGE),
    "depthwise_atrous": (lambda x: tf.nn.depthwise_conv2d(x, KERNEL, [1] * 4, "SAME", dilations=[2, 3]), IMAGE),
    "conv_grouped": (lambda x: tf.nn.conv2d(x, KERNEL[:, :, :2], 2, "SAME"), IMAGE),
    "conv_transposed": (lambda x: tf.nn.conv2d_transpose(x, KERNEL.swapaxes(2, 3), [2, 14, 11, 6], 2, "SAME"), IMAGE),
    "depthwise": (lambda x: tf.nn.depthwise_conv2d(x, KERNEL, [1, 2, 2, 1], "SAME"), IMAGE),
    "depthwise_transposed": (
        lambda x: tf.nn.depthwise_conv2d_backprop_input([2, 9, 7, 2], KERNEL[:, :, :2, :2], x, [1] * 4, "VALID"),
        IMAGE,
    ),
    **each("MaxPool AvgPool MaxPoolWithArgmax", IMAGE, ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1], padding="SAME"),
    **each("MaxPool3D AvgPool3D", VOLUME, ksize=[1, 2, 3, 2, 1], strides=[1, 1, 2, 2, 1], padding="SAME"),
    "dilation": (lambda x: tf.nn.dilation2d(x, KERNEL[..., 0], [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]), IMAGE),
    "volume_patches": (lambda x: tf.extract_volume_patches(x, [1, 2, 2, 3, 1], [1, 1, 2, 2, 1], "SAME"), VOLUME),
    "batch_statistics": (lambda x, s: v1.nn.fused_batch_norm(x, s, -s, is_training=True), IMAGE, real(4)),
    **each("SparseSoftmaxCrossEntropyWithLogits", real(3, 4), ints(0, 3, 1)),
    **each("LSTMBlockCell", real(2, 3), real(2, 4), real(2, 4), *lstm_weights(3, 4), use_peephole=True),
    **each("BlockLSTMV2", np.int64(5), real(5, 2, 3), real(2, 4), real(2, 4), *lstm_weights(3, 4), cell_clip=0.9),
    **each("GRUBlockCell", real(2, 3), real(2, 4), real(7, 8), real(7, 4), real(8), real(4)),
    # Images
    **each("ResizeNearestNeighbor ResizeBilinear ResizeBicubic ResizeArea", IMAGE, ints(12, 4)),
    **each("ResizeNearestNeighbor ResizeBilinear ResizeBicubic ResizeArea", IMAGE, ints(5, 13), align_corners=True),
    **each(
        "ResizeNearestNeighbor ResizeBilinear ResizeBicubic",
        IMAGE,
        ints(16, 5),
        align_corners=False,
        half_pixel_centers=True,
    ),
    **each("CropAndResize", IMAGE, BOXES, ints(0, 1, 1, 0), ints(3, 1), method="bilinear", extrapolation_value=2.0),
    **each("CropAndResize", IMAGE, BOXES, ints(0, 1, 1, 0), ints(2, 3), method="nearest"),
    **each(
        "NonMaxSuppressionV4", BOXES, unit(4), np.int32(5), np.float32(0.3), np.float32(0), pad_to_max_output_size=True
    ),
    "contrast": (lambda x: tf.image.adjust_contrast(x, 1.7), IMAGE),
    **{
        f"resize-{method}": (lambda x, method=method: tf.image.resize(x, [3, 11], method, antialias=True), IMAGE)
        for method in ("bilinear", "bicubic", "gaussian", "lanczos5", "mitchellcubic")
    },
    "fused_resize": (
        lambda x: in_order(
            raw.FusedResizeAndPadConv2D,
            x,
            [9, 8],
            [[0, 0], [1, 2], [2, 0], [0, 0]],
            KERNEL,
            "REFLECT",
            [1] * 4,
            "VALID",
        ),
        IMAGE[:1],
    ),
    # Quantization
    **{
        f"quantize-{mode}-{dtype.name}": (
            lambda x, mode=mode, dtype=dtype: tf.quantization.dequantize(
                *tf.quantization.quantize(x, *EDGES, dtype, mode), mode
            ),
            MATRICES,
        )
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        for dtype in (tf.qint8, tf.quint8)
    },
    **each("FakeQuantWithMinMaxArgs", MATRICES, min=-0.7, max=1.9, num_bits=4, narrow_range=True),
    **each("FakeQuantWithMinMaxVarsPerChannel", MATRICES, -unit(5), unit(5)),
    **each("QuantizeAndDequantizeV2", MATRICES, *EDGES, range_given=True, num_bits=5),
    **each("QuantizeAndDequantizeV4", MATRICES, real(3), real(3), axis=1),
    "quantized_layers": (quantized_layers, IMAGE),
    # Complex numbers
    **each("Mul RealDiv Pow Sub NotEqual", complexes(2, 3), complexes(3)),
    **each("Exp Log Sqrt Square Reciprocal Neg Conj Angle ComplexAbs OnesLike", complexes(2, 3)),
    **each("BatchMatMulV2", complexes(2, 3), complexes(4, 3), adj_y=True),
    **each("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", complexes(2, 3, 6)),
    **each("RFFT2D", MATRICES, ints(2, 4)),
    **each("IRFFT2D", complexes(2, 3, 3), ints(3, 5)),
    "long_fft": (lambda x: [tf.signal.fft(x), tf.signal.ifft(x[:, :1024])], complexes(2, 1100) / 30),
    "stft": (lambda x: tf.abs(tf.signal.stft(x, 40, 16)), real(2, 100)),
    "complex_slices": (
        lambda x: tf.concat([tf.transpose(x, conjugate=True), tf.reduce_sum(x, 0)[:, None]], 1),
        complexes(2, 3),
    ),
}

CONTROL_FLOW = {
    "case": (
        lambda i: [tf.switch_case(j, [lambda: i + 1, lambda: i * 5, lambda: -i]) for j in (i, i - 1, i - 9, i + 9)],
        np.int32(1),
    ),
    "cond_shapes": (lambda x: tf.cond(x[0] > 0, lambda: x[:2], lambda: x), SIGNED),
    "map": (lambda x: tf.map_fn(lambda row: row[::-1] * 2, x), MATRICES),
    "scan": (lambda x: [tf.scan(tf.add, x), tf.foldr(tf.subtract, x), tf.scan(tf.multiply, x, reverse=True)], MATRICES),
    "growing_loop": (
        lambda x: tf.while_loop(
            lambda y: tf.size(y) < 20, lambda y: [tf.concat([y, y], 0)], [x], [tf.TensorShape([None])]
        ),
        SIGNED,
    ),
    "uneven_list": (filled_list, real(3, 4)),
    "nested": (
        lambda x: tf.map_fn(lambda row: tf.cond(row[0, 0] > 0, lambda: tf.scan(tf.add, row), lambda: -row), x),
        real(4, 3, 2),
    ),
}

CASES |= {
    **CONTROL_FLOW,
    "table": (table_lookups, texts("a", "b", "c", "d")),
    # Strings
    **each("StringLength StringLower StringUpper StringStrip EncodeBase64", WORDS),
    **each("StringLower StringUpper", WORDS, encoding="utf-8"),
    **each("StringToHashBucketFast", texts(*(("camshaft, " * 20)[:n] for n in range(200))), num_buckets=2**62),
    **each(
        "StringToHashBucketStrong", texts(*("abcdefghijklmnopq"[:n] for n in range(18))), num_buckets=2**62, key=[1, 2]
    ),
    **each("UnicodeDecodeWithOffsets", WORDS, input_encoding="UTF-8"),
    "print": (lambda x: [tf.print(x), tf.strings.format("{} and {}", [x, x[0, 0]], summarize=1)][1], MATRICES),
    **each("Substr", WORDS[::3], np.int32(-4), np.int32(2), unit="UTF8_CHAR"),
    **each("AsString", MATRICES, precision=2, width=7, fill="0"),
    **each("AsString", SIGNED, width=4),
    **each("AsString", MATRICES * 1e5, shortest=True),
    **each("StringSplit", WORDS, texts(" ,").reshape(()), skip_empty=False),
    **each("StringSplitV2", WORDS, texts("").reshape(()), maxsplit=1),
    **each("StaticRegexReplace", WORDS, pattern="<.*?>|l|lo|x*", rewrite="[\\0]"),
    **each("StaticRegexFullMatch", WORDS, pattern="|.*d "),
    **each("DecodeRaw", texts("abcd", "efgh"), out_type=tf.int16, little_endian=False),
    "split": (lambda x: [tf.strings.split(x, sep).to_tensor() for sep in (None, " ", "  ")], WORDS),
    "joins": (
        lambda x: [x + "!", tf.strings.join([x, "b"], "-"), tf.strings.reduce_join([x, x], [0, 1], separator=",")],
        WORDS,
    ),
    "ngrams": (
        lambda x: tf.strings.ngrams(tf.strings.split(x), [2, 3], pad_values=("<", ">"), padding_width=1).flat_values,
        WORDS,
    ),
    "examples": (parsed, np.array([example(a=[1.0, 2.0], b=[b"x"]), example(b=[b"y", b"z"], c=[4, 5])], object)),
}


def assert_same(got, expected):
    expected = np.asarray(expected, object if isinstance(expected, bytes) else None)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
    else:
        np.testing.assert_array_equal(got, expected)


def compare(name, knows_sizes, transform=lambda traced: traced):
    formula, *arrays = CASES[name]
    tensors = [tf.constant(array) for array in arrays]
    specs = [tf.TensorSpec(x.shape if knows_sizes else [None] * x.shape.rank, x.dtype) for x in tensors]
    traced = tf.function(formula, autograph=formula is filled_list).get_concrete_function(*specs)
    expected = tf.nest.flatten(traced(*tensors), expand_composites=True)

    traced = transform(traced)
    graph = camshaft.tf.Graph()
    graph.import_graph_def(traced.graph.as_graph_def().SerializeToString())
    feeds = {placeholder.name: array for placeholder, array in zip(traced.inputs, arrays, strict=True)}
    results = camshaft.tf.Session(graph).run([output.name for output in traced.outputs], feeds)
    for got, wanted in zip(results, expected, strict=True):
        assert_same(got, wanted.numpy())


@pytest.mark.parametrize("knows_sizes", [True, False], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow(name, knows_sizes):
    compare(name, knows_sizes)


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_matches_once_freezing_has_lowered_it_to_switches(name):
    compare(name, knows_sizes=False, transform=convert_variables_to_constants_v2)


def test_tensorflow_runs_an_exported_graph():
    graph = camshaft.tf.Graph()
    [last] = graph.while_loop(
        [graph.constant(np.int32(1))],
        lambda inner, state: inner.add("Less", state[0], inner.constant(np.int32(10))),
        lambda inner, state: [inner.add("AddN", [state[0], state[0]])],
    )
    with tf.Graph().as_default(), v1.Session() as session:
        [imported] = tf.import_graph_def(v1.GraphDef.FromString(graph.to_graph_def()), return_elements=[last.name])
        assert session.run(imported) == 16


def test_every_signature_agrees_with_tensorflows():
    graph = camshaft.tf.Graph()
    for names in camshaft.tf.operation_families().values():
        for name in names:
            theirs = op_def_registry.get(name)
            ours = type(theirs).FromString(graph.op_def(name))
            for argument in [*theirs.input_arg, *theirs.output_arg]:
                argument.ClearField("experimental_full_type")
            assert (list(ours.input_arg), list(ours.output_arg)) == (list(theirs.input_arg), list(theirs.output_arg))
            assert {a.name: a.type for a in ours.attr}.items() <= {a.name: a.type for a in theirs.attr}.items()
