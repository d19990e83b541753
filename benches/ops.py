#!/usr/bin/env python3
"""Times single ops beside PyTorch, and prints a table in microseconds.

    cargo build --release && benches/ops.py [--graphrun PATH] [--check] [WORD...]

It takes the rows whose names hold one of the words. Needs torch with CUDA, torchvision and transformers.
"""

import argparse
import json
import math
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.nn import functional as fn

import twins
from rows import ROOT

DTYPES = {"F32": torch.float32, "F16": torch.float16, "I32": torch.int64, "I8": torch.int8}


@dataclass(frozen=True)
class Operand:
    """Uniform random values. The operands named `w…` are constants, and the rest inputs."""

    dtype: str
    shape: tuple[int, ...]
    low: float = -1
    high: float = 1

    def declared(self, name: str, seed: int) -> str:
        data = f"Uniform(seed: {seed}, low: {self.low}, high: {self.high})"
        field = "data" if name[0] == "w" else "default"
        return f'"{name}": (dtype: {self.dtype}, shape: {list(self.shape)}, {field}: {data}),'

    def tensor(self) -> torch.Tensor:
        values = torch.empty(self.shape, device="cuda").uniform_(self.low, self.high)
        return values.to(DTYPES.get(self.dtype, torch.float16))


@dataclass(frozen=True)
class Case:
    """One op, and the same work in PyTorch, which takes the operands in their order."""

    name: str
    op: str
    fields: str
    twin: Callable[..., Any] | None
    operands: dict[str, Operand]

    def graph(self) -> str:
        declared = {name: operand.declared(name, seed) for seed, (name, operand) in enumerate(self.operands.items())}
        inputs, consts = (
            "".join(text for name, text in declared.items() if (name[0] == "w") == is_constant)
            for is_constant in (False, True)
        )
        node = f'"y": {self.op}(' + "".join(f'{name}: "{name}", ' for name in self.operands) + f"{self.fields})"
        outputs = '"y", "y.indices"' if self.op in ("Sort", "TopK") else '"y"'
        return f"(version: 1, inputs: {{{inputs}}}, consts: {{{consts}}}, nodes: {{{node}}}, outputs: [{outputs}])"


def case(op: str, note: str, fields: str, twin: Callable[..., Any] | None, **operands: Operand) -> Case:
    first = next(iter(operands.values()), None)
    size = f" {first.dtype.lower()} {'x'.join(map(str, first.shape))}" if first else ""
    return Case(f"`{op}`{size}{', ' if note else ''}{note}", op, fields, twin, operands)


def f32(*shape: int, low: float = -1, high: float = 1) -> Operand:
    return Operand("F32", shape, low, high)


def f16(*shape: int, scale: float = 1) -> Operand:
    return Operand("F16", shape, -scale, scale)


def below(count: int, *shape: int) -> Operand:
    return Operand("I32", shape, 0, count)


def recurrent(kind: Any, gates: int, steps: int, batch: int, hidden: int) -> Case:
    layer = cache(lambda: kind(hidden, hidden, bias=False).cuda())
    w = f32(gates * hidden, hidden, low=-0.05, high=0.05)
    return case(kind.__name__.title(), "", "", lambda x, *_: layer()(x), x=f32(steps, batch, hidden), w=w, w_hidden=w)


