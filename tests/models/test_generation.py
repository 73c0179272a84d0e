import subprocess
import sys
from pathlib import Path

import pytest
import torch
from model_cache import HUB_CACHE, MODELS
from transformers import AutoModelForCausalLM, AutoTokenizer

import camshaft

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["distilgpt2", "smollm2"])
def test_greedy_tokens_are_those_of_transformers(name):
    path = MODELS[name].fetch()
    prompt = AutoTokenizer.from_pretrained(path.parent)("The three laws of motion are", return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(MODELS[name].repository, cache_dir=HUB_CACHE, dtype=torch.float32)
    ids = prompt.input_ids[0].tolist()
    expected = model.generate(**prompt, do_sample=False, max_new_tokens=40)[0, len(ids) :].tolist()
    generator = camshaft.Generator(camshaft.Session(path), max_new_tokens=len(expected))
    assert list(generator.feed(ids)) == expected


def test_the_chat_example_answers():
    command = [sys.executable, EXAMPLES / "chat.py", MODELS["smollm2"].fetch().parent]
    assert "Paris" in subprocess.check_output(command, input="What is the capital of France?\n", text=True)


def test_the_ray_example_reads_the_digits():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "ray_batches.py"], text=True)
    assert "[0 1 2 3 4 5 6 7 8 9]" in printed
