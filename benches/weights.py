"""Random f16 weights with the names and shapes of the published models, so that nothing is downloaded."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

# A tensor's name and shape, and the mean and deviation of its values.
Spec = tuple[str, tuple[int, ...], float, float]


def matrix(name: str, *shape: int, bias: bool = False, gain: float = 1.0) -> Iterator[Spec]:
    """A weight that multiplies the spread of its input by `gain`, so that f16 neither overflows nor fades."""
    yield f"{name}.weight", shape, 0.0, gain / math.sqrt(math.prod(shape[1:]))
    if bias:
        yield f"{name}.bias", shape[:1], 0.0, 0.02


def norm(name: str, width: int, bias: bool = True) -> Iterator[Spec]:
    yield f"{name}.weight", (width,), 1.0, 0.05
    if bias:
        yield f"{name}.bias", (width,), 0.0, 0.05


def resnet18() -> Iterator[Spec]:
    def conv(name: str, norm_name: str, filters: int, channels: int, kernel: int) -> Iterator[Spec]:
        yield from matrix(name, filters, channels, kernel, kernel)
        yield from norm(norm_name, filters)
        yield f"{norm_name}.running_mean", (filters,), 0.0, 0.05
        yield f"{norm_name}.running_var", (filters,), 1.0, 0.05

    yield from conv("conv1", "bn1", 64, 3, 7)
    channels = 64
    for stage, filters in enumerate([64, 128, 256, 512], start=1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            yield from conv(f"{block}.conv1", f"{block}.bn1", filters, channels, 3)
            yield from conv(f"{block}.conv2", f"{block}.bn2", filters, filters, 3)
            if filters != channels:
                yield from conv(f"{block}.downsample.0", f"{block}.downsample.1", filters, channels, 1)
            channels = filters
    yield from matrix("fc", 1000, 512, bias=True)


def minilm() -> Iterator[Spec]:
    hidden, inner = 384, 1536
    for table, count in [("word", 30522), ("position", 512), ("token_type", 2)]:
        yield from matrix(f"embeddings.{table}_embeddings", count, hidden)
    yield from norm("embeddings.LayerNorm", hidden)
    for layer in (f"encoder.layer.{index}" for index in range(6)):
        for projection in ("self.query", "self.key", "self.value", "output.dense"):
            yield from matrix(f"{layer}.attention.{projection}", hidden, hidden, bias=True)
        yield from norm(f"{layer}.attention.output.LayerNorm", hidden)
        yield from matrix(f"{layer}.intermediate.dense", inner, hidden, bias=True)
        yield from matrix(f"{layer}.output.dense", hidden, inner, bias=True)
        yield from norm(f"{layer}.output.LayerNorm", hidden)


def smollm2() -> Iterator[Spec]:
    hidden, inner, kv, layers = 576, 1536, 192, 30
    # Each half of a layer adds to the residual stream, so together they should add about as much as it holds.
    branch = 1 / math.sqrt(2 * layers)
    yield "model.embed_tokens.weight", (49152, hidden), 0.0, 0.5
    for layer in (f"model.layers.{index}" for index in range(layers)):
        yield from norm(f"{layer}.input_layernorm", hidden, bias=False)
        for projection, width in [("q", hidden), ("k", kv), ("v", kv)]:
            yield from matrix(f"{layer}.self_attn.{projection}_proj", width, hidden)
        yield from matrix(f"{layer}.self_attn.o_proj", hidden, hidden, gain=branch)
        yield from norm(f"{layer}.post_attention_layernorm", hidden, bias=False)
        yield from matrix(f"{layer}.mlp.gate_proj", inner, hidden)
        yield from matrix(f"{layer}.mlp.up_proj", inner, hidden)
        yield from matrix(f"{layer}.mlp.down_proj", hidden, inner, gain=branch)
    yield from norm("model.norm", hidden, bias=False)


MODELS: dict[str, Callable[[], Iterator[Spec]]] = {"resnet18": resnet18, "minilm": minilm, "smollm2": smollm2}


def generate(model: str, folder: Path) -> None:
    """Writes `folder/model.safetensors`, unless an earlier run has."""
    path = folder / f"{model}.safetensors"
    if path.exists():
        return
    random = np.random.default_rng(0)
    tensors = {
        name: (random.standard_normal(shape, dtype=np.float32) * deviation + mean).astype(np.float16)
        for name, shape, mean, deviation in MODELS[model]()
    }
    folder.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    save_file(tensors, partial)
    partial.replace(path)
