"""The benchmark's rows, as plain data. Times are microseconds."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

GGML = "ggml's Vulkan backend at d99724f2, on an H200"


@dataclass(frozen=True)
class Row:
    """One workload."""

    name: str
    # From the repository's root.
    graph: str
    params: dict[str, int]
    # What the graph's `Float` means.
    dtype: str | None = None
    # A key of twins.TWINS, where PyTorch can do the same work.
    twin: str | None = None
    # Quoted, not measured by this script: see GGML.
    ggml: int | None = None
    # A key of weights.MODELS.
    model: str | None = None
    # The field of `graphrun bench --json` that is reported.
    metric: str = "gpu_us"

    def arguments(self, weights: Path) -> list[str]:
        """What follows `graphrun` or `graphrun bench`, given the folder of generated weights."""
        words = [str(ROOT / self.graph)]
        for name, value in self.params.items():
            words += ["--set", f"{name}={value}"]
        if self.dtype:
            words += ["--float", self.dtype]
        if self.model:
            words += ["--weights", f"model={weights / self.model}.safetensors"]
        return words


def matmul(dtype: str, m: int, n: int, k: int, ggml: int | None = None) -> Row:
    name = f"matmul {dtype.lower()} {m}x{n}x{k}"
    return Row(name, "benches/graphs/linear.ron", {"m": m, "n": n, "k": k}, dtype, "linear", ggml)


def linear(weight: str, m: int, ggml: int | None = None) -> Row:
    name = f"linear {weight} 14336x4096, {m} row{'s' if m > 1 else ''}"
    graph, twin = ("linear", "linear") if weight == "bf16" else (f"linear_{weight}", None)
    params = {"m": m, "n": 14336, "k": 4096}
    return Row(name, f"benches/graphs/{graph}.ron", params, "BF16", twin, ggml)


def copy(what: str, graph: str, rows: int, cols: int, twin: str | None, ggml: int) -> Row:
    name, params = f"cpy {what} {rows}x{cols}", {"rows": rows, "cols": cols}
    return Row(name, f"benches/graphs/{graph}.ron", params, None, twin, ggml)


def image(op: str, batch: int, channels: int, size: int, ggml: int | None = None) -> Row:
    name, params = f"{op} f16 {batch}x{channels}x{size}x{size}", {"batch": batch, "channels": channels, "size": size}
    return Row(name, f"benches/graphs/{op}.ron", params, "F16", op, ggml)


def network(model: str, batch: int) -> Row:
    params = {"batch": batch} | ({"tokens": 128} if model == "minilm" else {"h": 224, "w": 224})
    return Row(f"{model} f16, batch {batch}", f"graphs/{model}.ron", params, "F16", model, None, model)


ROWS = [
    matmul("F16", 4096, 4096, 4096, ggml=486),
    matmul("BF16", 4096, 4096, 4096, ggml=486),
    matmul("F32", 4096, 4096, 4096),
    linear("bf16", 1, ggml=32),
    linear("bf16", 512, ggml=254),
    linear("q8_0", 1, ggml=30),
    linear("q8_0", 512, ggml=335),
    linear("q4_k", 1, ggml=29),
    linear("q4_k", 512, ggml=320),
    copy("bf16 to f32", "widen", 8192, 8192, "widen", ggml=106),
    copy("bf16 to f32, transposed", "widen_transposed", 8192, 8192, "widen_transposed", ggml=451),
    copy("f32 to q8_0", "quantise", 14336, 4096, None, ggml=623),
    copy("q8_0 to f32", "dequantise", 14336, 4096, None, ggml=1119),
    Row(
        "lora merge bf16 14336x4096, rank 64",
        "graphs/lora_merge.ron",
        {"rows": 14336, "cols": 4096, "rank": 64},
        twin="lora_merge",
        ggml=674,
    ),
    Row(
        "chain f32, 500 matmuls",
        "benches/graphs/chain.ron",
        {"rounds": 500, "rows": 16, "width": 64},
        twin="chain",
        ggml=4258,
    ),
    image("deform", 1, 64, 128),
    image("deform", 8, 256, 64),
    image("deform", 1, 512, 32),
    image("conv", 1, 64, 128, ggml=25),
    image("conv", 8, 256, 64, ggml=380),
    image("conv", 1, 512, 32, ggml=100),
    Row(
        "attention f16, 32 heads, 4096 tokens, d 128",
        "benches/graphs/attention.ron",
        {"heads": 32, "tokens": 4096, "d": 128},
        dtype="F16",
        twin="attention",
        ggml=1319,
    ),
    network("resnet18", 1),
    network("resnet18", 32),
    network("minilm", 1),
    network("minilm", 32),
    Row(
        "smollm2 f16, token 128, wall clock",
        "graphs/smollm2.ron",
        {"start": 128},
        dtype="F16",
        model="smollm2",
        metric="wall_us",
    ),
    # Ragged neighbours of the sizes above, which would show a kernel tuned to one shape.
    matmul("BF16", 4000, 4100, 4090),
    linear("bf16", 300),
    linear("q8_0", 300),
    linear("q4_k", 300),
    image("deform", 3, 256, 64),
    image("conv", 3, 256, 64),
    network("resnet18", 3),
    network("minilm", 3),
]
