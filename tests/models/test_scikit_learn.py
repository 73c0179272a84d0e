import numpy as np
import pytest
from checked_session import CheckedSession
from skl2onnx import to_onnx
from sklearn.datasets import load_diabetes, load_wine
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

TOPICS = {
    "The striker scored a late goal": "sport",
    "A penalty decided the final match": "sport",
    "Simmer the onions in butter": "food",
    "Bake the bread until golden": "food",
    "Heavy rain and wind tonight": "weather",
    "A cold front brings late snow": "weather",
}


def convert(estimator, example, options=None):
    return CheckedSession(to_onnx(estimator, example, options=options).SerializeToString())


@pytest.mark.parametrize(
    ("estimator", "load", "options"),
    [
        pytest.param(RandomForestClassifier(30, random_state=0), load_wine, {"zipmap": False}, id="forest"),
        pytest.param(RandomForestClassifier(30, random_state=0), load_wine, {"zipmap": True}, id="forest with maps"),
        pytest.param(GradientBoostingClassifier(random_state=0), load_wine, {"zipmap": False}, id="boosted classes"),
        pytest.param(GradientBoostingRegressor(random_state=0), load_diabetes, None, id="boosted regression"),
    ],
)
def test_scaler_with_trees(estimator, load, options):
    features, targets = load(return_X_y=True)
    features = features.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), estimator).fit(features[::2], targets[::2])
    model = convert(pipeline, features[:1], options)
    for rows in [features[1::2], features[:1]]:
        model.run(X=rows)
    assert model.recompilations == 0


def test_tfidf_with_logistic_regression():
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
    pipeline.fit(list(TOPICS), list(TOPICS.values()))
    # The default locale, en_US, is not installed everywhere.
    options = {TfidfVectorizer: {"locale": "C"}, LogisticRegression: {"zipmap": False}}
    model = convert(pipeline, np.array(list(TOPICS)), options)
    for texts in [list(TOPICS), ["LATE GOAL, in heavy rain!", "bread with unheard words"], ["butter"]]:
        model.run(X=np.array(texts, dtype=object))
    assert model.recompilations == 0
