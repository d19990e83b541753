"""Results, and their forms as JSON, a Markdown table and a chart."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rows import GGML

COLUMNS = ["workload", "graphrun", "ggml", "× ggml", "PyTorch", "× PyTorch", "eager", "check"]
WIDTHS = [43, 8, 6, 6, 7, 9, 6, 7]


@dataclass
class Result:
    """One row's times in microseconds; `None` where there is none."""

    name: str
    us: float | None = None
    ggml: float | None = None
    torch: float | None = None
    torch_eager: float | None = None
    # "ok", "FAIL", or "not run".
    check: str = "not run"
    errors: list[str] = field(default_factory=list)
    # All that `graphrun bench --json` printed, with the time of each step.
    bench: dict[str, Any] = field(default_factory=dict)

    def speedup(self, peer: float | None) -> float | None:
        return peer / self.us if peer and self.us else None

    def line(self) -> str:
        def time(us: float | None) -> str:
            return "" if us is None else f"{us:.{1 if us < 100 and us % 1 else 0}f}"

        def peer(us: float | None) -> list[str]:
            ratio = self.speedup(us)
            return [time(us), f"{ratio:.2f}" if ratio else ""]

        ours = [self.name, time(self.us) or "failed"]
        return table_line([*ours, *peer(self.ggml), *peer(self.torch), time(self.torch_eager), self.check])


def table_line(cells: list[str]) -> str:
    padded = [cell.rjust(width) for cell, width in zip(cells, WIDTHS, strict=True)]
    return "| " + " | ".join([cells[0].ljust(WIDTHS[0]), *padded[1:]]) + " |"


def table_head() -> str:
    rules = ["-" * WIDTHS[0], *("-" * (width - 1) + ":" for width in WIDTHS[1:])]
    return f"{table_line(COLUMNS)}\n{table_line(rules)}"


@dataclass
class Report:
    """A whole run."""

    device: str = "no device"
    torch: str | None = None
    flags: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> "Report":
        fields = json.loads(path.read_text())
        return cls(**fields | {"results": [Result(**result) for result in fields["results"]]})

    def legend(self) -> str:
        flags = f" with `{' '.join(self.flags)}`" if self.flags else ""
        lines = [
            f"Microseconds, for graphrun on {self.device}{flags}. A ratio above 1 means that graphrun is faster.",
            f"The ggml column is quoted: {GGML}.",
        ]
        if self.torch:
            lines.append(f"{self.torch} ran beside it, as a CUDA graph (for deform, summed kernel time) and eagerly.")
        return "\n".join(lines)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "results.json").write_text(json.dumps(asdict(self), indent=1) + "\n")
        lines = [table_head(), *(result.line() for result in self.results), "", self.legend()]
        (folder / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")

    def chart(self, path: Path) -> None:
        """Draws how many times faster than each peer every row is, as bars to either side of 1."""
        import matplotlib
        from matplotlib.figure import Figure

        results = [result for result in self.results if result.us and (result.ggml or result.torch)]
        if not results:
            raise ValueError("no row has both a time and a peer")
        peers = [
            (f"{GGML} (quoted)", "#d9822b", -0.2, [result.speedup(result.ggml) for result in results]),
            (self.torch, "#2b6cb0", 0.2, [result.speedup(result.torch) for result in results]),
        ]
        figure = Figure(figsize=(9, 1.4 + 0.34 * len(results)), layout="constrained")
        axes = figure.subplots()
        for label, colour, shift, ratios in peers:
            shown = {index + shift: ratio for index, ratio in enumerate(ratios) if ratio}
            if shown:
                lengths = [math.log2(ratio) for ratio in shown.values()]
                bars = axes.barh(list(shown), lengths, height=0.38, color=colour, label=label)
                axes.bar_label(bars, [f"{ratio:.2f}" for ratio in shown.values()], padding=3, fontsize=8)
        low, high = axes.get_xlim()
        ticks = range(math.floor(low - 0.3), math.ceil(high + 0.3) + 1)
        axes.set_xticks(ticks, [f"{2**tick}×" if tick >= 0 else f"1/{2**-tick}×" for tick in ticks])
        axes.set_yticks(range(len(results)), [result.name for result in results], fontsize=9)
        axes.set_ylim(len(results) - 0.4, -0.6)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
        axes.set_xlabel("the peer's time over graphrun's: right of 1×, graphrun is faster")
        figure.suptitle(f"graphrun on {self.device}")
        figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
        path.parent.mkdir(parents=True, exist_ok=True)
        # With fixed ids and no date, the same results give the same file.
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "graphrun"}):
            figure.savefig(path, metadata={"Date": None})
