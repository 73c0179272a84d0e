"""Real models from Hugging Face, downloaded or exported once. Run this file to fill the cache ahead of the tests."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download, try_to_load_from_cache

CACHE = Path(os.environ.get("CAMSHAFT_MODEL_CACHE", "~/.cache/camshaft-models")).expanduser()
HUB_CACHE = CACHE / "hub"


@dataclass(frozen=True)
class Published:
    """An ONNX file exactly as its authors published it, reached through the hub cache's symbolic link."""

    repository: str
    file: str

    def fetch(self) -> Path:
        cached = try_to_load_from_cache(self.repository, self.file, cache_dir=HUB_CACHE)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(self.repository, self.file, cache_dir=HUB_CACHE))


@dataclass(frozen=True)
class Exported:
    """One file of Optimum's export of a checkpoint."""

    repository: str
    task: str
    file: str = "model.onnx"

    def fetch(self) -> Path:
        folder = CACHE / "exported" / self.repository.replace("/", "--")
        if not folder.exists():
            environment = os.environ | {"PYTHONPATH": str(install_exporter()), "HF_HUB_CACHE": str(HUB_CACHE)}
            with staged(folder) as staging:
                command = ["optimum.exporters.onnx", "--model", self.repository, "--task", self.task, str(staging)]
                subprocess.run([sys.executable, "-m", *command], env=environment, check=True)
        return folder / self.file


MODELS: dict[str, Published | Exported] = {
    "resnet50": Exported("microsoft/resnet-50", "image-classification"),
    "minilm": Published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "distilgpt2": Exported("distilbert/distilgpt2", "text-generation-with-past"),
    "distilbert": Exported("distilbert/distilbert-base-uncased", "feature-extraction"),
    "smollm2": Exported("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "whisper_encoder": Published("Xenova/whisper-tiny", "onnx/encoder_model.onnx"),
    "whisper_decoder": Published("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"),
    "t5_encoder": Exported("google-t5/t5-small", "text2text-generation-with-past", "encoder_model.onnx"),
    "t5_decoder": Exported("google-t5/t5-small", "text2text-generation-with-past", "decoder_model_merged.onnx"),
    "detr": Exported("facebook/detr-resnet-50", "object-detection"),
    "piper": Published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields a folder that becomes `folder` on success, so interrupted work is never mistaken for a cached result."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        staging = Path(scratch) / folder.name
        yield staging
        staging.rename(folder)


def install_exporter() -> Path:
    folder = CACHE / "exporter"
    if not folder.exists():
        requirements = Path(__file__).with_name("exporter-requirements.txt")
        with staged(folder) as staging:
            command = ["pip", "install", "--quiet", "--no-deps", "--target", str(staging), "-r", str(requirements)]
            subprocess.run([sys.executable, "-m", *command], check=True)
    return folder


if __name__ == "__main__":
    for name, model in MODELS.items():
        print(name, model.fetch(), flush=True)
