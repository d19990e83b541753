"""GGUF files of published sizes, with random weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# For each block type: where its f16 scales lie, and values for them that give weights a deviation near 0.015.
SCALES = {"Q4_K": {0: 6.2e-5, 2: 4.6e-4}, "Q6_K": {208: 1.1e-5}, "Q8_0": {0: 2e-4}, "Q4_0": {0: 3e-3}, "IQ4_XS": {0: 1.2e-5}}
MAX_CONTEXT = 32768

Matrix = tuple[str, tuple[int, ...], str]


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    experts: int = 0
    chosen_experts: int = 0


@dataclass(frozen=True)
class Model:
    name: str
    sizes: Sizes
    dtype: str
    # In every other layer, of V and the down projection.
    finer_dtype: str
    head_dtype: str

    @property
    def architecture(self) -> str:
        return "qwen3moe" if self.sizes.experts else "llama"

    def matrices(self) -> Iterator[Matrix]:
        sizes, width = self.sizes, self.sizes.width
        q_width, kv_width = sizes.heads * sizes.head_size, sizes.kv_heads * sizes.head_size
        experts, suffix = ((sizes.experts,), "_exps") if sizes.experts else ((), "")
        yield "token_embd", (sizes.vocabulary, width), self.dtype
        yield "output", (sizes.vocabulary, width), self.head_dtype
        for layer in range(sizes.layers):
            mixed = self.finer_dtype if layer % 2 else self.dtype
            yield f"blk.{layer}.attn_q", (q_width, width), self.dtype
            yield f"blk.{layer}.attn_k", (kv_width, width), self.dtype
            yield f"blk.{layer}.attn_v", (kv_width, width), mixed
            yield f"blk.{layer}.attn_output", (width, q_width), self.dtype
            yield f"blk.{layer}.ffn_gate{suffix}", (*experts, sizes.inner, width), self.dtype
            yield f"blk.{layer}.ffn_up{suffix}", (*experts, sizes.inner, width), self.dtype
            yield f"blk.{layer}.ffn_down{suffix}", (*experts, width, sizes.inner), mixed
            if sizes.experts:
                yield f"blk.{layer}.ffn_gate_inp", (sizes.experts, width), "F32"

    def norms(self) -> Iterator[tuple[str, int]]:
        yield "output", self.sizes.width
        for layer in range(self.sizes.layers):
            yield from ((f"blk.{layer}.{half}", self.sizes.width) for half in ("attn", "ffn"))
            if self.sizes.experts:
                yield from ((f"blk.{layer}.attn_{operand}", self.sizes.head_size) for operand in "qk")

    def counts(self) -> dict[str, int]:
        sizes = self.sizes
        of_experts = {
            "expert_count": sizes.experts,
            "expert_used_count": sizes.chosen_experts,
            "expert_feed_forward_length": sizes.inner,
        }
        return (of_experts if sizes.experts else {}) | {
            "block_count": sizes.layers,
            "context_length": MAX_CONTEXT,
            "embedding_length": sizes.width,
            "feed_forward_length": sizes.inner,
            "attention.head_count": sizes.heads,
            "attention.head_count_kv": sizes.kv_heads,
            "attention.key_length": sizes.head_size,
            "attention.value_length": sizes.head_size,
            "vocab_size": sizes.vocabulary,
        }


@cache
def random_matrix(shape: tuple[int, ...], dtype: str) -> Any:
    random = np.random.default_rng(0)
    if dtype not in SCALES:
        return random.normal(0, 0.015, shape).astype(np.float16 if dtype == "F16" else np.float32)
    block_length, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[dtype]]
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // block_length, block_bytes), np.uint8)
    for offset, scale in SCALES[dtype].items():
        blocks[..., offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def write(model: Model, path: Path) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    for key, count in model.counts().items():
        writer.add_uint32(f"{model.architecture}.{key}", count)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    for name, shape, dtype in model.matrices():
        writer.add_tensor(f"{name}.weight", random_matrix(shape, dtype), raw_dtype=gguf.GGMLQuantizationType[dtype])
    for name, length in model.norms():
        writer.add_tensor(f"{name}_norm.weight", np.ones(length, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
