"""Small SavedModels of Keras layers and of TensorFlow 1 graphs, against TensorFlow."""

import numpy as np
import pytest

tf = pytest.importorskip("tensorflow")

import keras  # noqa: E402
from keras import layers  # noqa: E402

import camshaft  # noqa: E402

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)
STEPS, IMAGES = (RANDOM.standard_normal(shape).astype(np.float32) for shape in [(3, 7, 5), (2, 10, 12, 4)])
IDS = np.array([[3, 1, 4, 0, 0], [1, 5, 9, 2, 6]], np.int32)
WORDS = np.array([[b"fig"], [b"kiwi"], [b"pear"]], object)
SENTENCES = np.array([[b"The fig, the PEAR!"], [b""], [b"a kiwi"]], object)
VOCABULARY = ["pear", "fig", "the"]


def chain(*stages):
    def apply(x):
        for stage in stages:
            x = stage(x)
        return x

    return apply


def attend(x):
    x = layers.Embedding(10, 8, mask_zero=True)(x)
    return layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True) + layers.GroupQueryAttention(4, 4, 2)(x, x)


# A name, an example whose first two sizes may vary, and a function that makes the layers.
NETWORKS = {
    "lstm": (STEPS, lambda: layers.LSTM(6, return_state=True)),
    "gru": (STEPS, lambda: layers.GRU(6, return_sequences=True, bias_initializer="normal")),
    "gru_reset_before": (STEPS, lambda: layers.GRU(6, reset_after=False)),
    "rnn": (STEPS, lambda: layers.SimpleRNN(6, go_backwards=True, return_sequences=True)),
    "bidirectional": (STEPS, lambda: layers.Bidirectional(layers.LSTM(4, return_sequences=True))),
    "stacked_cells": (STEPS, lambda: layers.RNN([layers.LSTMCell(4), layers.GRUCell(3)])),
    "masked": (IDS, lambda: chain(layers.Embedding(10, 4, mask_zero=True), layers.Bidirectional(layers.GRU(3)))),
    "conv_lstm": (IMAGES, lambda: layers.ConvLSTM1D(3, 3, return_sequences=True)),
    "attention": (IDS, lambda: attend),
    "additive_attention": (STEPS, lambda: lambda x: layers.AdditiveAttention()([x, x])),
    "causal_conv": (STEPS, lambda: layers.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="mish")),
    "separable": (
        IMAGES,
        lambda: chain(layers.SeparableConv2D(6, 3, depth_multiplier=2), layers.PReLU(shared_axes=[1, 2])),
    ),
    "grouped": (
        IMAGES,
        lambda: chain(layers.Conv2D(8, 3, groups=2, activation="hard_silu"), layers.GroupNormalization(2)),
    ),
    "upsampling": (
        IMAGES,
        lambda: chain(layers.UpSampling2D(), layers.UpSampling2D(interpolation="bilinear"), layers.Cropping2D(1)),
    ),
    "transposed": (
        IMAGES,
        lambda: chain(layers.Conv2DTranspose(3, 3, 2, "same"), layers.AveragePooling2D(3, padding="same")),
    ),
    "augmented": (IMAGES, lambda: chain(layers.Resizing(8, 9), layers.CenterCrop(5, 5), layers.Dropout(0.5))),
    "antialiased": (IMAGES, lambda: layers.Resizing(4, 17, "lanczos3", antialias=True)),
    "norms": (
        STEPS,
        lambda: chain(layers.RMSNormalization(), layers.UnitNormalization(), layers.Normalization(mean=1, variance=2)),
    ),
    "spectrogram": (STEPS, lambda: layers.STFTSpectrogram("log", 4, 2)),
    "buckets": (STEPS[:, 0], lambda: chain(layers.Discretization([-1, 0, 1]), layers.CategoryEncoding(4, "count"))),
    "integer_lookup": (
        IDS,
        lambda: layers.IntegerLookup(vocabulary=[9, 1], num_oov_indices=2, output_mode="multi_hot"),
    ),
    "string_lookup": (WORDS, lambda: layers.StringLookup(vocabulary=VOCABULARY, num_oov_indices=3)),
    "hashing": (WORDS, lambda: layers.Hashing(1000)),
    "salted_hashing": (WORDS, lambda: layers.Hashing(1000, salt=[3, 4])),
    "tokens": (SENTENCES, lambda: layers.TextVectorization(vocabulary=VOCABULARY, output_sequence_length=5)),
    "bigrams": (
        SENTENCES,
        lambda: layers.TextVectorization(vocabulary=["the fig", "a"], ngrams=2, output_mode="count"),
    ),
    "characters": (SENTENCES, lambda: layers.TextVectorization(vocabulary=list("aeik"), split="character")),
}


