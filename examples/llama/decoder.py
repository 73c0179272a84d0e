"""A Llama-style decoder built layer by layer, with a variant whose MLP is a mixture of experts, as in Mixtral.

Weights are named and laid out as in Hugging Face Transformers. Run alone, it times a small random model:

    python examples/llama/decoder.py --experts 8 --capacity 32768
"""

import argparse
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import camshaft as trt

Weights = dict[str, NDArray[np.float32]]
Op = trt.ElementWiseOperation
LAST_AXIS = 1 << 2


@dataclass
class Config:
    vocabulary: int = 1000
    hidden: int = 256
    inner: int = 512
    layers: int = 2
    heads: int = 8
    kv_heads: int = 2
    # With no experts, the MLP is dense.
    experts: int = 0
    chosen_experts: int = 2
    # Positions that the cache has room for, and tokens that one step may take.
    capacity: int = 512
    longest_step: int = 128
    rope_base: float = 10000
    epsilon: float = 1e-6

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads

    @property
    def cache_shape(self) -> tuple[int, ...]:
        return (1, self.kv_heads, self.capacity, self.head_size)


class DecoderNetwork:
    """Takes `tokens` [1, n], their `start` position [1] and the caches. Gives `logits` [1, n, vocabulary]."""

    def __init__(self, network: trt.INetworkDefinition, config: Config, weights: Weights) -> None:
        self.network, self.config, self.weights = network, config, weights
        tokens = network.add_input("tokens", trt.int32, (1, -1))
        self.start = network.add_input("start", trt.int32, (1,))
        self.positions, self.length = self.locate(tokens)
        frequencies = config.rope_base ** -(np.arange(0, config.head_size, 2) / config.head_size)
        angles = np.outer(np.arange(config.capacity), frequencies)
        self.cos, self.sin = (self.constant(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin))

        x = network.add_gather(self.constant(weights["model.embed_tokens.weight"]), tokens, 0).get_output(0)
        mlp = self.mixture_of_experts if config.experts else self.dense_mlp
        for index in range(config.layers):
            layer = f"model.layers.{index}"
            x = self.apply(Op.SUM, x, self.attention(self.norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn"))
            x = self.apply(Op.SUM, x, mlp(self.norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp"))
        self.output(self.linear(self.norm(x, "model.norm"), "lm_head"), "logits")

    def locate(self, tokens: trt.ITensor) -> tuple[trt.ITensor, trt.ITensor]:
        """Each token's position, and the length of the sequence after this step."""
        shape = self.network.add_shape(tokens).get_output(0)
        positions = self.network.add_fill((), trt.FillOperation.LINSPACE, trt.int32)
        for index, tensor in enumerate(
            [shape, self.reshape(self.start, ()), self.constant(np.array([0, 1], np.int32))]
        ):
            positions.set_input(index, tensor)
        count = self.network.add_cast(self.network.add_slice(shape, [1], [1], [1]).get_output(0), trt.int32)
        return positions.get_output(0), self.apply(Op.SUM, self.start, count.get_output(0))

    def attention(self, x: trt.ITensor, name: str) -> trt.ITensor:
        size = self.config.head_size
        query = self.apply(Op.PROD, self.linear(x, f"{name}.q_proj"), self.scalar(size**-0.5))
        key, value = (self.split_heads(self.linear(x, f"{name}.{part}_proj")) for part in "kv")
        attention = self.network.add_attention_v2(
            self.rotate(self.split_heads(query)),
            self.remember(self.rotate(key), f"{name}.keys"),
            self.remember(value, f"{name}.values"),
            trt.AttentionNormalizationOp.SOFTMAX,
            trt.CausalMaskKind.LOWER_RIGHT,
        )
        attention.key_value_lengths = self.length
        merged = self.network.add_shuffle(attention.get_output(0))
        merged.first_transpose, merged.reshape_dims = (0, 2, 1, 3), (0, 0, self.config.hidden)
        return self.linear(merged.get_output(0), f"{name}.o_proj")

    def split_heads(self, x: trt.ITensor) -> trt.ITensor:
        layer = self.network.add_shuffle(x)
        layer.reshape_dims, layer.second_transpose = (0, 0, -1, self.config.head_size), (0, 2, 1, 3)
        return layer.get_output(0)

    def rotate(self, x: trt.ITensor) -> trt.ITensor:
        layer = self.network.add_rotary_embedding(x, self.cos, self.sin, False, 0)
        layer.set_input(3, self.positions)
        return layer.get_output(0)

    def remember(self, update: trt.ITensor, name: str) -> trt.ITensor:
        cache = self.network.add_input(name, trt.float32, self.config.cache_shape)
        layer = self.network.add_kv_cache_update(cache, update, self.start, trt.KVCacheMode.LINEAR)
        return self.output(layer.get_output(0), f"{name}.updated")

    def dense_mlp(self, x: trt.ITensor, name: str) -> trt.ITensor:
        gate = self.linear(x, f"{name}.gate_proj")
        gate = self.apply(Op.PROD, gate, self.network.add_activation(gate, trt.ActivationType.SIGMOID).get_output(0))
        return self.linear(self.apply(Op.PROD, gate, self.linear(x, f"{name}.up_proj")), f"{name}.down_proj")

    def mixture_of_experts(self, x: trt.ITensor, name: str) -> trt.ITensor:
        best = self.network.add_topk(
            self.linear(x, f"{name}.gate"), trt.TopKOperation.MAX, self.config.chosen_experts, LAST_AXIS
        )
        scores = self.network.add_softmax(best.get_output(0))
        scores.axes = LAST_AXIS
        layer = self.network.add_moe(x, best.get_output(1), scores.get_output(0))
        matrices = [
            *np.split(self.weights[f"{name}.experts.gate_up_proj"], 2, 1),
            self.weights[f"{name}.experts.down_proj"],
        ]
        gate, up, down = (self.constant(matrix.swapaxes(1, 2)) for matrix in matrices)
        layer.set_gated_weights(gate, up, down, trt.MoEActType.SILU)
        return layer.get_output(0)

    def norm(self, x: trt.ITensor, name: str) -> trt.ITensor:
        mean_square = self.network.add_reduce(self.apply(Op.PROD, x, x), trt.ReduceOperation.AVG, LAST_AXIS, True)
        shifted = self.apply(Op.SUM, mean_square.get_output(0), self.scalar(self.config.epsilon))
        normalized = self.apply(Op.DIV, x, self.network.add_unary(shifted, trt.UnaryOperation.SQRT).get_output(0))
        return self.apply(Op.PROD, normalized, self.constant(self.weights[f"{name}.weight"][None, None]))

    def linear(self, x: trt.ITensor, name: str) -> trt.ITensor:
        matrix = self.constant(self.weights[f"{name}.weight"][None])
        layer = self.network.add_matrix_multiply(x, trt.MatrixOperation.NONE, matrix, trt.MatrixOperation.TRANSPOSE)
        layer.name = name
        return layer.get_output(0)

    def apply(self, op: trt.ElementWiseOperation, a: trt.ITensor, b: trt.ITensor) -> trt.ITensor:
        return self.network.add_elementwise(a, b, op).get_output(0)

    def reshape(self, x: trt.ITensor, shape: tuple[int, ...]) -> trt.ITensor:
        layer = self.network.add_shuffle(x)
        layer.reshape_dims = shape
        return layer.get_output(0)

    def constant(self, array: NDArray[Any]) -> trt.ITensor:
        return self.network.add_constant(array.shape, array).get_output(0)

    def scalar(self, value: float) -> trt.ITensor:
        return self.constant(np.full((1, 1, 1), value, np.float32))

    def output(self, tensor: trt.ITensor, name: str) -> trt.ITensor:
        tensor.name = name
        self.network.mark_output(tensor)
        return tensor


def build_engine(config: Config, weights: Weights, device: str) -> trt.ICudaEngine:
    builder = trt.Builder(trt.Logger())
    network, settings = builder.create_network(0), builder.create_builder_config()
    DecoderNetwork(network, config, weights)
    profile = builder.create_optimization_profile()
    profile.set_shape("tokens", (1, 1), (1, 1), (1, config.longest_step))
    settings.add_optimization_profile(profile)
    settings.device = device
    return trt.Runtime(trt.Logger(), device).deserialize_cuda_engine(
        builder.build_serialized_network(network, settings)
    )


class Decoder:
    """Feeds one sequence to the engine, a step at a time."""

    def __init__(self, config: Config, weights: Weights, device: str) -> None:
        self.config, self.position = config, 0
        engine = build_engine(config, weights, device)
        self.context = engine.create_execution_context()
        counts = {"tokens": config.longest_step, "start": 1, "logits": config.longest_step * config.vocabulary}
        self.buffers: dict[str, trt.DeviceBuffer] = {}
        for name in engine:
            # A cache and its updated form are one buffer.
            owner = engine.get_aliased_input_tensor(name) or name
            if owner == name:
                self.buffers[name] = trt.DeviceBuffer(4 * counts.get(name, trt.volume(config.cache_shape)), device)
            self.context.set_tensor_address(name, self.buffers[owner].ptr)

    def step(self, tokens: Any) -> NDArray[np.float32]:
        """The logits after each of the tokens."""
        self.buffers["tokens"].copy_from_host(np.array(tokens, np.int32))
        self.buffers["start"].copy_from_host(np.array([self.position], np.int32))
        self.context.set_input_shape("tokens", (1, len(tokens)))
        self.context.execute_async_v3(0)
        self.position += len(tokens)
        return self.buffers["logits"].copy_to_host(np.empty((len(tokens), self.config.vocabulary), np.float32))


def random_weights(config: Config) -> Weights:
    hidden, inner, keys = config.hidden, config.inner, config.kv_heads * config.head_size
    per_layer: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        **{f"self_attn.{part}_proj.weight": (keys if part in "kv" else hidden, hidden) for part in "qkvo"},
    }
    if config.experts:
        per_layer["mlp.gate.weight"] = (config.experts, hidden)
        per_layer["mlp.experts.gate_up_proj"] = (config.experts, 2 * inner, hidden)
        per_layer["mlp.experts.down_proj"] = (config.experts, hidden, inner)
    else:
        per_layer["mlp.gate_proj.weight"] = per_layer["mlp.up_proj.weight"] = (inner, hidden)
        per_layer["mlp.down_proj.weight"] = (hidden, inner)
    shapes = {
        f"model.layers.{index}.{name}": shape for index in range(config.layers) for name, shape in per_layer.items()
    }
    shapes["model.embed_tokens.weight"] = shapes["lm_head.weight"] = (config.vocabulary, hidden)
    shapes["model.norm.weight"] = (hidden,)
    random = np.random.default_rng(0)
    return {
        name: random.standard_normal(shape, np.float32) * shape[-1] ** -0.5 + (len(shape) == 1)
        for name, shape in shapes.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the steps of a small decoder with random weights.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--experts", type=int, default=0)
    parser.add_argument("--capacity", type=int, default=512)
    arguments = parser.parse_args()
    config = Config(experts=arguments.experts, capacity=arguments.capacity)
    decoder = Decoder(config, random_weights(config), arguments.device)
    logits, seconds = decoder.step(range(16)), []
    for _ in range(min(200, config.capacity - 16)):
        started = time.perf_counter()
        logits = decoder.step([logits[-1].argmax()])
        seconds.append(time.perf_counter() - started)
    print(f"{1e6 * np.median(seconds):.0f} us per token")


if __name__ == "__main__":
    main()
