#!/usr/bin/env python3
"""Measures what `quantise_prompts` costs a published model, beside what its weights' own quantisation costs.

    cargo build --release && benches/prompt_rounding.py FOLDER [-- FLAG...]

FOLDER has a Llama as Transformers saves it, such as HuggingFaceTB/SmolLM2-135M-Instruct. The figures are mean KL
divergences of the next token, over a passage of this project's manual. Flags after `--` go to graphrun.
Needs numpy, gguf, ml_dtypes, safetensors and tokenizers below 1.0.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (it teaches NumPy bf16)
import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from rows import ROOT

TOKENS = 256
COUNTS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
}


def convert(folder: Path, path: Path, dtype: gguf.GGMLQuantizationType) -> None:
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    for key, source in COUNTS.items():
        writer.add_uint32(f"llama.{key}", config[source])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for source, stored in load_file(folder / "model.safetensors").items():
        name, values = str(names.get_name(source, [".weight"])), stored.astype(np.float32)
        if "attn_q" in name or "attn_k" in name:
            # GGUF's rope turns neighbours, and not the halves of a head.
            values = values.reshape(-1, 2, head_size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 2 and name.startswith("blk."):
            writer.add_tensor(name, gguf.quantize(values, dtype), raw_dtype=dtype)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def graph_of_all_positions(work: Path) -> Path:
    shutil.copytree(ROOT / "graphs/lib", work / "lib")
    shared = work / "lib/decoder.ron"
    shared.write_text(shared.read_text().replace('RmsNorm(x: "row"', 'RmsNorm(x: "decoder"'))
    return Path(shutil.copy(ROOT / "graphs/llama.ron", work))


def divergence(p: Any, q: Any) -> float:
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def main(words: list[str]) -> None:
    cut = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--graphrun", type=Path, default=ROOT / "target/release/graphrun", metavar="PATH")
    options = parser.parse_args(words[:cut])
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    ids = tokenizer.encode((ROOT / "docs/checking.md").read_text()).ids[:TOKENS]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        graph = graph_of_all_positions(work)
        np.save(work / "ids.npy", np.array([ids], np.int32))

        def log_probabilities(dtype: str, quantises: str) -> Any:
            convert(options.folder, work / "model.gguf", gguf.GGMLQuantizationType[dtype])
            files = ["--weights", f"model={work}/model.gguf", "-i", f"ids={work}/ids.npy", "-o", f"logits={work}/y.npy"]
            flags = ["--float", "F16", "--matrix-units", "none", "--set", f"quantise_prompts={quantises}"]
            command = [options.graphrun, graph, *files, *flags, *words[cut + 1 :]]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            logits = np.load(work / "y.npy").astype(np.float64)
            return logits - np.logaddexp.reduce(logits, -1, keepdims=True)

        exact = log_probabilities("F16", "false")
        print("| Weights | Their own cost | That of rounding the prompt | Ratio |\n|---|--:|--:|--:|")
        for dtype in ("Q4_0", "Q5_1"):
            plain, rounded = log_probabilities(dtype, "false"), log_probabilities(dtype, "true")
            of_weights, of_prompt = divergence(exact, plain), divergence(plain, rounded)
            print(f"| {dtype} | {of_weights:.4f} | {of_prompt:.4f} | {of_prompt / of_weights:.3f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
