"""One plugin library, built against the public headers alone, in each front end."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import camshaft
from camshaft import tf
from camshaft.graph import Graph, Node

ROOT = Path(__file__).parents[3]
X = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture(scope="module")
def library(tmp_path_factory, build_folder):
    path = tmp_path_factory.mktemp("plugin") / "libscale_rows.so"
    compiler = ["g++", "-std=c++20", "-shared", "-fPIC", "-I", ROOT / "include", "-L", build_folder / "lib"]
    subprocess.run([*compiler, ROOT / "examples/plugin/scale_rows.cc", "-o", path, "-lcamshaft"], check=True)
    assert camshaft.load_plugin(path) == ["ScaleRows"]
    return path


def test_loading_again_lists_the_same_operators(library):
    assert camshaft.load_plugin(library) == ["ScaleRows"]
    assert b"ScaleRows" in tf.list_kernels("ScaleRows")


def test_tensorflow_graph(library, device):
    graph = tf.Graph()
    x = graph.placeholder(tf.DataType.Float, tf.PartialShape([None, 2]))
    y = graph.add("Neg", graph.add("ScaleRows", x, start=3))
    assert y.output().shape == tf.PartialShape([None, 2])
    np.testing.assert_array_equal(tf.Session(graph, tf.SessionOptions(device=device)).run(y, {x: X}), X * [[-3], [-4]])


def test_onnx_graph(library, device):
    graph = Graph([Node("ScaleRows", ["x"], ["y"])], ["x"], ["y"])
    np.testing.assert_array_equal(camshaft.Session(graph, device).run({"x": X})["y"], X * [[1], [2]])


def test_network(library, net):
    x = net.input(X, dynamic=[0])
    np.testing.assert_array_equal(net.run(net.add_plugin([x], "ScaleRows", start=5)), X * [[5], [6]])
    with pytest.raises(camshaft.Error, match="no operator 'Frob' is registered"):
        net.add_plugin([x], "Frob")


def test_library_that_is_no_plugin_is_refused(tmp_path, build_folder):
    with pytest.raises(camshaft.Error, match="cannot load the plugin library"):
        camshaft.load_plugin(tmp_path / "missing.so")
    with pytest.raises(camshaft.Error, match="does not define camshaft_register_operators"):
        camshaft.load_plugin(build_folder / "lib" / "libcamshaft.so")