def grouped(x: torch.Tensor, w: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    experts, order = indices.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(len(w), device="cuda"), right=True).int()
    return torch._grouped_mm(x[order // 8, 0], w.mT, ends)[order.argsort()]


def experts(dtype: str, tokens: int) -> Case:
    w, twin = Operand(dtype, (128, 768, 2048), -0.05, 0.05), grouped if dtype == "F16" else None
    return case(
        "IndexedLinear",
        f"8 of 128 experts, {dtype.lower()} 768x2048",
        "",
        twin,
        x=f16(tokens, 1, 2048),
        w=w,
        indices=below(128, tokens, 8),
    )


def attention(heads: int, tokens: int, depth: int, note: str = "", fields: str = "", **options: Any) -> Case:
    own = f16(1, heads, tokens, depth)
    twin = partial(fn.scaled_dot_product_attention, **options) if options or not fields else None
    return case("Attention", note, fields, twin, q=own, k=own, v=own)


def linear(m: int, n: int, k: int) -> Case:
    return case("Linear", f"to {n}", "", fn.linear, x=f16(m, k), w=f16(n, k, scale=k**-0.5))


def conv(note: str, x: Operand, w: Operand, **options: int) -> Case:
    op = f"Conv{'Transpose' if 'transposed' in note else ''}{len(x.shape) - 2}d"
    fields = ", ".join(f"{name.replace('padding', 'pad')}: {value}" for name, value in options.items())
    return case(
        op,
        note.removeprefix("transposed "),
        fields,
        partial(getattr(fn, op.lower().replace("transpose", "_transpose")), **options),
        x=x,
        w=w,
    )


def scatter_add(x: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    return x.index_put((indices[:, 0],), updates, accumulate=True)


def suppress(boxes: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    return torchvision.ops.nms(boxes, scores, 0.5)


LOGITS, IMAGE = f32(1, 151936), f16(8, 64, 128, 128)
CASES = [
    case("TopK", "k 50", "k: 50", lambda x: x.topk(50), x=LOGITS),
    case("TopK", "k 100", "k: 100", lambda x: x.topk(100), x=f16(1, 1310720)),
    case("TopK", "k 8", "k: 8", lambda x: x.topk(8), x=f32(512, 128)),
    case("TopK", "k 40", "k: 40", lambda x: x.topk(40), x=f32(32, 128256)),
    case("Sort", "", "", lambda x: x.sort(stable=True), x=LOGITS),
    case("Sort", "", "", lambda x: x.sort(stable=True), x=f32(1024, 1024)),
    case("CumSum", "", "", lambda x: x.cumsum(-1), x=LOGITS),
    case("CumSum", "", "", lambda x: x.cumsum(-1), x=f32(4096, 4096)),
    case("ArgMax", "", "", lambda x: x.argmax(-1), x=LOGITS),
    case("Softmax", "", "", lambda x: x.softmax(-1), x=LOGITS),
    case("LogSoftmax", "", "", lambda x: x.log_softmax(-1), x=f16(512, 32000)),
    case("GroupNorm", "32 groups", "groups: 32", lambda x: fn.group_norm(x, 32), x=f16(1, 128, 512, 512)),
    case(
        "GatherElements", "", "axis: 1", lambda x, i: x.gather(1, i), x=f32(4096, 1024), indices=below(1024, 4096, 1024)
    ),
    case(
        "GatherNd",
        "16384 rows",
        "",
        lambda x, i: x[i[:, 0], i[:, 1]],
        x=f16(256, 256, 256),
        indices=below(256, 16384, 2),
    ),
    case(
        "ScatterNd",
        "65536 rows added",
        "reduce: Add",
        scatter_add,
        x=f32(16384, 128),
        indices=below(16384, 65536, 1),
        updates=f32(65536, 128),
    ),
    case(
        "ScatterElements",
        "64 a row",
        "axis: 1",
        lambda x, i, u: x.scatter(1, i, u),
        x=f32(4096, 1024),
        indices=below(1024, 4096, 64),
        updates=f32(4096, 64),
    ),
    case("Nms", "300 slots", "slots: 300", suppress, boxes=f32(8400, 4, low=0, high=640), scores=f32(8400)),
    case("RandomNormal", "2^24 values", "shape: [16777216]", lambda: torch.randn(2**24, device="cuda")),
    case(
        "MatMul",
        "to 2048",
        "",
        torch._int_mm,
        a=Operand("I8", (2048, 2048), -99, 99),
        b=Operand("I8", (2048, 2048), -99, 99),
    ),
    conv("kernel 7", f16(8, 256, 4096), f16(256, 256, 7, scale=0.03), padding=3),
    conv("kernel 3", f16(1, 64, 32, 64, 64), f16(64, 64, 3, 3, 3, scale=0.03), padding=1),
    conv("transposed kernel 16, stride 8", f16(1, 512, 1024), f16(512, 256, 16, scale=0.03), stride=8, padding=4),
    conv("transposed kernel 4, stride 2", f16(8, 256, 64, 64), f16(256, 128, 4, 4, scale=0.03), stride=2, padding=1),
    conv("depthwise 3x3", f16(32, 96, 56, 56), f16(96, 1, 3, 3), padding=1, groups=96),
    conv("depthwise 7x7", f16(32, 192, 28, 28), f16(192, 1, 7, 7), padding=3, groups=192),
    conv("groups of 4, 3x3", f16(32, 128, 56, 56), f16(128, 4, 3, 3), padding=1, groups=32),
    conv("transposed depthwise 4x4, stride 2", f16(4, 64, 128, 128), f16(64, 1, 4, 4), stride=2, padding=1, groups=64),
    conv("to 512, kernel 10, stride 5", f16(8, 1, 160000), f16(512, 1, 10), stride=5),
    conv("pointwise to 64", f16(32, 256, 56, 56), f16(64, 256, 1, 1, scale=0.06)),
    case(
        "DeformConv2d",
        "8 offset groups",
        "pad: 1",
        lambda x, w, offset, mask: torchvision.ops.deform_conv2d(x, offset, w, padding=1, mask=mask),
        x=f32(2, 64, 180, 320),
        w=f32(64, 64, 3, 3, low=-0.07, high=0.07),
        offset=f32(2, 144, 180, 320, low=-2.5, high=2.5),
        mask=f32(2, 72, 180, 320, low=0),
    ),
    case(
        "MaxPool2d",
        "kernel 3, stride 2",
        "kernel: 3, stride: 2, pad: 1",
        lambda x: fn.max_pool2d(x, 3, 2, 1),
        x=f16(32, 64, 112, 112),
    ),
    case("MaxPool3d", "kernel 2", "kernel: 2", lambda x: fn.max_pool3d(x, 2), x=f16(2, 64, 32, 64, 64)),
    case("AvgPool2d", "global", "kernel: 300", lambda x: fn.adaptive_avg_pool2d(x, 1), x=f16(4, 64, 300, 300)),
    case(
        "Resize",
        "twice the size",
        "scale: 2",
        lambda x: fn.interpolate(x, None, 2, "bilinear"),
        x=f16(1, 256, 256, 256),
    ),
    case(
        "Resize",
        "cubic, antialiased to 224",
        "size: 224, mode: Cubic, antialias: true",
        lambda x: fn.interpolate(x, 224, mode="bicubic", antialias=True),
        x=f32(8, 3, 1080, 1920),
    ),
    case(
        "Pad",
        "reflecting",
        "before: [0, 0, 1, 1], after: [0, 0, 1, 1], mode: Reflect",
        lambda x: fn.pad(x, (1, 1, 1, 1), "reflect"),
        x=f16(1, 128, 512, 512),
    ),
    case("GridSample", "", "", partial(fn.grid_sample, align_corners=False), x=IMAGE, grid=f16(8, 128, 128, 2)),
    case(
        "RoiAlign",
        "1000 boxes",
        "size: 7, scale: 128, samples: 2",
        lambda x, boxes: torchvision.ops.roi_align(x, boxes, 7, 128, 2),
        x=f32(1, 256, 128, 128),
        boxes=f32(1000, 5, low=0),
    ),
    recurrent(torch.nn.LSTM, 4, 200, 1, 256),
    recurrent(torch.nn.GRU, 3, 200, 32, 128),
    experts("F16", 1),
    experts("F16", 512),
    experts("Q4_K", 1),
    experts("Q4_K", 512),
    attention(32, 4096, 128, "window 1024", "causal: true, window: 1024"),
    case(
        "Attention",
        "16384 keys in 8 heads",
        "",
        partial(fn.scaled_dot_product_attention, enable_gqa=True),
        q=f16(1, 32, 16, 128),
        k=f16(1, 8, 16384, 128),
        v=f16(1, 8, 16384, 128),
    ),
    attention(16, 4096, 40),
    attention(1, 4096, 512),
    attention(8, 2048, 256, "causal", "causal: true", is_causal=True),
    linear(4, 14336, 4096),
    linear(16, 14336, 4096),
    linear(32, 14336, 4096),
    linear(64, 14336, 4096),
    linear(300, 14336, 4096),
    linear(197, 3072, 768),
    linear(1500, 384, 1536),
]


def torch_us(own: Case) -> float:
    if not own.twin:
        return math.nan
    with torch.no_grad():
        work = partial(own.twin, *(operand.tensor() for operand in own.operands.values()))
        work()
        # These may wait for the host or use a stream of their own, which a CUDA graph cannot hold.
        is_eager = own.op in ("Nms", "RoiAlign", "IndexedLinear", "ScatterNd", "DeformConv2d")
        return (twins.kernels_us if is_eager else twins.replayed_us)(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--graphrun", type=Path, default=ROOT / "target/release/graphrun", metavar="PATH")
    parser.add_argument("--check", action="store_true", help="judge each against the CPU reference first")
    options = parser.parse_args()
    cases = [own for own in CASES if any(word in own.name for word in options.words)]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(8) as pool:
        paths = [Path(folder, f"{index}.ron") for index in range(len(cases))]
        for path, own in zip(paths, cases, strict=True):
            path.write_text(own.graph())

        def graphrun(*words: str | Path) -> str:
            return subprocess.run([options.graphrun, *words], check=True, stdout=subprocess.PIPE, text=True).stdout

        prepared = pool.map(lambda path: graphrun(path, *["--check"] * options.check), paths)
        print(f"{twins.describe()}\n\n| Op | graphrun | PyTorch |\n|---|--:|--:|")
        list(prepared)
        for path, own in zip(paths, cases, strict=True):
            ours, theirs = json.loads(graphrun("bench", path, "--json"))["gpu_us"], torch_us(own)
            print(f"| {own.name} | {ours:.0f} | {'' if math.isnan(theirs) else round(theirs)} |", flush=True)


if __name__ == "__main__":
    main()
