"""Starts ranks on this machine, which talk through shared memory. Each runs a function of this file, or the example."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from network_harness import Net, assert_close, randn, run
from test_collective_layers import REDUCING, Operation, expected
from test_transformer_layers import SOFTMAX, attention, operands

import camshaft as trt

EXAMPLE = Path(__file__).parents[3] / "examples/tensor_parallel.py"
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_pml": "ob1",
}


@pytest.fixture
def mpirun(build_folder):
    if not (build_folder / "lib/libcamshaft_mpi.so").exists() or not shutil.which("mpirun"):
        pytest.skip("built without MPI")

    def start(ranks, *words):
        command = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks), sys.executable, *words]
        return subprocess.run(command, env=os.environ | SETTINGS, capture_output=True, text=True, timeout=300)

    return start


def run_with(communicator, net, *results):
    context = net.engine(*results).create_execution_context()
    context.set_communicator(communicator)
    return run(context, net.feeds)


def collective(net, x, operation, ranks, root=-1):
    reduction = trt.ReduceOperation.SUM if operation in REDUCING else trt.ReduceOperation.NONE
    layer = net.add_dist_collective(x, operation, reduction, root)
    layer.num_ranks = ranks
    return layer


def every_collective():
    communicator, net = trt.create_mpi_communicator(), Net("cpu")
    rank, ranks = communicator.rank, communicator.size
    inputs, whole = [randn(600, 70, seed=rank) for rank in range(ranks)], operands(8, 12)
    x = net.input(inputs[rank])
    pieces = [net.input(np.split(operand, ranks, 2)[rank]) for operand in whole]
    attended = net.add_attention_v2(*pieces, SOFTMAX, trt.CausalMaskKind.LOWER_RIGHT)
    attended.num_ranks = ranks
    *results, context = run_with(communicator, net, *(collective(net, x, op, ranks, 1) for op in Operation), attended)
    for got, operation in zip(results, Operation, strict=True):
        assert_close(got, expected(operation, np.sum, inputs, 1)[rank])
    assert_close(context, np.split(attention(*whole, trt.CausalMaskKind.LOWER_RIGHT), ranks, 2)[rank])


def ranks_out_of_step():
    communicator, impatient = trt.create_mpi_communicator(), trt.create_mpi_communicator(timeout_seconds=0.05)

    def gather(communicator, shape):
        net = Net("cpu")
        run_with(communicator, net, collective(net, net.input(randn(*shape)), Operation.ALL_GATHER, 2))

    if communicator.rank == 0:
        with pytest.raises(trt.Error, match="heard nothing from rank 1"):
            gather(impatient, (2,))
        with pytest.raises(trt.Error, match="out of step"):
            gather(impatient, (2,))
    gather(communicator, (2, 3) if communicator.rank == 0 else (3, 2))


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_tensor_parallel_block_equals_one_rank(mpirun, ranks):
    finished = mpirun(ranks, EXAMPLE)
    assert finished.returncode == 0, finished.stderr
    errors = re.findall(rf"of {ranks} differs from one process by (\d\.\de[-+]\d\d)", finished.stdout)
    assert len(errors) == ranks
    assert max(map(float, errors)) < 1e-5


def test_every_collective_and_attention_across_ranks(mpirun):
    finished = mpirun(4, __file__, every_collective.__name__)
    assert finished.returncode == 0, finished.stderr


def test_ranks_that_disagree_fail_and_do_not_hang(mpirun):
    finished = mpirun(2, __file__, ranks_out_of_step.__name__)
    assert finished.returncode != 0
    assert "got 24 bytes of another type or shape" in finished.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]]()
