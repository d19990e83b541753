#!/usr/bin/env python3
"""Times work whose shapes change at every run, beside PyTorch and ONNX Runtime, and prints tables in milliseconds.

    pip install . && benches/changing_shapes.py [--no-webgpu] [requests] [decoder] [detector]

Times are the host's, from Python, with transfers. The mean, the median and the worst leave out the first run, which
has a column of its own. Weights are random. Every result of graphrun's is compared with that of ONNX Runtime on the
CPU, and the exit status is 1 if one differs or if graphrun fails.

Needs torch, torchvision, timm, transformers, onnx and onnxruntime. PyTorch is timed if it has CUDA, and ONNX Runtime's
WebGPU provider if onnxruntime-ep-webgpu is installed.
"""

import argparse
import importlib.util
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torchvision
import transformers
from torch.nn import functional

import graphrun
import graphrun.ort
import models
from published_sizes import Arrays, relative_error

COLUMNS = ["First", "Mean", "Median", "Worst", "Plans", "Error"]
CPU_THREADS = 8
# Relative to ONNX Runtime in f32.
MAX_F16_ERROR = 1e-2
# Of a picture's boxes. With random weights many scores nearly tie, so rounding can change which boxes survive.
MAX_UNMATCHED_BOXES = 0.05

# SmolLM2-135M
LAYERS, WIDTH, MLP_WIDTH, VOCABULARY = 30, 576, 1536, 49152
HEADS, KV_HEADS, HEAD_SIZE = 9, 3, 64

# From a run's inputs to its outputs, in the model's order.
Run = Callable[[Arrays], Sequence[Any]]


def time_runs(run: Run, feeds: Sequence[Arrays]) -> tuple[list[float], list[list[Any]]]:
    """The milliseconds and the outputs of each run."""
    times, results = [], []
    for feed in feeds:
        start = time.perf_counter()
        outputs = run(feed)
        times.append((time.perf_counter() - start) * 1e3)
        # Holding the arrays themselves would keep their memory from being used again, which slows the next run.
        results.append([np.array(output) for output in outputs])
    return times, results


def print_row(name: str, times: list[float], plans: str = "", error: str = "") -> None:
    first, *rest = times
    cells = [f"{ms:.2f}" for ms in (first, statistics.mean(rest), statistics.median(rest), max(rest))]
    print(f"| {name} | {' | '.join([*cells, plans, error])} |", flush=True)


def print_failure(name: str, failure: Exception) -> None:
    print(f"| {name} |{' |' * (len(COLUMNS) - 1)} failed |", flush=True)
    print(failure, file=sys.stderr)


def as_run(session: graphrun.Session) -> Run:
    return lambda feed: list(session.run(feed).values())


def on_cpu(path: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CPU_THREADS
    return partial(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run, None)


def with_provider(path: Path, **options: str) -> Any:
    settings = graphrun.ort.add_to(onnxruntime.SessionOptions(), **options)
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return onnxruntime.InferenceSession(path, settings, enable_fallback=False)


def bound_on_device(session: Any) -> Run:
    """Only the first output comes to the host."""

    def run(feed: Arrays) -> list[Any]:
        binding = session.io_binding()
        for name, value in feed.items():
            bind = binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input
            bind(name, value)
        for index, output in enumerate(session.get_outputs()):
            binding.bind_output(output.name, *(graphrun.ort.MEMORY if index > 0 else ()))
        session.run_with_iobinding(binding)
        first, *others = binding.get_outputs()
        return [first.numpy(), *others]

    return run


def on_webgpu(path: Path) -> Run:
    import onnxruntime_ep_webgpu as plugin

    def devices() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]

    if not devices():
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices()[:1], {})
    session = onnxruntime.InferenceSession(path, options)
    session.disable_fallback()
    return partial(session.run, None)


