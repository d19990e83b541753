#!/usr/bin/env python3
"""Times graphrun beside PyTorch, checks its results, and prints the table.

    cargo build --release && benches/run.py --out target/bench
    benches/run.py --only matmul linear --no-torch -- --target portable
    benches/run.py --chart target/bench/results.json

Every row first runs untimed, in parallel, against the CPU reference; that also fills the pipeline cache. Then each is
timed alone. Flags after `--` go to graphrun. The exit status is 1 if a check or a run failed, whatever the times.

Needs numpy and safetensors; PyTorch's column needs torch with CUDA, torchvision and transformers; the chart matplotlib.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import weights
from report import Report, Result, table_head
from rows import ROOT, ROWS, Row


class RunError(Exception):
    """graphrun failed, or did not finish."""


@dataclass(frozen=True)
class Graphrun:
    """The binary, and what every run of it is given."""

    binary: Path
    weights: Path
    flags: list[str]
    timeout: float

    def arguments(self, row: Row) -> list[str]:
        return [*row.arguments(self.weights), *self.flags]

    def call(self, *words: str) -> str:
        try:
            done = subprocess.run([self.binary, *words], capture_output=True, text=True, timeout=self.timeout)
        except subprocess.TimeoutExpired:
            raise RunError(f"no answer in {self.timeout:g} s") from None
        if done.returncode:
            last_lines = (done.stdout + done.stderr).strip().splitlines()[-8:]
            raise RunError("\n    ".join([f"exit status {done.returncode}", *last_lines]))
        return done.stdout

    def prepare(self, row: Row, check: bool) -> Result:
        """Runs a row once, untimed."""
        result = Result(row.name, ggml=row.ggml)
        try:
            self.call(*self.arguments(row), *(["--check"] if check else []))
        except RunError as error:
            result.errors.append(f"{'check' if check else 'warm-up'}: {error}")
        if check:
            result.check = "FAIL" if result.errors else "ok"
        return result

    def bench(self, row: Row, result: Result) -> None:
        try:
            result.bench = json.loads(self.call("bench", *self.arguments(row), "--json"))
            result.us = result.bench[row.metric]
        except (RunError, json.JSONDecodeError) as error:
            result.errors.append(f"bench: {error}")


def start_torch() -> str | None:
    """Imports PyTorch, which takes seconds, and describes it; `None` if it cannot run here."""
    try:
        import twins

        return twins.describe()
    except (ImportError, AssertionError, RuntimeError) as error:
        print(f"PyTorch's columns stay empty: {error}", file=sys.stderr)
        return None


def time_twin(row: Row, result: Result, folder: Path) -> None:
    import twins

    try:
        result.torch, result.torch_eager = twins.measure(row, folder)
    except Exception as error:  # Whatever PyTorch raises, the other rows should still run.
        result.errors.append(f"PyTorch: {error!r}")


def run(graphrun: Graphrun, rows: list[Row], options: argparse.Namespace) -> Report:
    report, started = Report(flags=graphrun.flags), time.monotonic()
    with ThreadPoolExecutor(options.jobs) as pool:
        # The pool starts its tasks in order, so a row never waits for weights that have no thread.
        models = {row.model for row in rows if row.model}
        generated = {model: pool.submit(weights.generate, model, graphrun.weights) for model in models}

        def prepare(row: Row) -> Result:
            if row.model:
                generated[row.model].result()
            return graphrun.prepare(row, check=not options.no_check)

        prepared = pool.map(prepare, rows)
        if not options.no_torch and any(row.twin for row in rows):
            report.torch = start_torch()
        results = list(prepared)
    print(f"Untimed runs took {time.monotonic() - started:.0f} s.\n\n{table_head()}", flush=True)

    for row, result in zip(rows, results, strict=True):
        graphrun.bench(row, result)
        if report.torch and row.twin:
            time_twin(row, result, graphrun.weights)
        report.device = result.bench.get("device", report.device)
        report.results.append(result)
        print(result.line(), *result.errors, sep="\n  ", flush=True)
        # Saved after each row, so that an interrupted run keeps what it measured.
        if options.out:
            report.save(options.out)
    print(f"\n{report.legend()}\nThe whole run took {time.monotonic() - started:.0f} s.")
    return report


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--graphrun", type=Path, default=ROOT / "target/release/graphrun", metavar="PATH", help="the binary to time")
    add("--only", nargs="+", default=[""], metavar="TEXT", help="only the rows whose names hold one of these")
    add("--no-torch", action="store_true", help="leave PyTorch out")
    add("--no-check", action="store_true", help="do not compare with the CPU reference")
    add("--out", type=Path, metavar="DIR", help="write results.json and results.md there")
    add("--weights", type=Path, default=ROOT / "target/bench-weights", metavar="DIR", help="keeps the random weights")
    add("--jobs", type=int, default=min(16, os.cpu_count() or 1), metavar="N", help="untimed runs at once")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="the longest that one run may take")
    add("--list", action="store_true", help="print each row's name, a tab, and its arguments to graphrun")
    add("--chart", type=Path, metavar="JSON", help="draw docs/performance.svg (or one in --out) from a results.json")
    return parser


def main(words: list[str]) -> int:
    cut = words.index("--") if "--" in words else len(words)
    parser = make_parser()
    options = parser.parse_args(words[:cut])
    if options.chart:
        try:
            Report.load(options.chart).chart((options.out or ROOT / "docs") / "performance.svg")
        except (OSError, ValueError) as error:
            parser.error(f"cannot chart {options.chart}: {error}")
        return 0

    rows = [row for row in ROWS if any(text.lower() in row.name for text in options.only)]
    if not rows:
        parser.error("--only matches no row; --list shows their names")
    binary = options.graphrun.resolve()
    graphrun = Graphrun(binary, options.weights, words[cut + 1 :], options.timeout)
    if options.list:
        for row in rows:
            print(f"{row.name}\t{shlex.join(graphrun.arguments(row))}")
        return 0
    if not shutil.which(binary):
        parser.error(f"there is no program at {binary}: run `cargo build --release`, or pass --graphrun")
    return int(any(result.errors for result in run(graphrun, rows, options).results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
