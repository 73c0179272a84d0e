"""Times the real models beside ONNX Runtime: `timings.py [NAME]...`. Each figure is the best median of three rounds."""

import sys
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "bench"))

from checked_session import CheckedSession
from decoding import next_cache
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

RANDOM = np.random.default_rng(0)
ROUND_SECONDS = 0.2
# Long enough for the other runtime's threads to stop spinning.
PAUSE_SECONDS = 0.1


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def decoder_step(name, **encoded):
    """The step after a prompt of 16 tokens."""
    decoder = CheckedSession.of(name)
    tokens = RANDOM.integers(1000, 20_000, (1, 16))
    outputs = decoder.run(input_ids=tokens, use_cache_branch=np.array([False]), **encoded, **decoder.empty_cache(1))
    return decoder, {"input_ids": tokens[:, :1], "use_cache_branch": np.array([True]), **encoded, **next_cache(outputs)}


def piper():
    ids = RANDOM.integers(14, 60, (1, 60))
    inputs = {"input": ids, "input_lengths": np.array([60]), "scales": np.array([0, 1, 0], np.float32)}
    return CheckedSession.of("piper"), inputs


def trees(estimator, rows):
    features, labels = make_classification(1000, 30, n_informative=10, n_classes=3, random_state=0)
    features = features.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), estimator).fit(features[:500], labels[:500])
    model = to_onnx(pipeline, features[:1], options={"zipmap": False})
    return CheckedSession(model.SerializeToString()), {"X": features[-rows:]}


def tfidf(rows):
    words = ["".join(RANDOM.choice(list("abcdefghij"), 6)) for _ in range(3000)]
    texts = np.array([" ".join(RANDOM.choice(words, 40)) for _ in range(200)], dtype=object)
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression()).fit(texts, np.arange(200) % 3)
    options = {TfidfVectorizer: {"locale": "C"}, LogisticRegression: {"zipmap": False}}
    return CheckedSession(to_onnx(pipeline, texts.astype(str), options=options).SerializeToString()), {
        "X": texts[:rows]
    }


MASK = np.ones((1, 64), np.int64)
CASES = {
    "whisper_encoder": lambda: (CheckedSession.of("whisper_encoder"), {"input_features": normal(1, 80, 3000)}),
    "whisper_step": lambda: decoder_step("whisper_decoder", encoder_hidden_states=normal(1, 1500, 384)),
    "t5_encoder": lambda: (CheckedSession.of("t5_encoder"), {"input_ids": MASK * 1000, "attention_mask": MASK}),
    "t5_step": lambda: decoder_step(
        "t5_decoder", encoder_hidden_states=normal(1, 64, 512), encoder_attention_mask=MASK
    ),
    "detr": lambda: (CheckedSession.of("detr"), {"pixel_values": normal(1, 3, 480, 640)}),
    "piper": piper,
    "forest_1": lambda: trees(RandomForestClassifier(100, random_state=0), 1),
    "forest_500": lambda: trees(RandomForestClassifier(100, random_state=0), 500),
    "boosting_1": lambda: trees(GradientBoostingClassifier(max_features=4, random_state=0), 1),
    "boosting_500": lambda: trees(GradientBoostingClassifier(max_features=4, random_state=0), 500),
    "tfidf_1": lambda: tfidf(1),
    "tfidf_100": lambda: tfidf(100),
}


def median_milliseconds(run):
    time.sleep(PAUSE_SECONDS)
    samples = []
    while sum(samples) < ROUND_SECONDS:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return 1000 * np.median(samples)


def compare(model, inputs):
    model.run(**inputs)
    runs = [lambda: model.session.run(inputs), lambda: model.oracle.run(None, inputs)]
    return np.min([[median_milliseconds(run) for run in runs] for _ in range(3)], axis=0)


if __name__ == "__main__":
    print("| Model | Camshaft (ms) | ONNX Runtime (ms) | Speed-up |\n|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        ours, theirs = compare(*CASES[name]())
        print(f"| {name} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} |", flush=True)
