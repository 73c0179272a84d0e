"""Calibrates real models to each tolerance, checks them on unseen inputs, and times them beside OpenVINO's bf16."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

import camshaft
import real_inputs
from accuracy import Arrays, relative_error
from runtimes import Workload, open_openvino
from timing import time_interleaved

sys.path.append(str(Path(__file__).parents[1] / "tests" / "models"))
from model_cache import MODELS

CALIBRATION_SAMPLES = 32
UNSEEN_SAMPLES = 32


def samples_for(name: str, session: camshaft.Session) -> Arrays:
    count = CALIBRATION_SAMPLES + UNSEEN_SAMPLES
    if name == "resnet50":
        return real_inputs.pictures(count)
    # Both text models use BERT's uncased vocabulary.
    text = real_inputs.passages(
        count, Tokenizer.from_file(str(MODELS["distilbert"].fetch().with_name("tokenizer.json")))
    )
    return {declared.name: text[declared.name] for declared in session.inputs}


def measure(name: str, tolerances: list[float], threads: int, seconds: float) -> None:
    path = MODELS[name].fetch()
    exact = camshaft.Session(path, threads=threads)
    output = exact.outputs[0].name
    samples = samples_for(name, exact)
    calibration = {key: array[:CALIBRATION_SAMPLES] for key, array in samples.items()}
    positions = range(CALIBRATION_SAMPLES, CALIBRATION_SAMPLES + UNSEEN_SAMPLES)
    unseen = [{key: array[i : i + 1] for key, array in samples.items()} for i in positions]
    expected = [exact.run(inputs)[output] for inputs in unseen]

    runs: dict[str, Callable[[], object]] = {
        "openvino": open_openvino(Workload(path, unseen[0], {}, threads, "bf16")).run
    }
    notes = {}
    for tolerance in tolerances:
        session = camshaft.Session(path, threads=threads, calibration=calibration, tolerance=tolerance)
        assert session.calibration is not None
        error = max(relative_error(session.run(x)[output], y) for x, y in zip(unseen, expected, strict=True))
        chosen = [precision for _, precision in session.calibration.layers]
        counts = ", ".join(f"{chosen.count(precision)} {precision}" for precision in sorted(set(chosen)))
        runs[f"{tolerance:g}"] = partial(session.run, unseen[0])
        notes[f"{tolerance:g}"] = f"worst unseen error {error:.4f}  layers: {counts}"
    times = time_interleaved(runs, seconds)
    for label, note in notes.items():
        ratio = times["openvino"] / times[label]
        print(f"{name:<11}{label:<6}{times[label] * 1e3:7.2f} ms {ratio:5.2f}x OpenVINO bf16  {note}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet50", "minilm", "distilbert"])
    parser.add_argument("--tolerances", nargs="+", type=float, default=[0.02, 0.1])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3)
    arguments = parser.parse_args()
    for name in arguments.models:
        measure(name, arguments.tolerances, arguments.threads, arguments.seconds)


if __name__ == "__main__":
    main()
