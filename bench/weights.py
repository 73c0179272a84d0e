"""Seeded random weights that behave like trained ones, so that nothing is downloaded and a wrong result shows."""

import torch
from torch import nn

# Drawing a billion numbers takes many seconds, so large tensors repeat a block. Its length is prime: no two rows match.
BLOCK_LENGTH = 1_048_573


def fill_normal(tensor: torch.Tensor, generator: torch.Generator, mean: float, deviation: float) -> None:
    block = torch.empty(min(tensor.numel(), BLOCK_LENGTH)).normal_(mean, deviation, generator=generator)
    for chunk in tensor.view(-1).split(BLOCK_LENGTH):
        chunk.copy_(block[: len(chunk)])


@torch.no_grad()
def randomize(network: nn.Module) -> None:
    """Replaces every parameter: the libraries' own zero biases, unit scales and zero heads would hide mistakes."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in network.named_parameters():
        layer = network.get_submodule(name.rpartition(".")[0])
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            # Centred on the activation's kink, a deep random network is chaotic and magnifies rounding errors far
            # beyond a trained one's. A positive shift keeps it stable enough to be checked in 16 bits.
            mean, deviation = (0.5, 0.05) if name.endswith("weight") else (0.6, 0.1)
        elif isinstance(layer, nn.Embedding):
            mean, deviation = 0.0, 1.0
        elif parameter.ndim > 1:
            # transformers' Conv1D is a linear layer stored as inputs by outputs.
            fan_in = len(parameter) if type(layer).__name__ == "Conv1D" else parameter[0].numel()
            # He's gain carries the signal through a stack of ReLUs; a smaller one keeps residual streams stable.
            gain = 2.0 if isinstance(layer, nn.Conv2d) else 0.5
            mean, deviation = 0.0, (gain / fan_in) ** 0.5
        elif name.endswith("weight"):
            mean, deviation = 1.0, 0.1
        else:
            mean, deviation = 0.0, 0.02
        fill_normal(parameter, generator, mean, deviation)


@torch.no_grad()
def calibrate_batch_norms(network: nn.Module, batch: tuple[torch.Tensor, ...]) -> None:
    """Gives each BatchNorm the statistics of its input on `batch`."""
    norms = [layer for layer in network.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    if not norms:
        return
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    network(*batch)
    network.eval()
