import runpy
from pathlib import Path

import numpy as np
import pytest
from network_harness import assert_close, softmax
from test_transformer_layers import attention, swiglu

import camshaft as trt

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples/llama/decoder.py"))


def expected_logits(config, weights, tokens):
    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config.epsilon) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def rotate(x):
        half = config.head_size // 2
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(
            1j * np.outer(range(len(tokens)), config.rope_base ** -(np.arange(half) / half))
        )
        return np.concatenate([turned.real, turned.imag], -1)

    def mlp(x, name):
        if not config.experts:
            return linear(swiglu(linear(x, f"{name}.gate_proj"), linear(x, f"{name}.up_proj")), f"{name}.down_proj")
        votes = linear(x, f"{name}.gate")
        shares = softmax(np.where(votes >= np.sort(votes)[:, -config.chosen_experts, None], votes, -np.inf))
        inner = swiglu(*np.split(x @ weights[f"{name}.experts.gate_up_proj"].swapaxes(1, 2), 2, -1))
        return np.einsum("te,eti,ehi->th", shares, inner, weights[f"{name}.experts.down_proj"])

    x = weights["model.embed_tokens.weight"][tokens].astype(float)
    for layer in (f"model.layers.{index}" for index in range(config.layers)):
        normal = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            linear(normal, f"{layer}.self_attn.{part}_proj").reshape(len(x), -1, config.head_size).swapaxes(0, 1)
            for part in "qkv"
        )
        heads = attention(rotate(q) / np.sqrt(config.head_size), rotate(k), v, trt.CausalMaskKind.UPPER_LEFT)
        x = x + linear(heads.swapaxes(0, 1).reshape(x.shape), f"{layer}.self_attn.o_proj")
        x = x + mlp(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
    return linear(norm(x, "model.norm"), "lm_head")


@pytest.mark.parametrize("experts", [0, 4])
def test_steps_through_the_cache_match_one_pass(device, experts):
    config = EXAMPLE["Config"](vocabulary=50, hidden=64, inner=48, heads=4, experts=experts, capacity=32)
    weights, tokens = EXAMPLE["random_weights"](config), np.arange(12) * 7 % 50
    decoder = EXAMPLE["Decoder"](config, weights, device)
    logits = np.concatenate([decoder.step(part) for part in np.split(tokens, [7, 8, 9])])
    assert_close(logits, expected_logits(config, weights, tokens), 1e-4)
