"""Keras networks with random weights, each exported as a frozen graph, as a SavedModel and through tf2onnx."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

FROZEN, SAVED, ONNX = "frozen.pb", "saved_model", "model.onnx"
INPUT = "x"


def lstm() -> keras.Model:
    x = keras.Input((100, 128))
    return keras.Model(x, layers.Dense(10)(layers.LSTM(256)(layers.LSTM(256, return_sequences=True)(x))))


def encoder() -> keras.Model:
    y = x = keras.Input((128, 256))
    for _ in range(4):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(num_heads=4, key_dim=64)(y, y))
        y = layers.LayerNormalization()(y + layers.Dense(256)(layers.Dense(1024, activation="gelu")(y)))
    return keras.Model(x, y)


def application(network: Callable[..., keras.Model]) -> Callable[[], keras.Model]:
    return lambda: network(weights=None, classifier_activation=None)


NETWORKS = {
    "resnet50": application(keras.applications.ResNet50),
    "mobilenet_v2": application(keras.applications.MobileNetV2),
    "efficientnet_b0": application(keras.applications.EfficientNetB0),
    "lstm": lstm,
    "encoder": encoder,
}


def make_input(shape: tuple[int | None, ...], batch: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((batch, *shape[1:]), np.float32)


def calibrate(model: keras.Model) -> None:
    """With its initial statistics, a deep network's activations vanish, and any result would pass for right."""
    norms = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    if norms:
        model(make_input(model.input_shape, batch=4, seed=1), training=True)


def spell_out_erfc(context: Any, node: Any, name: str, arguments: object) -> None:
    """tf2onnx has no rule for the Erfc in GELU, and ONNX no such operator."""
    erf = context.make_node("Erf", context.make_node("Neg", node.input).output)
    node.type = "Add"
    context.replace_inputs(node, [context.make_const(f"{name}/one", np.array(1, np.float32)).output[0], *erf.output])


def embed_statistics(model: keras.Model) -> None:
    """Freezing leaves captured tensors as placeholders, but makes constants of arrays."""
    for layer in model.layers:
        if isinstance(layer, layers.Normalization):
            layer.mean, layer.variance = np.asarray(layer.mean), np.asarray(layer.variance)


def export(name: str, root: Path) -> Path:
    """Gives the network's folder, which it fills unless it exists."""
    folder = root / f"keras_{name}"
    if folder.exists():
        return folder
    staging = folder.with_suffix(".partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    keras.utils.set_random_seed(0)
    model = NETWORKS[name]()
    calibrate(model)
    embed_statistics(model)
    signature = [tf.TensorSpec(model.input_shape, name=INPUT)]
    model.export(staging / SAVED, input_signature=signature, verbose=False)
    function = tf.function(lambda x: model(x), input_signature=signature)
    graph = convert_variables_to_constants_v2(function.get_concrete_function()).graph.as_graph_def()
    (staging / FROZEN).write_bytes(graph.SerializeToString())
    handlers = {"Erfc": (spell_out_erfc, [])}
    tf2onnx.convert.from_function(
        function,
        signature,
        opset=17,
        custom_op_handlers=handlers,
        output_path=str(staging / ONNX),
    )
    staging.rename(folder)
    return folder


def open_in_tensorflow(folder: Path) -> Callable[[np.ndarray], np.ndarray]:
    model = tf.saved_model.load(str(folder / SAVED))
    return lambda x: model.serve(x).numpy()
