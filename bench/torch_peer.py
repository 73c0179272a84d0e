"""PyTorch at its best on a GPU: channels-last, frozen weights and torch.compile, replayed as a CUDA graph."""

from itertools import pairwise
from statistics import median

import torch
import torch._inductor.config
from torch import nn

from accuracy import Arrays
from models import to_torch
from transformer_networks import Decoder

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "fp32": torch.float32}
WARM_UP_RUNS = 3
TIMED_RUNS = 200


def prepare(network: nn.Module, arrays: Arrays, precision: str, device: str) -> tuple[torch.Tensor, ...]:
    """Converts `network` in place and returns the inputs to call it with."""
    dtype = DTYPES[precision]
    network.to(device)
    for parameter in network.parameters():
        parameter.data = parameter.data.to(dtype)
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in to_torch(arrays, device))
    if isinstance(network, Decoder):  # Its buffers are rotary frequencies, which need fp32.
        return network.use_in_place_cache(inputs)
    network.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return tuple(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs)


class CapturedNetwork:
    @torch.no_grad()
    def __init__(self, network: nn.Module, arrays: Arrays, precision: str, mode: str) -> None:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.benchmark = True
        torch._inductor.config.freezing = True
        self.inputs = prepare(network, arrays, precision, "cuda")
        # The graph refers to this one's weights, so it has to stay alive.
        self.forward = network if mode == "eager" else torch.compile(network, mode=mode, dynamic=False)
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                self.forward(*self.inputs)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.outputs = self.forward(*self.inputs)
        self.graph.replay()

    def median_seconds(self) -> float:
        # Replays are queued back to back, so the host's launch cost stays out of the intervals.
        events = [torch.cuda.Event(enable_timing=True) for _ in range(TIMED_RUNS + 1)]
        for event in events:
            self.graph.replay()
            event.record()
        torch.cuda.synchronize()
        return median(start.elapsed_time(end) for start, end in pairwise(events)) / 1e3
