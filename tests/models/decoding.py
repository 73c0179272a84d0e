"""The steps of greedy decoding that the text and speech tests share."""

import numpy as np

STEPS = 4


def padded_tokens(random, batch, length):
    """Token ids and their mask. Each row is one token shorter than the row before."""
    lengths = np.maximum(length - np.arange(batch), 1)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return random.integers(1000, 20_000, (batch, length)) * mask, mask


def likeliest_tokens(outputs):
    return outputs["logits"][:, -1:].argmax(axis=-1)


def next_cache(outputs):
    return {name.replace("present", "past_key_values"): x for name, x in outputs.items() if name.startswith("present")}


def decode_merged(decoder, tokens, **encoded):
    """Drives a merged decoder through both branches of its If: first without a cache, then with one."""
    cache = decoder.empty_cache(len(tokens))
    for step in range(STEPS):
        outputs = decoder.run(input_ids=tokens, use_cache_branch=np.array([step > 0]), **encoded, **cache)
        tokens = likeliest_tokens(outputs)
        # Only the first branch computes the encoder's keys and values; the other gives placeholders.
        cache |= {name: x for name, x in next_cache(outputs).items() if step == 0 or ".decoder." in name}
