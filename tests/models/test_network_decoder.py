"""The decoder that examples/llama builds layer by layer, against the models of Transformers."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/llama/decoder.py"))


@pytest.mark.parametrize("device", ["cpu", "cuda"] if os.environ.get("CAMSHAFT_TEST_CUDA") else ["cpu"])
@pytest.mark.parametrize("experts", [0, 8])
def test_decoder_matches_pytorch(device, experts, random):
    config = EXAMPLE["Config"](experts=experts)
    weights = EXAMPLE["random_weights"](config)
    settings = (transformers.MixtralConfig if experts else transformers.LlamaConfig)(
        vocab_size=config.vocabulary,
        hidden_size=config.hidden,
        intermediate_size=config.inner,
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads,
        num_key_value_heads=config.kv_heads,
        rms_norm_eps=config.epsilon,
        rope_theta=config.rope_base,
    )
    model = transformers.AutoModelForCausalLM.from_config(settings).eval()
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    tokens = random.integers(0, config.vocabulary, 40)
    with torch.no_grad():
        expected = model(torch.from_numpy(tokens)[None]).logits[0].numpy()

    decoder = EXAMPLE["Decoder"](config, weights, device)
    logits = np.concatenate([decoder.step(part) for part in np.split(tokens, [33, 34, 35, 36])])
    np.testing.assert_allclose(logits, expected, atol=1e-4)
