"""Stored engine files that need the network API to run."""

from pathlib import Path

import numpy as np
import pytest
from network_harness import Log, assert_close, randn, run
from test_collective_layers import run_ranks
from test_engine_execution import Watcher
from test_transformer_layers import attention

import camshaft as trt

FOLDER = Path(__file__).parents[2] / "data" / "engines" / "version_1"


@pytest.fixture
def stored(device):
    return lambda name: trt.Runtime(Log(), device).deserialize_cuda_engine((FOLDER / f"{name}.engine").read_bytes())


def test_all_reduce(stored):
    inputs = [randn(3, seed=rank) for rank in range(2)]
    for result in run_ranks(stored("all_reduce"), {rank: {"x": x} for rank, x in enumerate(inputs)}, 2):
        assert_close(result, sum(inputs))


def test_causal_attention_across_ranks(stored):
    whole = {name: randn(1, 2, 6, 4, seed=seed) for seed, name in enumerate("qkv")}
    pieces = {rank: {name: np.split(x, 2, 2)[rank] for name, x in whole.items()} for rank in range(2)}
    results = run_ranks(stored("causal_attention_across_ranks"), pieces, 2)
    assert_close(np.concatenate(results, 2), attention(*whole.values(), trt.CausalMaskKind.UPPER_LEFT))


def test_debug_tensor(stored):
    context, watcher, x = stored("debug_tensor").create_execution_context(), Watcher(), randn(3)
    context.set_debug_listener(watcher)
    context.set_tensor_debug_state("hidden", True)
    assert_close(run(context, {"x": x})[0], np.exp(-x))
    assert_close(watcher.seen["hidden"], -x)


@pytest.mark.parametrize("name", ["refittable", "stripped"])
def test_refitting(stored, name):
    engine, x, matrix = stored(name), randn(3, 4), randn(4, 4)
    refitter = trt.Refitter(engine, Log())
    refitter.set_named_weights("matrix", matrix)
    refitter.refit_cuda_engine()
    assert_close(run(engine.create_execution_context(), {"x": x})[0], x @ matrix)
