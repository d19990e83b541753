"""Each row's work in PyTorch on CUDA, and how it is timed.

PyTorch gets its best case: convolutions are channels-last and autotuned, and the merge is in place.
"""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file
from torch.nn import functional
from transformers import BertConfig, BertModel

from rows import Row

Work = Callable[[], torch.Tensor]
DTYPES = {None: torch.float32, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
BATCHES = 5
BATCH_US = 4000


@dataclass(frozen=True)
class Setup:
    """What a twin builds its tensors from."""

    row: Row
    weights: Path
    device: str = "cuda"

    def sizes(self, *names: str) -> list[int]:
        return [self.row.params[name] for name in names]

    def normal(self, *shape: int, std: float = 1.0, dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=dtype or DTYPES[self.row.dtype]) * std

    def load(self, model: torch.nn.Module) -> None:
        """Gives `model` the weights that graphrun reads."""
        model.load_state_dict(load_file(self.weights / f"{self.row.model}.safetensors"))
        model.eval().to(self.device, DTYPES[self.row.dtype])


def linear(setup: Setup) -> Work:
    m, n, k = setup.sizes("m", "n", "k")
    x, w = setup.normal(m, k), setup.normal(n, k, std=k**-0.5)
    return lambda: functional.linear(x, w)


def widen(setup: Setup) -> Work:
    x = setup.normal(*setup.sizes("rows", "cols"), dtype=torch.bfloat16)
    return lambda: x.float()


def widen_transposed(setup: Setup) -> Work:
    x = setup.normal(*setup.sizes("rows", "cols"), dtype=torch.bfloat16)
    return lambda: x.T.to(torch.float32, memory_format=torch.contiguous_format)


def lora_merge(setup: Setup) -> Work:
    rows, cols, rank = setup.sizes("rows", "cols", "rank")
    w = setup.normal(rows, cols, dtype=torch.bfloat16)
    a, b = (setup.normal(*shape, std=0.02, dtype=torch.bfloat16) for shape in [(rank, cols), (rows, rank)])
    return lambda: w.addmm_(b, a, alpha=32 / rank)


def chain(setup: Setup) -> Work:
    rounds, rows, width = setup.sizes("rounds", "rows", "width")
    first, weights = setup.normal(rows, width), setup.normal(rounds, width, width, std=width**-0.5).unbind()

    def work() -> torch.Tensor:
        x = first
        for w in weights:
            x = torch.tanh(x @ w)
        return x

    return work


def image_and_filters(setup: Setup) -> tuple[torch.Tensor, torch.Tensor]:
    batch, channels, size = setup.sizes("batch", "channels", "size")
    return setup.normal(batch, channels, size, size), setup.normal(channels, channels, 3, 3, std=(9 * channels) ** -0.5)


def conv(setup: Setup) -> Work:
    x, w = (tensor.contiguous(memory_format=torch.channels_last) for tensor in image_and_filters(setup))
    return lambda: functional.conv2d(x, w, padding=1)


def deform(setup: Setup) -> Work:
    x, w = image_and_filters(setup)
    batch, size = setup.sizes("batch", "size")
    offset, mask = setup.normal(batch, 18, size, size, std=1.5), setup.normal(batch, 9, size, size).uniform_()
    return lambda: torchvision.ops.deform_conv2d(x, offset, w, padding=1, mask=mask)


def attention(setup: Setup) -> Work:
    q, k, v = (setup.normal(1, *setup.sizes("heads", "tokens", "d")) for _ in range(3))
    return lambda: functional.scaled_dot_product_attention(q, k, v)


def resnet18(setup: Setup) -> Work:
    batch, h, w = setup.sizes("batch", "h", "w")
    model = torchvision.models.resnet18()
    setup.load(model)
    model.to(memory_format=torch.channels_last)
    image = setup.normal(batch, 3, h, w).contiguous(memory_format=torch.channels_last)
    return lambda: model(image)


def minilm(setup: Setup) -> Work:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    model = BertModel(BertConfig.from_dict(sizes), add_pooling_layer=False)
    setup.load(model)
    ids = torch.randint(1000, 30000, setup.sizes("batch", "tokens"), device=setup.device)
    mask = torch.ones_like(ids, dtype=torch.bool)

    def work() -> torch.Tensor:
        # The model's own `forward` may read the mask on the host, which a CUDA graph cannot capture.
        hidden = model.encoder(model.embeddings(input_ids=ids), attention_mask=mask[:, None, None, :])[0]
        return functional.normalize((hidden * mask[..., None]).sum(1, dtype=torch.float32))

    return work


TWINS: dict[str, Callable[[Setup], Work]] = {
    twin.__name__: twin
    for twin in (linear, widen, widen_transposed, lora_merge, chain, conv, deform, attention, resnet18, minilm)
}


def describe() -> str:
    """Starts CUDA, and says what it runs on."""
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("highest")
    return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"


def median_us(call: Callable[[], object]) -> float:
    """The time of one call by CUDA events: the median over batches of calls made back to back."""

    def batch(calls: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize()
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000 / calls

    calls = math.ceil(BATCH_US / batch(2))
    return statistics.median(batch(calls) for _ in range(BATCHES))


def replayed_us(work: Work) -> float:
    """The time of `work` as a CUDA graph."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return median_us(graph.replay)


def kernels_us(work: Work, calls: int = 10) -> float:
    """The summed time of the kernels that `work` launches, without the gaps between them."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    if not kernels:
        raise RuntimeError("the profiler saw no kernels")
    return float(sum(kernel.time_range.elapsed_us() for kernel in kernels)) / calls


def measure(row: Row, weights: Path) -> tuple[float, float]:
    """PyTorch's time for `row` without the cost of launching from Python, and its eager time."""
    assert row.twin
    with torch.no_grad():
        work = TWINS[row.twin](Setup(row, weights))
        work()
        eager = median_us(work)
        # As a CUDA graph, torchvision's deformable convolution gives no believable time.
        return (kernels_us if row.twin == "deform" else replayed_us)(work), eager
