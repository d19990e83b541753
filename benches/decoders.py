#!/usr/bin/env python3
"""Times Llama-shaped decoders beside llama.cpp's Vulkan backend, and prints a table in tokens a second.

    cargo build --release && benches/decoders.py [--llama-bench PATH] [--check] [WORD...] [-- FLAG...]

It takes the models whose names hold one of the words. Their weights are random, and are written to the temporary
folder: 8.5 GB for the largest. Flags after `--` go to graphrun. Needs numpy and gguf.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from rows import ROOT

CONTEXT = 4608
# For each block type: where its f16 scales lie, and values for them that give weights a deviation near 0.015.
SCALES = {"Q4_K": {0: 6.2e-5, 2: 4.6e-4}, "Q6_K": {208: 1.1e-5}, "Q8_0": {0: 2e-4}}


@dataclass(frozen=True)
class Model:
    name: str
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    vocabulary: int
    dtype: str
    # Of the head and, in every other layer, of V and the down projection.
    finer_dtype: str
    # Tokens at a time, and the position of the first.
    works: tuple[tuple[int, int], ...]

    def matrices(self) -> Iterator[tuple[str, int, int, str]]:
        width, kv_width = self.width, self.width // self.heads * self.kv_heads
        yield "token_embd", self.vocabulary, width, self.dtype
        yield "output", self.vocabulary, width, self.finer_dtype
        for layer in range(self.layers):
            mixed = self.finer_dtype if layer % 2 else self.dtype
            yield f"blk.{layer}.attn_q", width, width, self.dtype
            yield f"blk.{layer}.attn_k", kv_width, width, self.dtype
            yield f"blk.{layer}.attn_v", kv_width, width, mixed
            yield f"blk.{layer}.attn_output", width, width, self.dtype
            yield f"blk.{layer}.ffn_gate", self.inner, width, self.dtype
            yield f"blk.{layer}.ffn_up", self.inner, width, self.dtype
            yield f"blk.{layer}.ffn_down", width, self.inner, mixed


LLAMA_8B = (32, 4096, 14336, 32, 8, 128256)
MANY_WORKS = ((1, 32), (1, 4096), (16, 0), (16, 4096), (512, 0), (512, 4096))
MODELS = [
    Model("Llama 8B, Q4_K_M", *LLAMA_8B, "Q4_K", "Q6_K", MANY_WORKS),
    Model("Llama 8B, Q8_0", *LLAMA_8B, "Q8_0", "Q8_0", ((1, 32),)),
    Model("SmolLM2-135M, F16", 30, 576, 1536, 9, 3, 49152, "F16", "F16", ((1, 32),)),
]


@cache
def random_matrix(rows: int, columns: int, dtype: str) -> Any:
    random = np.random.default_rng(0)
    if dtype == "F16":
        return random.normal(0, 0.015, (rows, columns)).astype(np.float16)
    block_length, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[dtype]]
    blocks = random.integers(0, 256, (rows, columns // block_length, block_bytes), np.uint8)
    for offset, scale in SCALES[dtype].items():
        blocks[..., offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def write(model: Model, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    counts = {
        "block_count": model.layers,
        "context_length": CONTEXT,
        "embedding_length": model.width,
        "feed_forward_length": model.inner,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.kv_heads,
        "vocab_size": model.vocabulary,
    }
    for key, count in counts.items():
        writer.add_uint32(f"llama.{key}", count)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    for name, rows, columns, dtype in model.matrices():
        matrix = random_matrix(rows, columns, dtype)
        writer.add_tensor(f"{name}.weight", matrix, raw_dtype=gguf.GGMLQuantizationType[dtype])
    for name in ["output", *(f"blk.{layer}.{half}" for layer in range(model.layers) for half in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(model.width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def output_of(*words: object) -> str:
    return subprocess.run([str(word) for word in words], check=True, stdout=subprocess.PIPE, text=True).stdout


def llama_rates(llama_bench: Path, model: Model, path: Path) -> dict[tuple[int, bool], float]:
    """llama.cpp's tokens a second, by the tokens at a time and whether they come late. It decodes 64 in a row."""
    prompts = ",".join({str(tokens) for tokens, _ in model.works if tokens > 1}) or "0"
    depths = "0,4096" if any(position == 4096 for _, position in model.works) else "0"
    flags = ["-fa", 1, "-p", prompts, "-n", 64, "-d", depths, "-r", 4, "-o", "json"]
    tests = json.loads(output_of(llama_bench, "-m", path, *flags))
    return {(test["n_prompt"] or 1, test["n_depth"] > 0): statistics.median(test["samples_ts"]) for test in tests}


def run(model: Model, path: Path, options: argparse.Namespace, flags: list[str]) -> None:
    def arguments(work: tuple[int, int]) -> list[object]:
        sizes = [f"--set={name}={value}" for name, value in zip(("tokens", "start"), work, strict=True)]
        model_flags = ["--weights", f"model={path}", "--float", "F16", f"--set=context={CONTEXT}"]
        return [ROOT / "graphs/llama.ron", *model_flags, *sizes, *flags]

    write(model, path)
    # Two layers have every kind of step. This also builds the pipelines.
    with ThreadPoolExecutor() as pool:
        first_run = ["--set=layers=2", *["--check"] * options.check]
        list(pool.map(lambda work: output_of(options.graphrun, *arguments(work), *first_run), model.works))
    theirs = llama_rates(options.llama_bench, model, path) if options.llama_bench else {}
    for tokens, position in model.works:
        bench = json.loads(output_of(options.graphrun, "bench", *arguments((tokens, position)), "--json"))
        rate, peer = tokens * 1e6 / bench["wall_us"], theirs.get((tokens, position >= 4096))
        compared = f"{peer:.0f} | {rate / peer:.2f}" if peer else " | "
        loading = path.stat().st_size / bench["transfer_ms"] / 1e6
        print(f"| {model.name} | {tokens} | {position} | {rate:.0f} | {compared} | {loading:.1f} |", flush=True)


def main(words: list[str]) -> None:
    cut = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--graphrun", type=Path, default=ROOT / "target/release/graphrun", metavar="PATH")
    parser.add_argument("--llama-bench", type=Path, metavar="PATH", help="llama.cpp's, built for Vulkan")
    parser.add_argument("--check", action="store_true", help="judge two layers against the CPU reference first")
    options = parser.parse_args(words[:cut])
    print("| Model | Tokens | Position | graphrun | llama.cpp | Ratio | Loading, GB/s |\n|---|--:|--:|--:|--:|--:|--:|")
    for model in (model for model in MODELS if any(word in model.name for word in options.words)):
        with tempfile.TemporaryDirectory() as folder:
            run(model, Path(folder, "model.gguf"), options, words[cut + 1 :])


if __name__ == "__main__":
    main(sys.argv[1:])
