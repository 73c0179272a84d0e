"""PyTorch's tensors as inputs and results. CAMSHAFT_TEST_CUDA=1 adds the GPU."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import camshaft

DEMO = Path(__file__).parents[2] / "examples" / "demo"
DIGITS = list(range(10))


@pytest.fixture(params=["cpu", "cuda"] if os.environ.get("CAMSHAFT_TEST_CUDA") else ["cpu"])
def images(request):
    return torch.from_numpy(np.load(DEMO / "digits.npz")["image"]).to(request.param)


@pytest.fixture
def session(images):
    return camshaft.Session(DEMO / "digits.onnx", str(images.device))


def test_results_lie_where_the_inputs_do(session, images):
    for layout in (images, images.mT.contiguous().mT):
        digits = torch.from_dlpack(session.run(layout)["digit"])
        assert (digits.device, digits.tolist()) == (images.device, DIGITS)


def test_a_bound_tensor_is_filled_in_place(session, images):
    digits = torch.zeros(10, dtype=torch.int64, device=images.device)
    binding = camshaft.IoBinding()
    binding.bind_input("image", images)
    binding.bind_output("digit", digits)
    session.run_with_binding(binding)
    assert digits.tolist() == DIGITS


def test_a_run_waits_for_the_stream_that_makes_its_input(session, images):
    if not images.is_cuda:
        pytest.skip("only a GPU has streams")
    session.run(images)
    late = torch.zeros_like(images)
    torch.cuda.synchronize()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            late.zero_()
            torch.cuda._sleep(100_000_000)
            late.copy_(images)
            assert session.run(late)["digit"].numpy().tolist() == DIGITS


def test_a_tensor_that_needs_gradients_is_refused(session, images):
    with pytest.raises(camshaft.Error, match="input 'image'.*detach"):
        session.run(images.requires_grad_())


def test_a_view_into_a_larger_tensor_is_read(session, images):
    view = torch.cat([images.flip(0), images])[len(images) :]
    assert torch.from_dlpack(session.run(view)["digit"]).tolist() == DIGITS


def test_a_bound_input_outlives_its_name(session, images):
    binding = camshaft.IoBinding()
    binding.bind_input("image", images.clone())
    others = [torch.zeros_like(images) for _ in range(4)]
    session.run_with_binding(binding)
    assert torch.from_dlpack(binding.output("digit")).to(others[0].device).tolist() == DIGITS


def test_tensors_that_dlpack_cannot_describe_are_refused(session, images):
    with pytest.raises(camshaft.Error, match="input 'image'.*conjugate"):
        session.run(images.to(torch.complex64).conj())
    with pytest.raises(camshaft.Error, match="input 'image'.*layout"):
        session.run(images.to_sparse())
