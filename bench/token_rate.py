"""Times SmolLM2-135M with 4-bit weights, token by token, beside llama.cpp with as many bits to a weight."""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import gguf
import numpy as np
import onnx
from onnx import helper, numpy_helper

import camshaft

sys.path.append(str(Path(__file__).parents[1] / "tests" / "models"))
from model_cache import MODELS

BLOCK = 32
NEW_TOKENS = 64
ROUNDS = 5
# A block takes 20 bytes in the first, as ours does with its float32 scale, and 18 in the second.
GGUF_TYPES = [gguf.GGMLQuantizationType.Q4_1, gguf.GGMLQuantizationType.Q4_0]


def write_onnx(source: Path, target: Path) -> None:
    """Rounds each constant matrix to the nearest of its block's 16 values, as MatMulNBits holds them."""
    model = onnx.load(source)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMul" or node.input[1] not in weights:
            continue
        matrix = numpy_helper.to_array(weights[node.input[1]]).T
        blocks = matrix.reshape(len(matrix), -1, BLOCK)
        scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / -8
        codes = np.clip(np.rint(blocks / scales) + 8, 0, 15).astype(np.uint8)
        weights[node.input[1]].CopyFrom(numpy_helper.from_array(codes[..., ::2] | codes[..., 1::2] << 4, node.input[1]))
        model.graph.initializer.append(numpy_helper.from_array(scales[..., 0], f"{node.input[1]}.scales"))
        inputs = [*node.input, f"{node.input[1]}.scales"]
        sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "block_size": BLOCK}
        node.CopyFrom(helper.make_node("MatMulNBits", inputs, node.output, node.name, domain="com.microsoft", **sizes))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, target)


def write_gguf(config: dict[str, Any], kind: gguf.GGMLQuantizationType, target: Path) -> None:
    """The same architecture with random weights, which take the same time."""
    width, hidden = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    layer = {"attn_norm": [width], "attn_q": [width, width], "attn_k": [keys, width], "attn_v": [keys, width]}
    layer |= {"attn_output": [width, width], "ffn_norm": [width], "ffn_down": [width, hidden]}
    layer |= {"ffn_gate": [hidden, width], "ffn_up": [hidden, width]}
    shapes = {"token_embd": [config["vocab_size"], width], "output_norm": [width]}
    shapes |= {f"blk.{i}.{name}": shape for i in range(config["num_hidden_layers"]) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.random(shape, np.float32) / 10 - 0.05
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", values + 1)
        else:
            writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def bytes_per_token(path: Path, config: dict[str, Any], past: int) -> int:
    """The packed weights and their scales, and the float32 cache halfway through the timed tokens."""
    graph = onnx.load(path).graph
    packed = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input[1:]}
    weights = sum(len(tensor.raw_data) for tensor in graph.initializer if tensor.name in packed)
    keys = config["hidden_size"] // config["num_attention_heads"] * config["num_key_value_heads"]
    return weights + 2 * config["num_hidden_layers"] * keys * (past + NEW_TOKENS // 2) * 4


def read_bandwidth(threads: int) -> float:
    """Bytes a second. Each thread, on a core of its own, scans far more than the caches hold."""
    parts = [np.ones(1 << 26, np.int32) for _ in range(threads)]

    def read(core: int, part: np.ndarray) -> None:
        os.sched_setaffinity(0, {core})
        part.max()

    def one_round() -> float:
        start = time.perf_counter()
        list(pool.map(read, sorted(os.sched_getaffinity(0)), parts))
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:
        return sum(part.nbytes for part in parts) / min(one_round() for _ in range(4 * ROUNDS))


def time_camshaft(session: camshaft.Session, past: int) -> float:
    def one_round() -> float:
        tokens = camshaft.Generator(session, max_new_tokens=NEW_TOKENS + 1).feed(list(range(100, 100 + past)))
        return median(np.diff([time.perf_counter() for _ in tokens]))

    return min(one_round() for _ in range(ROUNDS))


def time_llama(program: Path, path: Path, past: int, threads: int) -> float:
    """The best of its rounds, with and without its fused attention."""
    settings = {"-m": path, "-t": threads, "-p": 0, "-n": NEW_TOKENS, "-d": past, "-r": ROUNDS, "-fa": "0,1"}
    command = [str(part) for pair in settings.items() for part in pair]
    results = json.loads(subprocess.check_output([program, *command, "-o", "json"], stderr=subprocess.DEVNULL))
    return 1 / max(speed for result in results for speed in result["samples_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(__file__).parents[1] / "build" / "models")
    parser.add_argument("--llama-bench", type=Path, metavar="PROGRAM", help="without it only Camshaft is timed")
    parser.add_argument("--past", nargs="+", type=int, default=[8, 256], help="tokens in the prompt")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    source = MODELS["smollm2"].fetch()
    config = json.loads(source.with_name("config.json").read_text())
    arguments.dir.mkdir(parents=True, exist_ok=True)
    path = arguments.dir / "smollm2.q4.onnx"
    if not path.exists():
        write_onnx(source, path)
    peers = {arguments.dir / f"smollm2.{kind.name}.gguf": kind for kind in GGUF_TYPES if arguments.llama_bench}
    for target, kind in peers.items():
        if not target.exists():
            write_gguf(config, kind, target)
    session = camshaft.Session(path, threads=arguments.threads)
    for past in arguments.past:
        seconds, size = time_camshaft(session, past), bytes_per_token(path, config, past)
        print(f"{past} past: {seconds * 1e3:.2f} ms a token, {size / 1e6:.1f} MB, {size / seconds / 1e9:.1f} GB/s")
        print(f"    memory: {read_bandwidth(arguments.threads) / 1e9:.1f} GB/s")
        for target, kind in peers.items():
            theirs = time_llama(arguments.llama_bench, target, past, arguments.threads)
            print(f"    llama.cpp {kind.name}: {theirs * 1e3:.2f} ms, {theirs / seconds:.2f}x", flush=True)


if __name__ == "__main__":
    main()
