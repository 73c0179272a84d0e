import numpy as np
import pytest
from small_models import parse

import camshaft

VOCABULARY = 50
RANDOM = np.random.default_rng(0)
EMBEDDINGS = RANDOM.standard_normal((VOCABULARY, 16), np.float32)
POSITIONS = RANDOM.standard_normal((700, 16), np.float32)
HEAD = RANDOM.standard_normal((16, VOCABULARY), np.float32)


def decoder(cache="Identity"):
    """Two heads attend to every position so far. Any other `cache` operator keeps the cache from growing in place."""
    return parse(
        f"""g (int64[batch, new] input_ids, int64[batch, new] position_ids,
                float[batch, 2, past, 8] "past_key_values.0.key")
            => (float[batch, new, {VOCABULARY}] logits, float[batch, 2, total, 8] "present.0.key") {{
            words = Gather(embeddings, input_ids)
            places = Gather(positions, position_ids)
            sum = Add(words, places)
            split = Reshape(sum, heads)
            x = Transpose <perm = [0, 2, 1, 3]> (split)
            negated = {cache}("past_key_values.0.key")
            old = {cache}(negated)
            "present.0.key" = Concat <axis = 2> (old, x)
            keys = Transpose <perm = [0, 1, 3, 2]> ("present.0.key")
            scores = MatMul(x, keys)
            shares = Softmax(scores)
            mixed = MatMul(shares, "present.0.key")
            moved = Transpose <perm = [0, 2, 1, 3]> (mixed)
            joined = Reshape(moved, width)
            logits = MatMul(joined, head)
        }}""",
        embeddings=EMBEDDINGS,
        positions=POSITIONS,
        head=HEAD,
        heads=np.array([0, 0, 2, 8]),
        width=np.array([0, 0, 16]),
    )


def logits_after(tokens):
    x = (EMBEDDINGS[tokens] + POSITIONS[: len(tokens)]).astype(np.float64).reshape(-1, 2, 8)
    shares = np.exp(np.einsum("hd,shd->hs", x[-1], x))
    return np.einsum("hs,shd->hd", shares / shares.sum(1, keepdims=True), x).reshape(-1) @ HEAD


@pytest.mark.parametrize("cache", ["Identity", "Neg"])
def test_greedy_tokens_follow_from_all_before_them(device, cache):
    generator = camshaft.Generator(camshaft.Session(decoder(cache), device), max_new_tokens=20)
    tokens = []
    # The cache outgrows its first buffer within the first turn, and the second prompt takes several passes.
    for length in [250, 300]:
        prompt = RANDOM.integers(VOCABULARY, size=length).tolist()
        tokens += prompt
        for token in generator.feed(prompt):
            np.testing.assert_allclose(generator.logits, logits_after(tokens), atol=1e-3)
            assert token == generator.logits.argmax()
            tokens.append(token)
        assert generator.stop_reason == "length"
    assert len(tokens) == 590


def test_it_stops_at_an_end_token_or_when_cancelled():
    session = camshaft.Session(decoder())
    tokens = list(camshaft.Generator(session, max_new_tokens=9).feed([1, 2]))
    generator = camshaft.Generator(session, end_tokens=[tokens[5]])
    assert list(generator.feed([1, 2])) == tokens[: tokens.index(tokens[5]) + 1]
    assert generator.stop_reason == "end_token"

    token = camshaft.CancellationToken()
    generator = camshaft.Generator(session, cancellation=token).feed([1, 2])
    assert next(generator) == tokens[0]
    token.cancel()
    assert list(generator) == []
    assert generator.stop_reason == "cancelled"


@pytest.mark.parametrize("limit", [{}, {"top_k": 3}, {"top_p": 0.6}])
def test_draws_follow_the_probabilities_and_the_seed(limit):
    session = camshaft.Session(decoder())

    def draw(seed):
        return next(camshaft.Generator(session, temperature=4, seed=seed, **limit).feed([7]))

    shares = np.exp(logits_after([7]) / 4)
    order = np.argsort(-shares)
    reaches = np.searchsorted(np.cumsum(shares[order]), limit.get("top_p", 1) * shares.sum()) + 1
    shares[order[limit.get("top_k", reaches) :]] = 0
    draws = [draw(seed) for seed in range(3000)]
    assert all(shares[draws] > 0)
    np.testing.assert_allclose(np.bincount(draws, minlength=VOCABULARY) / 3000, shares / shares.sum(), atol=0.03)
    assert [draw(seed) for seed in range(20)] == draws[:20]


def test_bad_use_is_named():
    session = camshaft.Session(decoder())
    with pytest.raises(camshaft.Error, match="expected a prompt"):
        next(camshaft.Generator(session))
    with pytest.raises(camshaft.Error, match="index 50 is out of range"):
        next(camshaft.Generator(session).feed([VOCABULARY]))
    with pytest.raises(camshaft.Error, match="top_p: expected"):
        camshaft.Generator(session, top_p=0)
