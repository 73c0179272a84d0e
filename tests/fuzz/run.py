"""Seeds each fuzzer with the files that the tests wrote or ship, and runs it."""

import argparse
import hashlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
LARGEST_SEED = 1 << 16
SUFFIXES = {".onnx": "onnx", ".pb": "graph_def", ".tfrecord": "tfrecord", ".npy": "npy", ".npz": "npy"}


def seeds(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Each is the name of a fuzzer and an input for it."""
    for file in folder.rglob("*"):
        if not file.is_file() or file.stat().st_size > LARGEST_SEED:
            continue
        if file.name == "saved_model.pb":
            parts = [*file.parent.glob("variables/*.index"), *file.parent.glob("variables/*.data-*"), file]
            yield "saved_model", b"<next file>".join(part.read_bytes() for part in parts)
        elif file.suffix == ".engine":
            yield "engine", file.read_bytes()[:-8]
        elif file.suffix in SUFFIXES:
            yield SUFFIXES[file.suffix], file.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that the asan preset built")
    parser.add_argument("folders", type=Path, nargs="*", help="more places to look for seeds")
    parser.add_argument("--seconds", type=int, default=600, help="for each fuzzer")
    arguments = parser.parse_args()
    build = arguments.build.absolute()

    for folder in (ROOT / "examples", ROOT / "tests", *arguments.folders):
        for name, seed in seeds(folder):
            corpus = build / "corpus" / name
            corpus.mkdir(parents=True, exist_ok=True)
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    failed = []
    for fuzzer in sorted(build.glob("bin/*_fuzzer")):
        name = fuzzer.name.removesuffix("_fuzzer")
        (build / "corpus" / name).mkdir(exist_ok=True)
        limits = [f"-max_total_time={arguments.seconds}", "-timeout=30", "-rss_limit_mb=4096"]
        if subprocess.call([fuzzer, f"corpus/{name}", f"-artifact_prefix={name}-", *limits], cwd=build) != 0:
            failed.append(name)
    sys.exit(f"Findings of {', '.join(failed)} are in {build}" if failed else None)


if __name__ == "__main__":
    main()
