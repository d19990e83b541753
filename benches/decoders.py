#!/usr/bin/env python3
"""Times decoders beside llama.cpp's Vulkan backend, and prints a table in tokens a second.

    cargo build --release && benches/decoders.py [--llama-bench PATH] [--check] [WORD...] [-- FLAG...]

It takes the models whose names hold one of the words. Their weights are random, and are written to the temporary
folder: 22 GB for the largest. Flags after `--` go to graphrun. Needs numpy and gguf.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from decoder_files import Model, Sizes, write
from rows import ROOT


class Work(NamedTuple):
    tokens: int
    # That of the first token. llama.cpp decodes 64 in a row, so a single token stands in their middle.
    depth: int = 0
    matrix_units: str = "all"


NARROWING = {
    "all": {},
    "khr": {"GGML_VK_DISABLE_COOPMAT2": "1"},
    "none": {"GGML_VK_DISABLE_COOPMAT2": "1", "GGML_VK_DISABLE_COOPMAT": "1"},
}
LLAMA_8B = Sizes(32, 4096, 14336, 32, 8, 128, 128256)
LLAMA_3B = Sizes(28, 3072, 8192, 24, 8, 128, 128256)
QWEN_30B = Sizes(48, 2048, 768, 32, 4, 128, 151936, experts=128, chosen_experts=8)
QWEN_35B = Sizes(40, 2048, 512, 16, 2, 256, 248320, experts=256, chosen_experts=8)
GEMMA_26B = Sizes(30, 2816, 704, 16, 8, 256, 262144, experts=128, chosen_experts=8)
GPT_OSS_20B = Sizes(24, 2880, 2880, 64, 8, 64, 201088, experts=32, chosen_experts=4)
TOKEN, LATE_TOKEN, PROMPT, PLAIN_PROMPT = Work(1), Work(1, 16384), Work(512), Work(512, matrix_units="none")
MORE_WORKS = [Work(16, 4096), Work(512, 4096), Work(512, matrix_units="khr"), Work(1, matrix_units="none")]
MODELS = {
    Model("Llama 8B, Q4_K_M", "llama", LLAMA_8B, "Q4_K", "Q6_K", "Q6_K"): [
        TOKEN,
        LATE_TOKEN,
        PROMPT,
        *MORE_WORKS,
        PLAIN_PROMPT,
    ],
    Model("Llama 8B, IQ4_XS", "llama", LLAMA_8B, "IQ4_XS", "IQ4_XS", "Q6_K"): [TOKEN],
    Model("Llama 8B, Q8_0", "llama", LLAMA_8B, "Q8_0", "Q8_0", "Q8_0"): [TOKEN],
    Model("Llama 3B, Q4_0", "llama", LLAMA_3B, "Q4_0", "Q4_0", "Q6_K"): [TOKEN, PLAIN_PROMPT],
    Model("Qwen3-30B-A3B, Q4_K_M", "qwen3moe", QWEN_30B, "Q4_K", "Q6_K", "Q6_K"): [TOKEN, LATE_TOKEN],
    Model("Llama 8B, IQ3_S", "llama", LLAMA_8B, "IQ3_S", "IQ3_S", "Q6_K"): [TOKEN, PROMPT],
    Model("Qwen3.5-35B-A3B, Q4_K_M", "qwen35moe", QWEN_35B, "Q4_K", "Q6_K", "Q6_K"): [TOKEN, PROMPT],
    Model("Gemma 4 26B-A4B, Q4_K_M", "gemma4", GEMMA_26B, "Q4_K", "Q6_K", "Q6_K"): [TOKEN, PROMPT],
    Model("gpt-oss-20b, MXFP4", "gpt-oss", GPT_OSS_20B, "MXFP4", "MXFP4", "Q8_0"): [TOKEN, PROMPT],
    Model("SmolLM2-135M, F16", "llama", Sizes(30, 576, 1536, 9, 3, 64, 49152), "F16", "F16", "F16"): [TOKEN],
}


def output_of(*words: object, environment: dict[str, str] | None = None) -> str:
    command, variables = [str(word) for word in words], os.environ | (environment or {})
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=variables).stdout


def llama_rate(llama_bench: Path, path: Path, work: Work) -> float:
    counts = ["-p", 0, "-n", 64] if work.tokens == 1 else ["-p", work.tokens, "-n", 0]
    flags = ["-fa", 1, *counts, "-d", work.depth, "-r", 4, "-o", "json"]
    [test] = json.loads(output_of(llama_bench, "-m", path, *flags, environment=NARROWING[work.matrix_units]))
    return float(statistics.median(test["samples_ts"]))


def arguments(path: Path, work: Work) -> list[object]:
    start = work.depth + (32 if work.tokens == 1 else 0)
    sizes = {"tokens": work.tokens, "start": start, "context": max(work.depth, 4096) + 512}
    # Like llama.cpp's, the tokens are random, and so choose different experts.
    ids = path.with_name(f"ids_{'_'.join(map(str, work))}.npy")
    np.save(ids, np.random.default_rng(0).integers(0, 32000, (1, work.tokens), np.int32))
    flags = ["-i", f"ids={ids}", "--float", "F16", "--matrix-units", work.matrix_units]
    return [path, *flags, *(f"--set={name}={size}" for name, size in sizes.items())]


def run(model: Model, path: Path, options: argparse.Namespace, flags: list[str]) -> None:
    write(model, path)
    if model.architecture.startswith("qwen35"):
        flags = [*flags, "--set=timing=true"]
    # Two layers have most kinds of step. This also builds the pipelines.
    with ThreadPoolExecutor() as pool:
        first_run = [*flags, "--set=layers=2", *["--check"] * options.check]
        list(pool.map(lambda work: output_of(options.graphrun, *arguments(path, work), *first_run), MODELS[model]))
    for work in MODELS[model]:
        bench = json.loads(output_of(options.graphrun, "bench", *arguments(path, work), *flags, "--json"))
        rate = work.tokens * 1e6 / bench["wall_us"]
        peer = llama_rate(options.llama_bench, path, work) if options.llama_bench else None
        compared = f"{peer:.0f} | {rate / peer:.2f}" if peer else " | "
        loading = path.stat().st_size / bench["transfer_ms"] / 1e6
        print(f"| {model.name} | {' | '.join(map(str, work))} | {rate:.0f} | {compared} | {loading:.1f} |", flush=True)


def main(words: list[str]) -> None:
    cut = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--graphrun", type=Path, default=ROOT / "target/release/graphrun", metavar="PATH")
    parser.add_argument("--llama-bench", type=Path, metavar="PATH", help="llama.cpp's, built for Vulkan")
    parser.add_argument("--check", action="store_true", help="judge two layers against the CPU reference first")
    options = parser.parse_args(words[:cut])
    print("| Model | Tokens | Position | Matrix units | graphrun | llama.cpp | Ratio | Loading, GB/s |")
    print("|---|--:|--:|---|--:|--:|--:|--:|")
    for model in (model for model in MODELS if any(word in model.name for word in options.words)):
        with tempfile.TemporaryDirectory() as folder:
            run(model, Path(folder, "model.gguf"), options, words[cut + 1 :])


if __name__ == "__main__":
    main(sys.argv[1:])
