import numpy as np
from checked_session import CheckedSession
from decoding import STEPS, decode_merged, likeliest_tokens, next_cache, padded_tokens


def test_minilm_serves_every_batch_size_and_length(random):
    model = CheckedSession.of("minilm")
    for batch, length in [(1, 128), (1, 1), (4, 37), (2, 512), (9, 5)]:
        tokens, mask = padded_tokens(random, batch, length)
        model.run(input_ids=tokens, attention_mask=mask, token_type_ids=random.integers(2, size=tokens.shape))
    assert model.recompilations == 0


def test_distilgpt2_decodes_with_past_and_present(random):
    model = CheckedSession.of("distilgpt2")
    for batch, length in [(1, 12), (3, 7), (1, 1), (2, 65)]:
        tokens, mask = padded_tokens(random, batch, length)
        cache = model.empty_cache(batch)
        for _ in range(STEPS):
            positions = (mask.cumsum(axis=1) - 1)[:, -tokens.shape[1] :]
            outputs = model.run(input_ids=tokens, attention_mask=mask, position_ids=positions, **cache)
            tokens, cache = likeliest_tokens(outputs), next_cache(outputs)
            mask = np.concatenate([mask, np.ones_like(tokens)], axis=1)
    assert model.recompilations == 0


def test_t5_decodes_with_a_merged_decoder(random):
    encoder, decoder = CheckedSession.of("t5_encoder"), CheckedSession.of("t5_decoder")
    for batch, length in [(1, 11), (3, 40)]:
        tokens, mask = padded_tokens(random, batch, length)
        states = encoder.run(input_ids=tokens, attention_mask=mask)["last_hidden_state"]
        start = np.zeros((batch, 1), np.int64)
        decode_merged(decoder, start, encoder_hidden_states=states, encoder_attention_mask=mask)
    assert encoder.recompilations == decoder.recompilations == 0
