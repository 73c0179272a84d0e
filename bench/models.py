"""The benchmark models: each one's network, inputs, outputs and default sizes, and the tables they belong to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn

import networks
import transformer_networks
import weights
from accuracy import Arrays
from inputs import BATCH, PAST, SEQUENCE, TOTAL, Sizes, Tensor, padding_mask, positions, tokens
from transformer_networks import Decoder, Encoder

# Unlike any default size, so that checking an export at the defaults also shows that its axes are dynamic.
TRACING_SIZES = {BATCH: 2, SEQUENCE: 9, PAST: 17}


@dataclass(frozen=True)
class Model:
    construct: Callable[[], nn.Module]
    inputs: list[Tensor]
    outputs: list[Tensor]
    defaults: Sizes = field(default_factory=lambda: {BATCH: 1})

    @property
    def is_decoder(self) -> bool:
        return PAST in self.defaults

    def sizes(self, batch: int | None = None, sequence: int | None = None) -> Sizes:
        """The defaults with these changes. For a decoder, `sequence` is the number of past positions."""
        changes = {BATCH: batch, PAST if self.is_decoder else SEQUENCE: sequence}
        return {axis: size if (new := changes.get(axis)) is None else new for axis, size in self.defaults.items()}

    def make_inputs(self, sizes: Sizes, seed: int = 0) -> Arrays:
        random = np.random.default_rng(seed)
        return {tensor.name: tensor.fill(random, tensor.shape(sizes), sizes) for tensor in self.inputs}

    def tracing_inputs(self) -> tuple[torch.Tensor, ...]:
        sizes = {axis: TRACING_SIZES[axis] for axis in self.defaults}
        return to_torch(self.make_inputs(sizes, seed=1))

    def build(self) -> nn.Module:
        """The network in fp32 on the CPU, with the same weights every time."""
        torch.backends.mha.set_fastpath_enabled(False)  # One opaque operator: neither exported nor fused.
        network = self.construct().eval()
        weights.randomize(network)
        weights.calibrate_batch_norms(network, self.tracing_inputs())
        return network

    def name_outputs(self, results: torch.Tensor | tuple[torch.Tensor, ...]) -> Arrays:
        tensors = results if isinstance(results, tuple) else (results,)
        return {output.name: x.float().cpu().numpy() for output, x in zip(self.outputs, tensors, strict=True)}

    @torch.no_grad()
    def evaluate(self, network: nn.Module, inputs: Arrays, device: str) -> Arrays:
        """PyTorch's result in full fp32. Moves `network` to the device."""
        torch.backends.cudnn.allow_tf32 = False
        return self.name_outputs(network.to(device)(*to_torch(inputs, device)))


def to_torch(arrays: Arrays, device: str = "cpu") -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(array).to(device) for array in arrays.values())


