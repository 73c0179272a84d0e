import json
import os
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from small_models import DEMO, counting_loop, parse, two_layers, two_layers_result, untyped

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)
MARKUP = "</title></table><script>alert(1)</script> \"&amp;' \x1b[2J"


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "model.onnx").write_bytes(two_layers())
    (tmp_path / "markup.onnx").write_bytes(two_layers([MARKUP] * 3))
    np.save(tmp_path / "x.npy", X)


def test_the_demo_reads_its_digits(command, device):
    printed = command("run", DEMO / "digits.onnx", "--inputs", DEMO / "digits.npz", "--device", device)
    assert "0 1 2 3 4 5 6 7 8 9" in printed


def test_an_engine_runs_like_its_model(command, tmp_path, device):
    command("build", "model.onnx", "-o", "model.engine", "--shape", "x=1x8:2x8:4x8", "--device", device)
    for model in ("model.onnx", "model.engine"):
        command("run", "--input", "x=x.npy", model, "--output", "out.npz", "--fetch", "y", "--device", device)
        results = np.load(tmp_path / "out.npz")
        assert list(results) == ["y"]
        np.testing.assert_allclose(results["y"], two_layers_result(X), atol=1e-5)
    assert json.loads(command("bench", "model.engine", "--json", "--runs", 1))["inputs"] == {"x": "float32[2, 8]"}


def test_an_engine_holds_inputs_to_its_shapes(command):
    command("build", "model.onnx", "-o", "model.engine", "--shape", "x=2x8")
    assert "'x'" in command("run", "model.engine", "--input", "x.npy", status=1)


def test_a_model_with_no_declared_shapes_asks_for_them(command, tmp_path):
    (tmp_path / "open.onnx").write_bytes(untyped("Relu"))
    assert "--shape" in command("build", "open.onnx", "-o", "open.engine", status=1)
    assert not (tmp_path / "open.engine").exists()
    assert "Not compiled" in command("inspect", "open.onnx")
    command("build", "open.onnx", "-o", "open.engine", "--shape", "x=3x8")
    assert "float32[3, 8]" in command("run", "open.engine", "--input", "x.npy")


@pytest.fixture
def build_for_gpu(command, build_folder, tmp_path):
    if not list((build_folder / "lib").glob("*cuda*")):
        pytest.skip("built without the CUDA back end")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "CAMSHAFT_CACHE_DIR": str(tmp_path / "cache")}

    def build(name):
        command("build", "model.onnx", "-o", name, "--device", "cuda", "--arch", "sm_90", env=environment)
        return (tmp_path / name).read_bytes()

    return build


def test_processes_share_the_kernel_cache_and_repair_it(build_for_gpu, tmp_path):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(build_for_gpu, ["first.engine", "second.engine"])
    cached = [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    for file in cached:
        file.write_bytes(file.read_bytes()[:-9] + b"scribbled")
    assert cached and first == second == build_for_gpu("third.engine")


def test_a_gpu_engine_builds_without_a_gpu_and_runs_anywhere(command, build_for_gpu, tmp_path, device):
    build_for_gpu("gpu.engine")
    command("run", "gpu.engine", "--input", "x.npy", "--output", "out.npz", "--device", device)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], two_layers_result(X), atol=1e-5)