@dataclass
class Table:
    """A model, the runs to make of it, and how their results are judged. Each row is printed as it is measured."""

    path: Path
    feeds: list[Arrays]
    # Of one run's outputs, given ONNX Runtime's.
    error: Callable[[list[Any], list[Any]], float]
    max_error: float
    # Wraps a run of the model in what its caller must do, such as passing the cache on.
    drive: Callable[[Run], Run] = lambda run: run
    expected: list[list[Any]] = field(default_factory=list)
    passes: bool = True

    def start(self, title: str) -> None:
        """Prints the head, and the row of ONNX Runtime on the CPU, which the others are checked against."""
        print(f"\n| {title} | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
        times, self.expected = time_runs(self.drive(on_cpu(self.path)), self.feeds)
        print_row(f"ONNX Runtime on {CPU_THREADS} cores, f32", times)

    def open_cold(self, **options: Any) -> graphrun.Session:
        """A session on a device of its own, which finds no kernel compiled, in memory or on disk."""
        os.environ["GRAPHRUN_CACHE_DIR"] = tempfile.mkdtemp(dir=self.path.parent)
        return graphrun.Session(self.path, device=graphrun.Device(), **options)

    def ours(self, name: str, session: graphrun.Session, run: Run | None = None) -> None:
        try:
            times, results = time_runs(run or self.drive(as_run(session)), self.feeds)
        except graphrun.Error as failure:
            self.passes = False
            print_failure(f"graphrun, {name}", failure)
            return
        print_row(f"graphrun, {name}", times, ", ".join(map(str, session.plans_made)), self.judge(results))

    def provider(self, name: str, run: Run) -> None:
        """The second of two passes through ONNX Runtime with graphrun as its provider."""
        for _ in range(2):
            times, results = time_runs(self.drive(run), self.feeds)
        print_row(f"graphrun through ONNX Runtime, {name}", times, "", self.judge(results))

    def judge(self, results: list[list[Any]]) -> str:
        error = max(self.error(found, expected) for found, expected in zip(results, self.expected, strict=True))
        matches = error <= self.max_error
        self.passes &= matches
        return f"{error:.1e}{'' if matches else ' FAIL'}"

    def peer(self, name: str, prepare: Callable[[], Run]) -> None:
        try:
            print_row(name, time_runs(self.drive(prepare()), self.feeds)[0])
        except Exception as failure:
            # A peer that cannot run the model says nothing about graphrun.
            print_failure(name, failure)

    def webgpu(self) -> None:
        self.peer("ONNX Runtime on WebGPU, f32", partial(on_webgpu, self.path))


def export(model: Any, example: Iterable[Any], path: Path, opset: int, **names: Any) -> None:
    torch.onnx.export(model, tuple(example), path, opset_version=opset, dynamo=False, **names)


def first_output_error(found: list[Any], expected: list[Any]) -> float:
    return relative_error(found[0], expected[0])


class Embedder(torch.nn.Module):  # type: ignore[misc]
    """all-MiniLM-L6-v2, with the mean over each text's tokens."""

    def __init__(self) -> None:
        super().__init__()
        sizes = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
        self.encoder = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        total = torch.sum(states * mask.unsqueeze(2), dim=1)
        return total / torch.sum(mask, dim=1, keepdim=True)


def requests(folder: Path, has_webgpu: bool) -> bool:
    ranges = {"batch": range(1, 9), "tokens": range(5, 257)}
    random = np.random.default_rng(0)

    def request(shape: Sequence[int]) -> Arrays:
        return {"ids": random.integers(1000, 9000, shape), "mask": np.ones(shape, np.int64)}

    shapes = [[int(random.integers(sizes.start, sizes.stop)) for sizes in ranges.values()] for _ in range(300)]
    table = Table(folder / "embedder.onnx", [request(shape) for shape in shapes], first_output_error, MAX_F16_ERROR)
    model, example = Embedder().eval(), {name: torch.from_numpy(array) for name, array in request((3, 7)).items()}
    # Some padding, or tracing could leave the mask out.
    example["mask"][0, -1] = 0
    axes = dict.fromkeys(example, dict(enumerate(ranges)))
    export(model, example.values(), table.path, 18, input_names=list(example), dynamic_axes=axes)

    table.start("MiniLM: 300 requests, each of 1 to 8 texts of 5 to 256 tokens")
    session = table.open_cold(float="f16")
    table.ours("f16, cold caches", session)
    table.ours("f16, warm", session)
    table.provider("f16, warm", partial(with_provider(table.path, float="f16").run, None))
    session = table.open_cold(float="f16", params=ranges)
    start = time.perf_counter()
    session.prepare()
    table.ours(f"f16, after `prepare`, which took {time.perf_counter() - start:.1f} s", session)
    if torch.cuda.is_available():
        model.to("cuda", torch.float16)

        def eager(feed: Arrays) -> list[Any]:
            return [model(**{name: torch.from_numpy(array).cuda() for name, array in feed.items()}).cpu().numpy()]

        table.peer("PyTorch eager, f16, cold caches", lambda: eager)
        table.peer("PyTorch eager, f16, warm", lambda: eager)
    if has_webgpu:
        table.webgpu()

    fixed = Table(table.path, [request((4, 128)) for _ in range(100)], first_output_error, MAX_F16_ERROR)
    fixed.start("MiniLM: 100 requests, each of 4 texts of 128 tokens")
    fixed.ours("f16, one fixed shape", fixed.open_cold(float="f16"))
    return table.passes and fixed.passes


class RmsNorm(torch.nn.Module):  # type: ignore[misc]
    """Written out, as it is in published exports."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.normal(1.0, 0.1, (WIDTH,)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mean_square = torch.mean(x**2, dim=-1, keepdim=True)
        return self.weight * (x * (mean_square + 1e-5).rsqrt())


class Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        linear = partial(torch.nn.Linear, bias=False)
        self.attention_norm, self.mlp_norm = RmsNorm(), RmsNorm()
        self.query, self.key, self.value = (linear(WIDTH, heads * HEAD_SIZE) for heads in (HEADS, KV_HEADS, KV_HEADS))
        self.output = linear(HEADS * HEAD_SIZE, WIDTH)
        self.gate, self.up, self.down = linear(WIDTH, MLP_WIDTH), linear(WIDTH, MLP_WIDTH), linear(MLP_WIDTH, WIDTH)

    def forward(self, x: Any, cos: Any, sin: Any, bias: Any, keys: Any, values: Any) -> tuple[Any, Any, Any]:
        """The new activations, and the cache with their keys and values appended."""
        batch, tokens, half = x.size(0), x.size(1), HEAD_SIZE // 2

        def split_heads(rows: Any) -> Any:
            return rows.reshape(batch, tokens, -1, HEAD_SIZE).permute(0, 2, 1, 3)

        def rope(heads: Any) -> Any:
            rotated = torch.cat((heads[..., half:].neg(), heads[..., :half]), dim=3)
            return heads * cos + rotated * sin

        def repeat_heads(cache: Any) -> Any:
            groups = cache.unsqueeze(2).expand(-1, -1, HEADS // KV_HEADS, -1, -1)
            return groups.reshape(batch, HEADS, -1, HEAD_SIZE)

        hidden = self.attention_norm(x)
        queries = rope(split_heads(self.query(hidden)))
        keys = torch.cat((keys, rope(split_heads(self.key(hidden)))), dim=2)
        values = torch.cat((values, split_heads(self.value(hidden))), dim=2)
        attended = functional.scaled_dot_product_attention(queries, repeat_heads(keys), repeat_heads(values), bias)
        x = x + self.output(attended.permute(0, 2, 1, 3).reshape(batch, tokens, -1))
        hidden = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(hidden)) * self.up(hidden)), keys, values


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """A Llama with the inputs and outputs that Optimum's exports have."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.layers = torch.nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm, self.lm_head = RmsNorm(), torch.nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.wavelengths = 10000 ** (torch.arange(HEAD_SIZE // 2) * 2 / HEAD_SIZE)

    def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, *cache: Any) -> list[Any]:
        half_angles = position_ids.float()[:, None, :, None] / self.wavelengths
        angles = torch.cat((half_angles, half_angles), dim=3)
        cos, sin = torch.cos(angles), torch.sin(angles)
        query_places = torch.arange(input_ids.size(1)).unsqueeze(1) + cache[0].size(2)
        is_causal = torch.arange(attention_mask.size(1)) <= query_places
        bias = torch.where(is_causal & attention_mask.bool()[:, None, None], 0.0, torch.finfo(torch.float32).min)
        x, grown = self.embedding(input_ids), []
        for layer, keys, values in zip(self.layers, cache[::2], cache[1::2], strict=True):
            x, *pair = layer(x, cos, sin, bias, keys, values)
            grown += pair
        return [self.lm_head(self.norm(x)), *grown]