def classifier(name: str) -> Model:
    options = {"aux_logits": False, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    side = 299 if name == "inception_v3" else 224
    return Model(
        lambda: torchvision.models.get_model(name, **options),
        [Tensor("image", (BATCH, 3, side, side))],
        [Tensor("logits", (BATCH, 1000))],
    )


def segmenter(name: str) -> Model:
    return Model(
        lambda: networks.Segmenter(torchvision.models.get_model(name, weights_backbone=None)),
        [Tensor("image", (BATCH, 3, 320, 320))],
        [Tensor("logits", (BATCH, 21, 320, 320))],
    )


def recurrent(cell: type[nn.LSTM] | type[nn.GRU], features: int, width: int) -> Model:
    return Model(
        lambda: networks.Recurrent(cell, features, width),
        [Tensor("steps", (BATCH, SEQUENCE, features))],
        [Tensor("states", (BATCH, SEQUENCE, width))],
        {BATCH: 1, SEQUENCE: 100},
    )


def text_encoder(class_name: str, settings: dict[str, Any], masked: bool, **options: Any) -> Model:
    mask = [Tensor("attention_mask", (BATCH, SEQUENCE), padding_mask)] if masked else []
    return Model(
        lambda: Encoder(transformer_networks.build(class_name, settings, masked, **options)),
        [Tensor("input_ids", (BATCH, SEQUENCE), tokens), *mask],
        [Tensor("last_hidden_state", (BATCH, SEQUENCE, settings["hidden_size"]))],
        {BATCH: 1, SEQUENCE: 128},
    )


def bert(settings: dict[str, Any], masked: bool) -> Model:
    return text_encoder("BertModel", settings, masked, add_pooling_layer=False)


def decoder(class_name: str, settings: dict[str, Any], masked: bool) -> Model:
    """Without a mask nothing enforces causality, so that form takes exactly one new token."""
    new, total = (SEQUENCE, TOTAL) if masked else (1, f"{PAST} + 1")
    heads = settings.get("num_key_value_heads", settings["num_attention_heads"])
    head_size = settings["hidden_size"] // settings["num_attention_heads"]

    def cache(prefix: str, length: str) -> list[Tensor]:
        names = (f"{prefix}.{i}.{part}" for i in range(settings["num_hidden_layers"]) for part in ("key", "value"))
        return [Tensor(name, (BATCH, heads, length, head_size)) for name in names]

    mask = [Tensor("attention_mask", (BATCH, TOTAL), padding_mask)] if masked else []
    return Model(
        lambda: Decoder(transformer_networks.build(class_name, settings, masked), masked),
        [
            Tensor("input_ids", (BATCH, new), tokens),
            *mask,
            Tensor("position_ids", (BATCH, new), positions),
            *cache("past_key_values", PAST),
        ],
        [Tensor("logits", (BATCH, new, settings["vocab_size"])), *cache("present", total)],
        {BATCH: 1, PAST: 256} | ({SEQUENCE: 1} if masked else {}),
    )


def transformer(layers: int, width: int, heads: int, **others: Any) -> dict[str, Any]:
    return {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads, **others}


MINILM = transformer(6, 384, 12, intermediate_size=1536)
BERT_BASE = transformer(12, 768, 12, intermediate_size=3072)
DISTILBERT = transformer(6, 768, 12)
GPT2 = transformer(12, 768, 12, vocab_size=50257)
SMOLLM2 = transformer(
    30, 576, 9, num_key_value_heads=3, intermediate_size=1536, vocab_size=49152, tie_word_embeddings=True
)
LLAMA_1B = transformer(
    16, 2048, 32, num_key_value_heads=8, intermediate_size=8192, vocab_size=128256, tie_word_embeddings=True
)
SHORT_PHI = transformer(6, 1024, 16, intermediate_size=4096, vocab_size=51200)
WHISPER_TINY = {"d_model": 384, "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536}

CLASSIFIERS = {name: classifier(name) for name in ("resnet50", "mobilenet_v2", "efficientnet_b0", "vit_b_16")}

TABLES: dict[str, dict[str, Model]] = {
    "cpu": {
        **CLASSIFIERS,
        "minilm": bert(MINILM, masked=True),
        "bert_base": bert(BERT_BASE, masked=True),
        "whisper_tiny_encoder": Model(
            lambda: transformer_networks.whisper_encoder(WHISPER_TINY),
            [Tensor("input_features", (BATCH, 80, 3000))],
            [Tensor("last_hidden_state", (BATCH, 1500, 384))],
        ),
        "smollm2_decode": decoder("LlamaForCausalLM", SMOLLM2, masked=True),
        "lstm": recurrent(nn.LSTM, features=256, width=256),
        "tiny_mlp": Model(networks.tiny_mlp, [Tensor("features", (BATCH, 32))], [Tensor("logits", (BATCH, 8))]),
    },
    "gpu": {
        **CLASSIFIERS,
        "minilm_unmasked": bert(MINILM, masked=False),
        "bert_base_unmasked": bert(BERT_BASE, masked=False),
        "smollm2_decode_unmasked": decoder("LlamaForCausalLM", SMOLLM2, masked=False),
        "llama1b_decode_unmasked": decoder("LlamaForCausalLM", LLAMA_1B, masked=False),
    },
    # Nothing is tuned on these. They show whether the speed carries over to other architectures.
    "held_out": {
        **{
            name: classifier(name)
            for name in (
                "resnext50_32x4d",
                "densenet121",
                "shufflenet_v2_x1_0",
                "convnext_tiny",
                "swin_t",
                "regnet_y_800mf",
                "mobilenet_v3_large",
                "squeezenet1_1",
            )
        },
        "unet": Model(
            networks.UNet, [Tensor("image", (BATCH, 3, 256, 256))], [Tensor("logits", (BATCH, 21, 256, 256))]
        ),
        "distilbert": text_encoder("DistilBertModel", DISTILBERT, masked=True),
        "gpt2_decode": decoder("GPT2LMHeadModel", GPT2, masked=True),
        "gru": recurrent(nn.GRU, features=80, width=384),
    },
    # Picked after the GPU's kernels were last tuned.
    "gpu_unseen": {
        "inception_v3": classifier("inception_v3"),
        "efficientnet_v2_s": classifier("efficientnet_v2_s"),
        "fcn_resnet50": segmenter("fcn_resnet50"),
        "t5_encoder": Model(
            transformer_networks.t5_encoder,
            [Tensor("input_ids", (BATCH, SEQUENCE), tokens)],
            [Tensor("last_hidden_state", (BATCH, SEQUENCE, 512))],
            {BATCH: 1, SEQUENCE: 128},
        ),
        "phi_decode": decoder("PhiForCausalLM", SHORT_PHI, masked=False),
    },
}

TABULATED = {name: model for table in TABLES.values() for name, model in table.items()}
# Any of these can be drawn by name, to see how an architecture fares that nothing was tuned on.
TORCHVISION = {
    name: describe(name)
    for describe, family in ((classifier, torchvision.models), (segmenter, torchvision.models.segmentation))
    for name in torchvision.models.list_models(family)
}
MODELS = TORCHVISION | TABULATED
CHOICES = [*TABLES, *MODELS]
CHOICES_IN_BRIEF = f"{', '.join([*TABLES, *TABULATED])}, or any of torchvision's classifiers and segmenters"


def select(choices: Iterable[str]) -> list[str]:
    """Expands the names of tables into those of their models, without repeats."""
    return list(dict.fromkeys(name for choice in choices for name in TABLES.get(choice, [choice])))
