"""Splits a transformer block over processes: each has some of the heads and some of the MLP's hidden units.

mpirun -n 4 python examples/tensor_parallel.py [--nccl]
"""

import argparse

import numpy as np

import camshaft as trt

TOKENS, HEADS, HEAD_SIZE, HIDDEN = 96, 8, 32, 1024
WIDTH = HEADS * HEAD_SIZE
PLAIN = trt.MatrixOperation.NONE


def run_block(x, weights, device, communicator=None):
    rank, ranks = (communicator.rank, communicator.size) if communicator else (0, 1)
    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(0), builder.create_builder_config()
    config.device = device

    def project(x, name, axis):
        """By this rank's share of the weights. A share of their rows gives partial sums."""
        share = np.ascontiguousarray(np.split(weights[name], ranks, axis)[rank][None])
        matrix = network.add_constant(share.shape, share).get_output(0)
        return network.add_matrix_multiply(x, PLAIN, matrix, PLAIN).get_output(0)

    def add_partial_sums(x, partial):
        total = network.add_dist_collective(partial, trt.CollectiveOperation.ALL_REDUCE, trt.ReduceOperation.SUM)
        total.num_ranks = ranks
        return network.add_elementwise(x, total.get_output(0), trt.ElementWiseOperation.SUM).get_output(0)

    def heads(x):
        shuffle = network.add_shuffle(x)
        shuffle.reshape_dims, shuffle.second_transpose = (1, TOKENS, -1, HEAD_SIZE), (0, 2, 1, 3)
        return shuffle.get_output(0)

    h = network.add_input("x", trt.float32, x.shape)
    operands = [heads(project(h, name, 1)) for name in ("query", "key", "value")]
    merge = network.add_shuffle(
        network.add_attention(*operands, trt.AttentionNormalizationOp.SOFTMAX, True).get_output(0)
    )
    merge.first_transpose, merge.reshape_dims = (0, 2, 1, 3), (1, TOKENS, -1)
    h = add_partial_sums(h, project(merge.get_output(0), "output", 0))
    hidden = network.add_activation(project(h, "up", 1), trt.ActivationType.RELU).get_output(0)
    h = add_partial_sums(h, project(hidden, "down", 0))
    h.name = "y"
    network.mark_output(h)

    engine = trt.Runtime(trt.Logger(), device).deserialize_cuda_engine(
        builder.build_serialized_network(network, config)
    )
    context = engine.create_execution_context()
    context.set_communicator(communicator)
    buffers = {name: trt.DeviceBuffer(x.nbytes, device) for name in engine}
    for name, buffer in buffers.items():
        context.set_tensor_address(name, buffer)
    buffers["x"].copy_from_host(x)
    context.execute_async_v3(0)
    context.synchronize()
    return buffers["y"].copy_to_host(np.empty_like(x))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nccl", action="store_true", help="run rank r on GPU r")
    uses_gpus = parser.parse_args().nccl
    communicator, device = trt.create_mpi_communicator(), "cpu"
    if uses_gpus:
        device = f"cuda:{communicator.rank}"
        communicator = trt.create_nccl_communicator(communicator, device)

    random = np.random.default_rng(0)
    shapes = dict.fromkeys(["query", "key", "value", "output"], (WIDTH, WIDTH))
    shapes |= {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    weights = {name: random.standard_normal(shape, np.float32) * shape[0] ** -0.5 for name, shape in shapes.items()}
    x = random.standard_normal((1, TOKENS, WIDTH), np.float32)
    together, alone = run_block(x, weights, device, communicator), run_block(x, weights, device)
    error = np.linalg.norm(together - alone) / np.linalg.norm(alone)
    print(f"rank {communicator.rank} of {communicator.size} differs from one process by {error:.1e}")


if __name__ == "__main__":
    main()
