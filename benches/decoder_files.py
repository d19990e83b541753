"""GGUF files of published sizes, with random weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# For each block type: where its f16 scales lie, and values for them that give weights a deviation near 0.015.
SCALES = {
    "Q4_K": {0: 6.2e-5, 2: 4.6e-4},
    "Q6_K": {208: 1.1e-5},
    "Q8_0": {0: 2e-4},
    "Q4_0": {0: 3e-3},
    "IQ4_XS": {0: 1.2e-5},
    "IQ3_S": {0: 1e-4},
}
MAX_CONTEXT = 32768

Shapes = dict[str, tuple[int, ...]]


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
    architecture: str
    sizes: Sizes
    dtype: str
    # In every other layer, of V and the down projection.
    finer_dtype: str
    head_dtype: str


def attention(sizes: Sizes, kv_heads: int, head_size: int) -> Shapes:
    q_width, kv = sizes.heads * head_size, (kv_heads * head_size, sizes.width)
    return {"attn_q": (q_width, sizes.width), "attn_k": kv, "attn_v": kv, "attn_output": (sizes.width, q_width)}


def network(width: int, inner: int, suffix: str = "", stack: tuple[int, ...] = ()) -> Shapes:
    shapes = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    return {f"ffn_{name}{suffix}": (*stack, *shape) for name, shape in shapes.items()}


def mixture(sizes: Sizes) -> Shapes:
    return {"ffn_gate_inp": (sizes.experts, sizes.width)} | network(sizes.width, sizes.inner, "_exps", (sizes.experts,))


def vectors(length: int, *names: str) -> Shapes:
    return dict.fromkeys(names, (length,))


def llama_layer(sizes: Sizes, _: int) -> Shapes:
    usual = attention(sizes, sizes.kv_heads, sizes.head_size) | vectors(sizes.width, "attn_norm", "ffn_norm")
    return usual | (mixture(sizes) if sizes.experts else network(sizes.width, sizes.inner))


def qwen3_layer(sizes: Sizes, layer: int) -> Shapes:
    return llama_layer(sizes, layer) | vectors(sizes.head_size, "attn_q_norm", "attn_k_norm")


def gpt_oss_layer(sizes: Sizes, _: int) -> Shapes:
    matrices = attention(sizes, sizes.kv_heads, sizes.head_size) | mixture(sizes)
    biases = {f"{name}.bias": shape[:-1] for name, shape in matrices.items()}
    return matrices | biases | vectors(sizes.width, "attn_norm", "post_attention_norm") | {"attn_sinks": (sizes.heads,)}


def qwen35_layer(sizes: Sizes, layer: int) -> Shapes:
    width, inner, channels = sizes.width, 4096, 8192
    rest = mixture(sizes) | network(width, sizes.inner, "_shexp")
    rest |= vectors(width, "attn_norm", "post_attention_norm", "ffn_gate_inp_shexp")
    if layer % 4 == 3:
        rest |= attention(sizes, sizes.kv_heads, sizes.head_size) | vectors(
            sizes.head_size, "attn_q_norm", "attn_k_norm"
        )
        return rest | {"attn_q": (2 * sizes.heads * sizes.head_size, width)}
    rest |= {"attn_qkv": (channels, width), "attn_gate": (inner, width), "ssm_out": (width, inner)}
    rest |= {"ssm_conv1d": (channels, 4), "ssm_alpha": (32, width), "ssm_beta": (32, width)}
    return rest | vectors(32, "ssm_dt.bias", "ssm_a") | vectors(128, "ssm_norm")


def gemma4_layer(sizes: Sizes, layer: int) -> Shapes:
    kv_heads, head_size = (2, 512) if layer % 6 == 5 else (sizes.kv_heads, sizes.head_size)
    shapes = attention(sizes, kv_heads, head_size) | vectors(head_size, "attn_q_norm", "attn_k_norm")
    shapes |= network(sizes.width, 2112) | mixture(sizes) | {"ffn_down_exps.scale": (sizes.experts,)}
    norms = ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "ffn_gate_inp.scale"]
    return shapes | vectors(sizes.width, *norms, "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")


LAYERS = {
    "llama": llama_layer,
    "qwen3moe": qwen3_layer,
    "gpt-oss": gpt_oss_layer,
    "qwen35moe": qwen35_layer,
    "gemma4": gemma4_layer,
}


def keys(model: Model) -> dict[str, Any]:
    sizes, layers = model.sizes, range(model.sizes.layers)
    usual: dict[str, Any] = {
        "block_count": sizes.layers,
        "context_length": MAX_CONTEXT,
        "embedding_length": sizes.width,
        "feed_forward_length": sizes.inner,
        "attention.head_count": sizes.heads,
        "attention.head_count_kv": sizes.kv_heads,
        "attention.key_length": sizes.head_size,
        "attention.value_length": sizes.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "vocab_size": sizes.vocabulary,
    }
    if sizes.experts:
        usual |= {"expert_count": sizes.experts, "expert_used_count": sizes.chosen_experts}
        usual |= {"expert_feed_forward_length": sizes.inner}
    own: dict[str, dict[str, Any]] = {
        "gpt-oss": {"attention.sliding_window": 128},
        "qwen35moe": {
            "expert_shared_feed_forward_length": sizes.inner,
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": 4,
            "ssm.group_count": 16,
            "ssm.inner_size": 4096,
            "ssm.state_size": 128,
            "ssm.time_step_rank": 32,
        },
        "gemma4": {
            "attention.head_count_kv": [2 if layer % 6 == 5 else sizes.kv_heads for layer in layers],
            "attention.key_length": 512,
            "attention.key_length_swa": sizes.head_size,
            "attention.sliding_window": 1024,
            "attention.sliding_window_pattern": [layer % 6 != 5 for layer in layers],
            "attention.value_length": 512,
            "attention.value_length_swa": sizes.head_size,
            "embedding_length_per_layer_input": 0,
            "feed_forward_length": 2112,
            "final_logit_softcapping": 30.0,
            "rope.dimension_count": 512,
            "rope.dimension_count_swa": sizes.head_size,
        },
    }
    return usual | own.get(model.architecture, {})


def dtype_of(model: Model, layer: int, name: str, shape: tuple[int, ...]) -> str:
    if len(shape) == 1 or name.endswith(("bias", "gate_inp", "conv1d")):
        return "F32"
    if model.dtype == "MXFP4":
        return "MXFP4" if name.endswith("_exps") else "Q8_0"
    dtype = model.finer_dtype if layer % 2 and name.startswith(("attn_v", "ffn_down")) else model.dtype
    has_whole_blocks = shape[-1] % gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[dtype]][0] == 0
    return dtype if has_whole_blocks else "Q8_0"


def tensors(model: Model) -> Iterator[tuple[str, tuple[int, ...], str]]:
    table = (model.sizes.vocabulary, model.sizes.width)
    yield "token_embd.weight", table, dtype_of(model, 0, "token_embd", table)
    yield "output.weight", table, model.head_dtype
    yield "output_norm.weight", table[1:], "F32"
    if model.architecture == "gemma4":
        yield "rope_freqs.weight", (256,), "F32"
    for layer in range(model.sizes.layers):
        for name, shape in LAYERS[model.architecture](model.sizes, layer).items():
            suffix = "" if "." in name or name == "ssm_a" else ".weight"
            yield f"blk.{layer}.{name}{suffix}", shape, dtype_of(model, layer, name, shape)


@cache
def random_tensor(shape: tuple[int, ...], dtype: str) -> Any:
    random = np.random.default_rng(0)
    if dtype in ("F16", "F32"):
        return random.normal(0, 0.015, shape).astype(np.float16 if dtype == "F16" else np.float32)
    block_length, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[dtype]]
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // block_length, block_bytes), np.uint8)
    if dtype == "MXFP4":
        blocks[..., 0] = 127 - 8
    for offset, scale in SCALES.get(dtype, {}).items():
        blocks[..., offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def write(model: Model, path: Path) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    for key, value in keys(model).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{model.architecture}.{key}", value, kind)
    writer.add_tokenizer_model("none")
    for name, shape, dtype in tensors(model):
        is_gain = len(shape) == 1 and not name.endswith("bias")
        values = (
            np.full(shape, -1 if name.endswith("ssm_a") else 1, np.float32) if is_gain else random_tensor(shape, dtype)
        )
        writer.add_tensor(name, values, raw_dtype=gguf.GGMLQuantizationType[dtype])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