def cache_names(prefix: str) -> list[str]:
    return [f"{prefix}.{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


def empty_cache() -> Arrays:
    return dict.fromkeys(cache_names("past_key_values"), np.zeros((1, KV_HEADS, 0, HEAD_SIZE), np.float32))


def sampling(run: Run) -> Run:
    """Brings the logits to the host, and pays for picking a token. The next is fixed, so that all rows do one job."""

    def step(feed: Arrays) -> list[Any]:
        logits = np.asarray(run(feed)[0])
        logits[0, -1].argmax()
        return [logits]

    return step


def passing_cache(run: Run) -> Run:
    """Gives each run the cache that the last one returned."""
    cache = empty_cache()

    def step(feed: Arrays) -> list[Any]:
        logits, *grown = run(feed | cache)
        cache.update(zip(list(cache), grown, strict=True))
        return [logits]

    return sampling(step)


def export_decoder(path: Path) -> None:
    # No two sizes are equal and none is 1, so that tracing assumes nothing of them.
    batch, tokens, past = 2, 4, 7
    lengths = {"input_ids": tokens, "attention_mask": past + tokens, "position_ids": tokens}
    example = {name: torch.ones(batch, length, dtype=torch.int64) for name, length in lengths.items()}
    axes = {name: {0: "batch", 1: "total" if name == "attention_mask" else "tokens"} for name in lengths}
    for name in cache_names("past_key_values"):
        example[name], axes[name] = torch.zeros(batch, KV_HEADS, past, HEAD_SIZE), {0: "batch", 2: "past"}
    names = {"input_names": list(example), "output_names": ["logits", *cache_names("present")]}
    export(Decoder().eval(), example.values(), path, 18, dynamic_axes=axes, **names)


def decoder(folder: Path, has_webgpu: bool) -> bool:
    prompt, generated = 32, 64
    feeds = []
    for positions in np.split(np.arange(prompt + generated)[None], range(prompt, prompt + generated), axis=1):
        mask = np.ones((1, positions.max() + 1), np.int64)
        feeds.append({"input_ids": positions, "attention_mask": mask, "position_ids": positions})
    table = Table(folder / "decoder.onnx", feeds, first_output_error, MAX_F16_ERROR, passing_cache)
    export_decoder(table.path)

    table.start(f"SmolLM2-135M from ONNX: first a prompt of {prompt}, and then {generated} tokens")
    plain = table.open_cold(float="f16")
    table.ours("f16, cache in NumPy arrays, cold", plain)
    table.ours("f16, cache in NumPy arrays", plain)
    table.ours("f16, cache on the device", plain, passing_cache(lambda feed: list(plain.run_on_device(feed).values())))
    provided = with_provider(table.path, float="f16")
    table.provider("f16, cache in NumPy arrays", partial(provided.run, None))
    table.provider("f16, cache bound on the device", bound_on_device(provided))
    paired = table.open_cold(float="f16", pairs={"past_key_values.*": "present.*"})
    table.ours("f16, cache as state, cold", paired, sampling(as_run(paired)))
    paired.reset_state()
    table.ours("f16, cache as state", paired, sampling(as_run(paired)))
    if has_webgpu:
        table.webgpu()
    return table.passes


def unmatched_boxes(found: list[Any], expected: list[Any]) -> float:
    """The share of boxes, on either side, for which the other has none with that place, label and score."""
    (boxes, labels, scores), (their_boxes, their_labels, their_scores) = found, expected
    same = np.isclose(boxes[:, None], their_boxes, rtol=0, atol=0.1).all(axis=2)
    same &= (labels[:, None] == their_labels) & np.isclose(scores[:, None], their_scores, rtol=0, atol=1e-3)
    is_matched = np.concatenate([same.any(axis=0), same.any(axis=1)])
    return float(1 - is_matched.mean()) if is_matched.size else 0.0


def detector(folder: Path, has_webgpu: bool) -> bool:
    build = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn
    # Untrained, each class scores near 1/8. A threshold just above that gives each picture its own count of boxes.
    model = build(num_classes=8, weights_backbone=None, rpn_score_thresh=0.0, box_score_thresh=0.14)
    pictures = list(torch.rand(20, 3, 320, 320))
    models.calibrate(model.backbone, model.transform(pictures[:4])[0].tensors)
    feeds = [{"x": picture.numpy()} for picture in pictures]
    table = Table(folder / "detector.onnx", feeds, unmatched_boxes, MAX_UNMATCHED_BOXES)
    export(model.eval(), [pictures[:1]], table.path, 17, input_names=["x"])

    table.start("Faster R-CNN with a MobileNet: 20 pictures of 320×320")
    session = table.open_cold()
    table.ours("f32, cold caches", session)
    table.ours("f32, warm", session)
    table.provider("f32, warm", partial(with_provider(table.path).run, None))
    if torch.cuda.is_available():
        model.cuda()

        def eager(feed: Arrays) -> list[Any]:
            (detections,) = model([torch.from_numpy(feed["x"]).cuda()])
            return [tensor.cpu().numpy() for tensor in detections.values()]

        table.peer("PyTorch eager, f32", lambda: eager)
    if has_webgpu:
        table.webgpu()
    return table.passes


JOBS = {"requests": requests, "decoder": decoder, "detector": detector}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; by default, all")
    parser.add_argument("--no-webgpu", action="store_true", help="leave out the slowest peer")
    options = parser.parse_intermixed_args()
    if unknown := set(options.jobs) - JOBS.keys():
        parser.error(f"there is no job named {min(unknown)}; the jobs are {', '.join(JOBS)}")
    has_webgpu = not options.no_webgpu and importlib.util.find_spec("onnxruntime_ep_webgpu") is not None
    # NVIDIA's and Mesa's drivers have caches of their own, which would warm the cold rows.
    os.environ.update({"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"})
    onnxruntime.set_default_logger_severity(3)
    torch.set_grad_enabled(False)
    verdicts = []
    for name in options.jobs or JOBS:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                verdicts.append(JOBS[name](Path(scratch), has_webgpu))
            except graphrun.Error as failure:
                print_failure("graphrun", failure)
                verdicts.append(False)
    return int(not all(verdicts))


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    # WebGPU's shutdown may never return.
    os._exit(status)
