"""Runs the examples of the README and of docs/."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from small_models import parse
from tensorflow_files import node, write_saved_model
from test_generator import decoder

import camshaft
from camshaft import tf

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
IMAGES = np.random.default_rng(0).random((4, 3, 224, 224), np.float32)
CLASSIFIER = parse(
    """g (float[batch, 3, 224, 224] image) => (float[batch, 10] logits) {
        means = GlobalAveragePool(image) flat = Flatten(means) logits = MatMul(flat, w)
    }""",
    w=np.ones((3, 10), np.float32),
)


def examples(page, language):
    return "\n".join(re.findall(rf"^```(?:{language})\n(.*?)^```$", PAGES[page], re.MULTILINE | re.DOTALL))


def shell(script, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.check_output(["bash", "-ec", script], text=True, env=environment)


@pytest.fixture(autouse=True)
def files_that_the_manual_names(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(CLASSIFIER)
    np.savez("samples.npz", image=IMAGES)
    np.save("cat.npy", IMAGES[:1])
    placeholder = node("x", "Placeholder", dtype=tf.DataType.Float, shape=tf.PartialShape([2]))
    Path("frozen.pb").write_bytes(placeholder + node("y", "Neg", "x"))
    graph = tf.Graph()
    graph.add("Neg", graph.placeholder(tf.DataType.Float, tf.PartialShape(IMAGES[:1].shape), "x"), name="y")
    write_saved_model(tmp_path / "saved_model", graph, {"serving_default": ({"image": "x"}, {"scores": "y"})})


def refittable_engine():
    builder, weights = camshaft.Builder(camshaft.Logger()), np.ones(3, np.float32)
    network, config = builder.create_network(0), builder.create_builder_config()
    x, head = network.add_input("x", camshaft.float32, (3,)), network.add_constant((3,), weights).get_output(0)
    network.mark_output(network.add_elementwise(x, head, camshaft.ElementWiseOperation.PROD).get_output(0))
    network.set_weights_name(weights, "head.weight")
    config.set_flag(camshaft.BuilderFlag.REFIT)
    config.set_flag(camshaft.BuilderFlag.WEIGHT_STREAMING)
    return camshaft.Runtime(camshaft.Logger()).deserialize_cuda_engine(
        builder.build_serialized_network(network, config)
    )


@pytest.mark.parametrize(
    ("page", "shown"), [("cli.md", "0 1 2 3 4 5 6 7 8 9"), ("precision.md", "held-out"), ("tensorflow.md", "scores")]
)
def test_the_commands(build_folder, page, shown):
    assert shown in shell(examples(page, "sh"), PATH=f"{build_folder / 'bin'}:{os.environ['PATH']}")


PYTHON_SHOWS = {
    "README.md": "[0 1 2 3 4 5 6 7 8 9]",
    "python.md": "[<image: float32[batch, 1, 8, 8]>]",
    "network-api.md": "[[0. 0. 2.]]\n[[0. 0. 2.]]",
    "tensorflow.md": "[[14.]]",
}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "py|python")])
def test_the_python_examples(capsys, device, page):
    if page == "language-models.md":
        Path("model.onnx").write_bytes(decoder())
    given = {"camshaft": camshaft, "image": IMAGES[:1], "images": IMAGES, "prompt_ids": [1, 3]}
    given |= {"engine": refittable_engine(), "logger": camshaft.Logger(), "new_weights": np.zeros(3, np.float32)}
    exec(examples(page, "py|python").replace('"cuda"', repr(device)), given)
    assert PYTHON_SHOWS.get(page, "") in capsys.readouterr().out


def run_against_an_installed_library(page, build_folder):
    Path("CMakeLists.txt").write_text(examples(page, "cmake"))
    script = """
        cmake --install "$BUILD" --prefix installed
        installed/bin/camshaft --version
        cmake -B build -G Ninja -DCMAKE_PREFIX_PATH="$PWD/installed"
        cmake --build build
        build/example
        """
    return shell(script, BUILD=build_folder)


def test_the_cpp_program(build_folder):
    Path("example.cc").write_text(examples("cpp.md", "cpp"))
    assert run_against_an_installed_library("cpp.md", build_folder).endswith("\n1 1 1 1\n")


def test_the_cpp_fragments(build_folder):
    def body(page):
        return re.sub("#include.*", "", examples(page, "cpp"))

    Path("example.cc").write_text(f"""
        #include <camshaft/graph.h>
        #include <camshaft/runtime.h>
        #include <camshaft/session.h>
        #include <camshaft/tf/session.h>
        #include <cstdio>
        using namespace camshaft;
        const unsigned char kFrozen[] = {{{", ".join(map(str, Path("frozen.pb").read_bytes()))}}};
        const auto bytes = std::as_bytes(std::span(kFrozen));
        const Tensor weights = Tensor::of(std::vector<float>(8 * 3 * 3 * 3, 1));
        alignas(256) float input[3 * 32 * 32] = {{7}}, output[8 * 15 * 15];
        const Stream stream = nullptr;
        int main() {{
          {{ {body("onnx-graphs.md")} std::printf("%g ", y.values<float>()[2]); }}
          {{ {body("tensorflow.md")} std::printf("%g ", results[0].values<float>()[1]); }}
          {{ {body("network-api.md")} std::printf("%g", output[0]); }}
        }}""")
    assert run_against_an_installed_library("cpp.md", build_folder).endswith("\n8 -3 7")


def test_the_c_fragment(build_folder, device):
    fragment = examples("c-api.md", "c").replace('"cuda"', f'"{device}"')
    Path("example.c").write_text(f"""
        #include <camshaft/c_api.h>
        #include <stdio.h>
        static float pixels[3 * 224 * 224];
        int main(void) {{ {fragment} printf("rank %d", output.rank); }}""")
    assert run_against_an_installed_library("c-api.md", build_folder).endswith("\nrank 2")
