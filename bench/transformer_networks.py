"""Models from transformers, wrapped to take and give flat lists of tensors."""

from typing import Any

import torch
import transformers
from torch import nn
from transformers.cache_utils import Cache, DynamicLayer
from transformers.initialization import no_init_weights


def unmasked_attention(
    _layer: nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """While tracing, some versions of transformers build a mask even if given none. They build none for this."""
    batch, heads, _, width = query.shape
    group = int(heads // key.shape[1])
    if group > 1 and torch.jit.is_tracing():  # The TorchScript exporter has no grouped attention.
        key, value = (
            x.unsqueeze(2).expand(-1, -1, group, -1, -1).reshape(batch, heads, -1, width) for x in (key, value)
        )
        group = 1
    result = nn.functional.scaled_dot_product_attention(
        query, key, value, scale=options.get("scaling"), enable_gqa=group > 1
    )
    return result.transpose(1, 2).contiguous(), None


def build(class_name: str, settings: dict[str, Any], masked: bool = True, **options: Any) -> nn.Module:
    """Builds the named class with uninitialised weights."""
    transformers.AttentionInterface.register("unmasked", unmasked_attention)
    network_class = getattr(transformers, class_name)
    config = network_class.config_class(**settings, attn_implementation="sdpa" if masked else "unmasked")
    with no_init_weights():
        network = network_class(config, **options)
    network.tie_weights()
    return network


class Encoder(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.network(*inputs).last_hidden_state


def whisper_encoder(settings: dict[str, Any]) -> nn.Module:
    return Encoder(build("WhisperModel", settings).get_submodule("encoder"))


def t5_encoder() -> nn.Module:
    """The default configuration has the sizes of T5-small."""
    return Encoder(transformers.T5EncoderModel(transformers.T5Config(use_cache=False)))


class AppendingLayer(DynamicLayer):
    """One layer's cache, starting from given tensors without the copy that DynamicCache would trace."""

    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True


class InPlaceLayer(AppendingLayer):
    """A cache whose last position is room for the new token."""

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any) -> Any:
        self.keys[:, :, -1:] = key_states
        self.values[:, :, -1:] = value_states
        return self.keys, self.values


class Decoder(nn.Module):
    """(input_ids, attention_mask if masked, position_ids, *past) -> (logits, *present)"""

    def __init__(self, network: nn.Module, masked: bool) -> None:
        super().__init__()
        self.network = network
        self.names = ["input_ids", "attention_mask", "position_ids"] if masked else ["input_ids", "position_ids"]
        self.cache_layer: type[AppendingLayer] = AppendingLayer

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        past = inputs[len(self.names) :]
        layers: list[Any] = [self.cache_layer(*pair) for pair in zip(past[::2], past[1::2], strict=True)]
        named = dict(zip(self.names, inputs, strict=False))
        logits = self.network(**named, past_key_values=Cache(layers=layers), use_cache=True).logits
        return logits, *(tensor for layer in layers for tensor in (layer.keys, layer.values))

    def use_in_place_cache(self, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        """Switches to writing the cache in place, and returns `inputs` with room for that."""
        self.cache_layer = InPlaceLayer
        count = len(self.names)
        return *inputs[:count], *(nn.functional.pad(past, (0, 0, 0, 1)) for past in inputs[count:])
