"""What the CPU and GPU benchmarks share: common options, one process per row, and the report."""

import argparse
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from isolation import Failure, run_isolated
from models import CHOICES, CHOICES_IN_BRIEF

CAMSHAFT = "camshaft"
BEST_PEER = "best peer"
NAME_WIDTH = 26


@dataclass(frozen=True)
class Case:
    model: str
    batch: int


@dataclass
class Row:
    case: Case
    seconds: dict[str, float] = field(default_factory=dict)  # By runtime; only results that passed their check.
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Records a failure and carries on with the rest of the row."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 (each runtime has its own exception types)
            self.failures[what] = Failure.of(error).reason

    def speedups(self) -> dict[str, float]:
        """Each peer's time over Camshaft's: above 1, Camshaft is ahead."""
        if CAMSHAFT not in self.seconds:
            return {}
        ratios = {name: time / self.seconds[CAMSHAFT] for name, time in self.seconds.items() if name != CAMSHAFT}
        return ratios | {BEST_PEER: min(ratios.values())} if ratios else {}


def make_parser(description: str | None, table: str, precisions: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--models", nargs="+", choices=CHOICES, default=[table], metavar="NAME", help=f"any of {CHOICES_IN_BRIEF}"
    )
    parser.add_argument(
        "--dir",
        type=Path,
        default=Path(os.environ.get("CAMSHAFT_BENCH_MODELS", Path(__file__).parents[1] / "build" / "models")),
        help="the exported models; missing ones are exported first (default: $CAMSHAFT_BENCH_MODELS or build/models)",
    )
    parser.add_argument("--batch", type=int)
    parser.add_argument("--sequence", type=int, help="tokens or steps; for a decoder, past positions")
    parser.add_argument("--precision", choices=precisions, default=precisions[0])
    parser.add_argument("--timeout", type=int, default=600, help="seconds before a model is given up")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


def format_time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def format_line(name: str, cells: Sequence[object]) -> str:
    return f"{name:<{NAME_WIDTH}}" + "".join(f"{cell:>14}" for cell in cells)


def print_row(row: Row, runtimes: Sequence[str]) -> None:
    speedup = row.speedups().get(BEST_PEER)
    cells = [row.case.batch, *(format_time(row.seconds.get(name)) for name in runtimes)]
    details = "".join(f"  {key}={value}" for key, value in row.details.items() if not isinstance(value, dict))
    print(format_line(row.case.model, [*cells, f"{speedup:.2f}x" if speedup else "-"]) + details, flush=True)
    for what, reason in row.failures.items():
        print(f"    FAILED {what}: {reason}", flush=True)


def summarize(rows: Sequence[Row], in_mean: Callable[[Case], bool]) -> dict[str, dict[str, Any]]:
    """For each peer, the geometric mean of the headline rows and the worst of all rows."""
    summary = {}
    headline = [row for row in rows if in_mean(row.case)]
    for peer in dict.fromkeys(peer for row in rows for peer in row.speedups()):
        ratios = [row.speedups()[peer] for row in headline if peer in row.speedups()]
        worst = min((row for row in rows if peer in row.speedups()), key=lambda row: row.speedups()[peer])
        summary[peer] = {
            "geometric_mean": geometric_mean(ratios) if ratios else None,
            "rows_measured": len(ratios),
            "rows_wanted": len(headline),
            "worst": asdict(worst.case) | {"speedup": worst.speedups()[peer]},
        }
    return summary


def print_summary(summary: dict[str, dict[str, Any]]) -> None:
    for peer, figures in summary.items():
        mean = "{geometric_mean:.2f}x over {rows_measured} of {rows_wanted} rows" if figures["rows_measured"] else "-"
        worst = "{speedup:.2f}x ({model}, batch {batch})".format(**figures["worst"])
        print(f"against {peer}: geometric mean {mean.format(**figures)}, worst {worst}")


def compare(
    measure: Callable[[Case], Row],
    cases: Sequence[Case],
    peers: Sequence[str],
    in_mean: Callable[[Case], bool],
    arguments: argparse.Namespace,
    jobs: int = 1,
) -> int:
    """Measures and reports every case. Returns the exit status: 1 if anything failed."""
    runtimes = [CAMSHAFT, *peers]
    print(format_line("model", ["batch", *runtimes, "speedup"]), flush=True)
    rows = []
    for case, result in run_isolated(measure, cases, jobs, arguments.timeout):
        rows.append(Row(case, failures={"model": result.reason}) if isinstance(result, Failure) else result)
        print_row(rows[-1], runtimes)
        if arguments.json:  # After every row, so that an interrupted run keeps what it measured.
            report = {
                "settings": vars(arguments),
                "rows": [asdict(row) | {"speedups": row.speedups()} for row in rows],
                "summary": summarize(rows, in_mean),
            }
            arguments.json.write_text(json.dumps(report, indent=2, default=str) + "\n")
    print_summary(summarize(rows, in_mean))
    return int(any(row.failures for row in rows))