def assert_all_close(results, expected):
    assert results.keys() == expected.keys()
    for name, wanted in expected.items():
        np.testing.assert_allclose(results[name], np.asarray(wanted), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_keras_layers(name, tmp_path):
    example, make_layers = NETWORKS[name]
    keras.utils.set_random_seed(0)
    varies = example.ndim > 2 or example is IDS
    x = keras.Input(
        [None if varies else example.shape[1], *example.shape[2:]], dtype=tf.as_dtype(example.dtype).name, name="x"
    )
    model = keras.Model(x, make_layers()(x))
    model.export(tmp_path, verbose=False)
    oracle = tf.saved_model.load(str(tmp_path))
    session = camshaft.Session(tmp_path)
    for value in example, example[:1, : -1 if varies else None]:
        assert_all_close(session.run({"x": value}), oracle.signatures["serving_default"](x=tf.constant(value)))
    assert session.compilations == 1


def partitioned_embedding(x):
    table = v1.get_variable("table", [300, 3], partitioner=v1.fixed_size_partitioner(3), use_resource=False)
    return tf.nn.embedding_lookup(table, x * 30)


def vocabulary_with_buckets(x):
    words = v1.get_variable("words", initializer=tf.constant(VOCABULARY * 4), use_resource=False)
    entries = tf.lookup.KeyValueTensorInitializer(VOCABULARY[1:], tf.constant([0, 1], tf.int64))
    return tf.lookup.StaticVocabularyTable(entries, 5).lookup(tf.gather(words, x))


def branches_around_a_loop(x):
    scale = v1.get_variable("scale", [], use_resource=False)
    flag = tf.reduce_sum(x) > 0
    y = tf.cond(
        flag, lambda: tf.map_fn(lambda row: tf.cond(row[0, 0] > 0, lambda: row * scale, lambda: -row), x), lambda: x
    )
    return tf.cond(flag, lambda: y + 1, lambda: y * 2)


def detections(x):
    corners = tf.sigmoid(tf.reshape(x, [2, -1, 1, 4]))
    found = tf.image.combined_non_max_suppression(
        corners * 1.2, tf.sigmoid(tf.reshape(x[..., ::-1], [2, -1, 4])), 5, 30, 0.3, 0.8
    )
    counts = tf.cast(found.valid_detections, tf.float32)[:, None, None] + 0 * found.nmsed_scores[..., None]
    return tf.concat([found.nmsed_boxes, found.nmsed_scores[..., None], found.nmsed_classes[..., None], counts], -1)


@pytest.mark.parametrize(
    ("build", "example"),
    [
        (partitioned_embedding, IDS),
        (vocabulary_with_buckets, IDS),
        (branches_around_a_loop, STEPS),
        (branches_around_a_loop, -STEPS),
        (detections, IMAGES),
    ],
)
def test_first_version_graphs(build, example, tmp_path):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as oracle:
            x = v1.placeholder(example.dtype, [None, *example.shape[1:]])
            y = build(x)
            oracle.run([v1.global_variables_initializer(), v1.tables_initializer()])
            v1.saved_model.simple_save(oracle, str(tmp_path), {"x": x}, {"y": y}, v1.tables_initializer())
            expected = oracle.run({"y": y}, {x: example})
    finally:
        v1.enable_control_flow_v2()
    assert_all_close(camshaft.Session(tmp_path).run({"x": example}), expected)
