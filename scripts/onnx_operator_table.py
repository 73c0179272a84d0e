"""Rewrites the operator table in docs/onnx.md from the operators that the built package has."""

import itertools
import re
from pathlib import Path

from camshaft.graph import supported_operators

MANUAL = Path(__file__).parents[1] / "docs" / "onnx.md"
HEADER = "| Domain | Count | Operators |\n|---|---|---|\n"


def with_current_table(manual: str) -> str:
    table = HEADER
    for domain, entries in itertools.groupby(supported_operators(), lambda entry: entry.domain):
        names = [entry.name for entry in entries]
        table += f"| {domain or 'ai.onnx'} | {len(names)} | {', '.join(names)} |\n"
    before, after = manual.split(HEADER)
    return before + table + re.sub(r"\A(\|.*\n)*", "", after)


if __name__ == "__main__":
    MANUAL.write_text(with_current_table(MANUAL.read_text()))
