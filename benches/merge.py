#!/usr/bin/env python3
"""Times `graphrun merge` beside PEFT's load, merge and save, on a synthetic BF16 Llama with a LoRA on every projection.

Each contender runs in its own process, which gives its wall time and peak resident memory. Needs Linux or macOS,
torch, transformers and peft, and room for three copies of the model.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

RANK = 16
VOCABULARY = 32000
HEAD_SIZE = 128
LAYERS_PER_SHARD = 16
# Twice the largest step between neighbouring BF16 values, relative to their size.
TOLERANCE = 2**-6


@dataclass
class Measurement:
    name: str
    seconds: float
    peak_rss_mib: float


def projections(hidden: int) -> dict[str, tuple[int, int]]:
    wide, narrow = 4 * hidden, max(hidden // 4, HEAD_SIZE)
    return {
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (narrow, hidden),
        "self_attn.v_proj": (narrow, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (wide, hidden),
        "mlp.up_proj": (wide, hidden),
        "mlp.down_proj": (hidden, wide),
    }


def make_inputs(folder: Path, gigabytes: float, hidden: int) -> None:
    """Writes `base` and `adapter`. Weights are windows into one pool of noise, which is quick to make."""
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    shapes = projections(hidden)
    layer_bytes = 2 * sum(rows * columns for rows, columns in shapes.values())
    layers = max(1, math.ceil((gigabytes * 1e9 - 4 * VOCABULARY * hidden) / layer_bytes))
    slack = 1 << 16
    pool = (0.02 * torch.randn(max(VOCABULARY, 4 * hidden) * hidden + slack)).bfloat16()

    def noise(*shape: int) -> torch.Tensor:
        start = int(torch.randint(slack, ()))
        return pool[start : start + math.prod(shape)].reshape(shape).clone()

    base, adapter = folder / "base", folder / "adapter"
    base.mkdir()
    adapter.mkdir()
    weight_map: dict[str, str] = {}
    factors = {}
    shard = {name: noise(VOCABULARY, hidden) for name in ("model.embed_tokens.weight", "lm_head.weight")}
    shard["model.norm.weight"] = noise(hidden)
    for layer in range(layers):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            shard[f"model.layers.{layer}.{norm}.weight"] = noise(hidden)
        for name, (rows, columns) in shapes.items():
            module = f"model.layers.{layer}.{name}"
            shard[f"{module}.weight"] = noise(rows, columns)
            factors[f"base_model.model.{module}.lora_A.weight"] = noise(RANK, columns)
            factors[f"base_model.model.{module}.lora_B.weight"] = noise(rows, RANK)
        if (layer + 1) % LAYERS_PER_SHARD == 0 or layer + 1 == layers:
            file = f"model-{layer // LAYERS_PER_SHARD + 1:05}.safetensors"
            save_file(shard, base / file, metadata={"format": "pt"})
            weight_map |= dict.fromkeys(shard, file)
            shard = {}

    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": VOCABULARY,
        "hidden_size": hidden,
        "intermediate_size": shapes["mlp.up_proj"][0],
        "num_hidden_layers": layers,
        "num_attention_heads": hidden // HEAD_SIZE,
        "num_key_value_heads": shapes["self_attn.k_proj"][0] // HEAD_SIZE,
        "tie_word_embeddings": False,
    }
    targets = [name.split(".")[1] for name in shapes]
    lora = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "target_modules": targets}
    (base / "config.json").write_text(json.dumps(config))
    (base / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    (adapter / "adapter_config.json").write_text(json.dumps(lora))
    save_file(factors, adapter / "adapter_model.safetensors")


def merge_with_peft(folder: Path, device: str) -> None:
    """Prints the seconds that it takes once the imports are done."""
    import torch
    from peft import PeftModel
    from transformers import LlamaForCausalLM

    started = time.perf_counter()
    model = LlamaForCausalLM.from_pretrained(folder / "base", dtype=torch.bfloat16, device_map=device)
    adapted = PeftModel.from_pretrained(model, folder / "adapter", torch_device=device)
    adapted.merge_and_unload().save_pretrained(folder / "peft")
    # graphrun waits for the disk too.
    os.sync()
    print(time.perf_counter() - started)


def compare(folder: Path) -> None:
    """Prints the largest difference between the two results, relative to the largest value of its tensor."""
    from safetensors.torch import load_file

    ours, theirs = (
        {name: tensor for shard in (folder / side).glob("*.safetensors") for name, tensor in load_file(shard).items()}
        for side in ("graphrun", "peft")
    )
    if ours.keys() != theirs.keys():
        sys.exit(f"the results hold different tensors: {sorted(ours.keys() ^ theirs.keys())}")
    print(max(float((ours[name] - theirs[name]).abs().max() / theirs[name].abs().max()) for name in ours))


def measure(name: str, command: list[str]) -> tuple[Measurement, str]:
    """Runs a command, and gives its standard output too."""
    # Otherwise this command would compete with the writing out of the last one's files.
    os.sync()
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{name} failed with status {process.returncode}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Measurement(name, time.perf_counter() - started, usage.ru_maxrss * unit / 2**20), output


def benchmark(args: argparse.Namespace, folder: Path) -> None:
    # A child starts with its parent's peak memory, so all the heavy steps run in children.
    def step(name: str) -> list[str]:
        return [sys.executable, __file__, *sys.argv[1:], "--step", name, "--folder", str(folder)]

    subprocess.run(step("make"), check=True)
    gigabytes = sum(file.stat().st_size for file in (folder / "base").iterdir()) / 1e9
    merge = [args.graphrun, "merge", f"{folder}/base", "--adapter", f"{folder}/adapter", "-o", f"{folder}/graphrun"]
    first, _ = measure("graphrun, first run", merge)
    shutil.rmtree(folder / "graphrun")
    second, summary = measure("graphrun, second run", merge)
    whole, seconds = measure(f"PEFT on {args.peft_device}, whole process", step("peft"))
    work = Measurement(f"PEFT on {args.peft_device}, without imports", float(seconds.split()[-1]), whole.peak_rss_mib)
    difference = float(subprocess.run(step("compare"), check=True, stdout=subprocess.PIPE).stdout)

    rows = [first, second, whole, work]
    if args.json:
        print(json.dumps({"gigabytes": gigabytes, "difference": difference, "runs": [asdict(row) for row in rows]}))
    else:
        print(f"{summary}\n| {gigabytes:.2f} GB model | seconds | peak RSS, MiB |\n|---|--:|--:|")
        for row in rows:
            print(f"| {row.name} | {row.seconds:.2f} | {row.peak_rss_mib:.0f} |")
        print(f"\nlargest relative difference between the results: {difference:.1e}")
    if not difference <= TOLERANCE:
        sys.exit("the results differ by more than BF16 rounding explains")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphrun", default="target/release/graphrun", help="the binary to time")
    parser.add_argument("--gigabytes", type=float, default=4.0, help="the least size of the model")
    parser.add_argument("--hidden", type=int, default=2048, help="its hidden size, a multiple of 512")
    parser.add_argument("--peft-device", default="cpu", help="where PEFT merges: cpu or cuda")
    parser.add_argument("--folder", type=Path, help="where to put the temporary files")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--step", choices=["make", "peft", "compare"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    match args.step:
        case "make":
            make_inputs(args.folder, args.gigabytes, args.hidden)
        case "peft":
            merge_with_peft(args.folder, args.peft_device)
        case "compare":
            compare(args.folder)
        case _:
            with tempfile.TemporaryDirectory(dir=args.folder) as folder:
                benchmark(args, Path(folder))


if __name__ == "__main__":
    main()
