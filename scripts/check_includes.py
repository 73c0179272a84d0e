"""Checks that includes point one way: no file includes a header of a later layer."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["base"],
    ["ir"],
    ["reference"],
    ["ops"],
    ["frontend", "passes"],
    ["backend", "runtime"],
    ["compiler"],
    ["session"],
]
RANKS = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
# The public headers that declare a later layer's objects. The others hold plain data, which any layer may use.
PUBLIC_HEADERS = {"camshaft/engine.h": "runtime", "camshaft/session.h": "session"}
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)


def violations(file: Path) -> Iterator[str]:
    part = file.relative_to(ROOT / "src").parts[0]
    for header in INCLUDE.findall(file.read_text()):
        included = PUBLIC_HEADERS.get(header, header.split("/")[0])
        if header.startswith("../") or RANKS.get(included, 0) > RANKS[part]:
            yield f"{file.relative_to(ROOT)}: {part} may not include {header}"


if __name__ == "__main__":
    files = sorted(file for pattern in ("*.h", "*.cc") for file in (ROOT / "src").rglob(pattern))
    sys.exit("\n".join(line for file in files for line in violations(file)) or None)
