"""Real pictures and real text that come with packages, so that nothing but models is downloaded."""

from pydoc_data.topics import topics

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

from accuracy import Arrays

IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_DEVIATION = np.float32([0.229, 0.224, 0.225])


def pictures(count: int, size: int = 224) -> Arrays:
    """Crops of every scale from scikit-learn's two photographs (by danielbuechele and vultilion, CC BY 2.0)."""
    random = np.random.default_rng(0)
    photographs = load_sample_images().images
    crops = []
    for _ in range(count):
        photograph = photographs[random.integers(len(photographs))]
        side = random.integers(size // 2, min(photograph.shape[:2]))
        top, left = (random.integers(length - side) for length in photograph.shape[:2])
        crops.append(Image.fromarray(photograph[top : top + side, left : left + side]).resize((size, size)))
    pixels = (np.stack(crops).astype(np.float32) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))}


def passages(count: int, tokenizer: Tokenizer, length: int = 128) -> Arrays:
    """Paragraphs of Python's reference manual, padded or cut to `length` tokens."""
    paragraphs = [text for topic in sorted(topics) for text in topics[topic].split("\n\n") if len(text) > 300]
    chosen = np.random.default_rng(0).choice(sorted(set(paragraphs)), count, replace=False)
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)
    encodings = tokenizer.encode_batch(chosen.tolist())
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
