from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from network_harness import assert_close, randn, run
from test_transformer_layers import SOFTMAX, attention, operands

import camshaft as trt

Operation = trt.CollectiveOperation
REDUCING = (Operation.ALL_REDUCE, Operation.REDUCE, Operation.REDUCE_SCATTER)
REDUCTIONS = {"SUM": np.sum, "PROD": np.prod, "MAX": np.max, "MIN": np.min, "AVG": np.mean}


def run_ranks(engine, feeds_by_rank, size):
    communicators = trt.create_thread_communicators(size)

    def run_rank(rank):
        context = engine.create_execution_context()
        context.set_communicator(communicators[rank])
        return run(context, feeds_by_rank[rank])[0]

    with ThreadPoolExecutor(len(feeds_by_rank)) as pool:
        return list(pool.map(run_rank, feeds_by_rank))


def expected(operation, reduction, inputs, root):
    def at_root(value):
        return [value * (position == root) for position in range(len(inputs))]

    count, joined, reduced = len(inputs), np.concatenate(inputs), reduction(inputs, 0)
    return {
        Operation.ALL_REDUCE: [reduced] * count,
        Operation.ALL_GATHER: [joined] * count,
        Operation.BROADCAST: [inputs[root]] * count,
        Operation.REDUCE: at_root(reduced),
        Operation.REDUCE_SCATTER: np.split(reduced, count),
        Operation.ALL_TO_ALL: [np.concatenate([np.split(x, count)[r] for x in inputs]) for r in range(count)],
        Operation.GATHER: at_root(joined),
        Operation.SCATTER: np.split(inputs[root], count),
    }[operation]


@pytest.mark.parametrize(
    ("operation", "reduction"),
    [(op, name) for op in Operation for name in (REDUCTIONS if op in REDUCING else ["NONE"])],
)
@pytest.mark.parametrize(("size", "group"), [(1, []), (3, []), (3, [2, 0])])
def test_collective(net, operation, reduction, size, group):
    ranks = group or list(range(size))
    inputs, root = [randn(6, 2, seed=rank) for rank in ranks], len(ranks) - 1
    layer = net.add_dist_collective(
        net.input(inputs[0], name="x"), operation, trt.ReduceOperation[reduction], root, group
    )
    layer.num_ranks = size
    results = run_ranks(net.engine(layer), {rank: {"x": x} for rank, x in zip(ranks, inputs, strict=True)}, size)
    for got, want in zip(results, expected(operation, REDUCTIONS.get(reduction, np.sum), inputs, root), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("rows", [0, 1, 7])
def test_all_reduce_of_any_size_goes_in_shares(net, reduction, rows):
    inputs = [randn(rows, 5, seed=rank) for rank in range(3)]
    x = net.input(randn(7, 5), dynamic=[0], name="x")
    layer = net.add_dist_collective(x, Operation.ALL_REDUCE, trt.ReduceOperation[reduction])
    layer.num_ranks = 3
    for got in run_ranks(net.engine(layer), {rank: {"x": x} for rank, x in enumerate(inputs)}, 3):
        assert_close(got, REDUCTIONS[reduction](inputs, 0))


@pytest.mark.parametrize("causal", trt.CausalMaskKind)
def test_attention_across_ranks(net, causal):
    whole = operands(4, 6)
    pieces = {rank: {name: np.split(x, 2, 2)[rank] for name, x in zip("qkv", whole, strict=True)} for rank in range(2)}
    layer = net.add_attention_v2(*(net.input(x, name=name) for name, x in pieces[0].items()), SOFTMAX, causal)
    layer.num_ranks = 2
    assert_close(np.concatenate(run_ranks(net.engine(layer), pieces, 2), 2), attention(*whole, causal))


class Echo(trt.ICommunicator):
    """Rank 0 of two, whose peer sends back ten times what it gets."""

    rank, size = 0, 2

    def exchange(self, peers, outgoing, incoming):
        for peer, sent, received in zip(peers, outgoing, incoming, strict=True):
            received[...] = sent * 10**peer


def test_a_communicator_written_in_python(net):
    layer = net.add_dist_collective(net.input(randn(3)), Operation.ALL_REDUCE, trt.ReduceOperation.SUM)
    layer.num_ranks = 2
    context = net.engine(layer).create_execution_context()
    context.set_communicator(Echo())
    assert_close(run(context, net.feeds)[0], 11 * randn(3))


def test_nccl_joins_the_ranks_of_another_communicator(net):
    if net.device == "cpu":
        pytest.skip("needs CAMSHAFT_TEST_CUDA")
    nccl = trt.create_nccl_communicator(trt.create_thread_communicators(1)[0], net.device)
    assert (nccl.rank, nccl.size) == (0, 1)
    layer = net.add_dist_collective(net.input(randn(2)), Operation.ALL_GATHER, trt.ReduceOperation.NONE)
    layer.num_ranks = 2
    context = net.engine(layer).create_execution_context()
    context.set_communicator(nccl)
    with pytest.raises(trt.Error, match="do not fit a communicator of 1"):
        run(context, net.feeds)


def test_nccl_needs_a_gpu_and_a_communicator():
    with pytest.raises(trt.Error, match="expected a GPU"):
        trt.create_nccl_communicator(Echo(), "cpu")
    with pytest.raises(trt.Error, match="expected a Communicator"):
        trt.create_nccl_communicator(4, "cuda")


def test_a_missing_communicator_or_rank_is_reported(net):
    layer = net.add_dist_collective(net.input(randn(2)), Operation.ALL_GATHER, trt.ReduceOperation.NONE)
    layer.num_ranks = 2
    context = net.engine(layer).create_execution_context()
    with pytest.raises(trt.Error, match="no communicator"):
        run(context, net.feeds)
    context.set_communicator(trt.create_thread_communicators(2, timeout_seconds=0.01)[0])
    with pytest.raises(trt.Error, match="rank 1"):
        run(context, net.feeds)