def test_bench(command, device):
    report = json.loads(command("bench", "model.onnx", "--json", "--runs", 20, "--shape", "x=5x8", "--device", device))
    latency = report["latency_us"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"]
    assert (report["runs"], report["host_steps"], report["inputs"]) == (20, 0, {"x": "float32[5, 8]"})
    assert min(report["kernels"], report["build_seconds"], report["throughput_per_second"]) > 0
    assert report["memory_bytes"]["weights"] >= 8 * 8 * 4
    assert "p99" in command("bench", "model.onnx", "--seconds", 0.01)


def test_made_up_sizes_follow_the_names_of_axes(command, tmp_path):
    model = onnx.load_from_string(
        parse(
            "g (float[n, s] new, float[n, p] past, float[n, t] mask) => (float[n, t] y) { "
            "all = Concat <axis = 1> (past, new) y = Mul(all, mask) }"
        )
    )
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "p + s"
    onnx.save(model, tmp_path / "decoder.onnx")
    report = json.loads(command("bench", "decoder.onnx", "--json", "--runs", 1, "--shape", "new=2x3"))
    assert report["inputs"] == {"new": "float32[2, 3]", "past": "float32[2, 128]", "mask": "float32[2, 131]"}


def test_inspect(command):
    report = json.loads(command("inspect", "markup.onnx", "--json", "--shape", "x=2x8"))
    assert [(x["name"], x["dtype"], x["shape"]) for x in report["inputs"]] == [("x", "float32", ["batch", 8])]
    assert report["operators"] == {"MatMul": 2, "Tanh": 1}
    assert {node["name"] for step in report["steps"] for node in step["nodes"]} == {MARKUP}
    assert report["memory_bytes"]["scratch"] is not None
    printed = command("inspect", "markup.onnx")
    assert "float32[batch, 8]" in printed and "\x1b" not in printed


def test_inspect_lists_every_unsupported_operator(command, tmp_path):
    (tmp_path / "odd.onnx").write_bytes(parse("g (float[1] x) => (float[1] y) { t = Twist(x) y = Twirl(t) }"))
    assert json.loads(command("inspect", "odd.onnx", "--json"))["unsupported_operators"] == ["Twirl", "Twist"]


def test_profile_traces_each_pass_through_a_loop(command, tmp_path, device):
    (tmp_path / "loop.onnx").write_bytes(counting_loop())
    np.savez(tmp_path / "loop.npz", count=7, x=np.zeros(1, np.float32))
    printed = command("profile", "loop.onnx", "--inputs=loop.npz", "--runs=2", "-o", "trace.json", "--device", device)
    assert "Roofline" in printed
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(any(node["op_type"] == "Add" for node in event["args"]["nodes"]) for event in events) == 7
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_names_stay_text_in_the_profile_report(command, tmp_path):
    command("profile", "markup.onnx", "--runs=2", "-o", "report.html")
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert {"svg", "circle", "table"} <= tags and "script" not in tags
    assert MARKUP.split("\x1b")[0] in "".join(texts)


def test_check_passes_a_model_and_its_engine(command, device):
    command("build", "model.onnx", "-o", "model.engine")
    for model in ("model.onnx", "model.engine"):
        assert "matches" in command("check", model, "--input", "x.npy", "--device", device)


def test_check_names_the_first_node_that_departs(command, tmp_path, device):
    # Rounding in the sum is harmless until the subtraction cancels all that it left.
    model = parse(
        """g (float[1, 4096] x) => (float[1, 1] y) {
            a = Abs(x)
            sum = MatMul(a, w)
            rest = Sub(sum, total)
            y = Neg(rest)
        }""",
        names=["harmless", "sum", "cancel", "after"],
        w=np.full((4096, 1), 0.1, np.float32),
        total=np.float32(409.6),
    )
    (tmp_path / "cancel.onnx").write_bytes(model)
    np.save(tmp_path / "ones.npy", np.ones((1, 4096), np.float32))
    words = ("check", "cancel.onnx", "--input", "ones.npy", "--device", device, "--precision", "bf16")
    assert "node 'cancel' (Sub)" in command(*words, "--tolerance", 0.01, status=1)


@pytest.mark.parametrize(
    ("body", "node"),
    [
        ("a = Add(x, large) b = Sub(a, large) y = Neg(b)", "node 'b' (Sub)"),
        (
            """a = Add(x, large)
            b = Loop(two, "", a) <body = step (int64 i, bool go, float[3, 8] s) => (bool again, float[3, 8] next) {
                again = Identity(go)
                next = Neg(s)
            }>
            y = Sub(b, large)""",
            "node 'c' (Sub)",
        ),
    ],
    ids=["straight", "loop"],
)
def test_check_sees_what_float32_loses_between_nodes(command, tmp_path, device, body, node):
    text = f"g (float[3, 8] x) => (float[3, 8] y) {{ {body} }}"
    (tmp_path / "lossy.onnx").write_bytes(parse(text, names="abc", large=np.float32(1e6), two=np.int64(2)))
    assert node in command("check", "lossy.onnx", "--input", "x.npy", "--device", device, status=1)


def test_check_rounds_arithmetic_on_sizes_as_the_model_does(command, tmp_path, device):
    # 10 times 0.7 is 7 in float32, and just under it in float64.
    text = """g (float[n] x) => (float[?] y) {
        n = Shape(x) real = Cast<to = 1>(n) part = Mul(real, share) end = Cast<to = 7>(part) y = Slice(x, start, end)
    }"""
    (tmp_path / "part.onnx").write_bytes(parse(text, share=np.float32(0.7), start=np.zeros(1, np.int64)))
    np.save(tmp_path / "ten.npy", np.ones(10, np.float32))
    assert "matches" in command("check", "part.onnx", "--input", "ten.npy", "--device", device)


def test_check_names_the_node_where_nan_appears(command, tmp_path, device):
    model = parse("g (float[3, 8] x) => (float[3, 8] y) { a = Neg(x) b = Log(a) y = Exp(b) }", names="abc")
    (tmp_path / "nan.onnx").write_bytes(model)
    printed = command("check", "nan.onnx", "--input", "x.npy", "--device", device, status=1)
    assert "NaN" in printed and "node 'b' (Log)" in printed


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "subcommand"),
        ("run", 2, "MODEL"),
        ("build model.onnx", 2, "--output"),
        ("run model.onnx --fast", 2, "--fast"),
        ("run model.onnx --device tpu", 2, "tpu"),
        ("run model.onnx --threads 0", 2, "--threads"),
        ("run model.onnx --precision fp7", 2, "fp7"),
        ("bench model.onnx --shape x=1,8", 2, "1x3x224x224"),
        ("bench model.onnx --shape x=1x8:2x8", 2, "MIN:OPT:MAX"),
        ("profile model.onnx -o report.pdf", 2, ".html"),
        ("run absent.onnx", 1, "absent.onnx"),
        ("run model.onnx", 1, "'x'"),
        ("run model.onnx --input x=absent.npy", 1, "absent.npy"),
        ("run model.onnx --input z=x.npy", 1, "'z'"),
        ("run model.onnx --input x.npy --output absent/out.npz", 1, "absent/out.npz"),
        ("run model.onnx --input x.npy --device cuda:99", 1, "cuda"),
        ("bench model.onnx --shape z=1x8", 1, "'z'"),
        ("bench model.onnx --shape x=1x9", 1, "9"),
    ],
)
def test_mistakes_have_an_exit_status_and_a_cause(command, words, status, message):
    assert message.lower() in command(*words.split(), status=status).lower()
