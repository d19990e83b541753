#!/usr/bin/env python3
"""Times whole networks from ONNX beside their peers, checks graphrun's results, and prints a table in microseconds.

    pip install . && benches/networks.py [--others] [--peers compiled,provider,webgpu,ncnn,int8] [--keep DIR] [WORD...]

It takes the rows whose names hold one of the words. Each row and peer has a process of its own. They get ready side by
side, and are then timed one at a time. The exit status is 1 if graphrun fails or does not match PyTorch.

Needs torch with CUDA, torchvision, timm, transformers and onnxruntime.
For the peers it needs onnxruntime-ep-webgpu, ncnn and pnnx.
"""

import argparse
import copy
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

BATCHES = {
    "ResNet-18": [1],
    "ResNet-50": [1, 32],
    "MobileNetV2": [1, 32],
    "ConvNeXt-T": [32],
    "ViT-B/16": [1, 32],
    "BERT-base": [1, 32],
    "Whisper-base encoder": [1],
}
# For --others. Each is at a batch that a user might run.
OTHER_BATCHES = {
    "Real-ESRGAN": [1],
    "VAE decoder": [1],
    "Swin-T": [8],
    "DINOv2-S": [8],
    "EfficientNet-B0": [8],
    "RegNetY-800MF": [8],
    "DenseNet-121": [1],
    "VGG-16": [8],
    "DeepLabV3": [1],
    "SegFormer-B0": [1],
    "DistilBERT": [8],
    "ModernBERT-base": [1],
    "wav2vec2-base": [1],
}
COLUMNS = [
    "graphrun",
    "graphrun, int8",
    "PyTorch",
    "`torch.compile`",
    "graphrun from Python",
    "graphrun through ORT",
    "ORT WebGPU",
    "ncnn",
]
# graphrun's error may be this many times that of PyTorch in f16. Both are measured against PyTorch in f32.
MOST_ERROR = 2.0

Figures = dict[str, float]
Measure = Callable[[], Figures]


@dataclass(frozen=True)
class Row:
    network: str
    batch: int
    folder: Path
    peers: list[str]


def wall_us(work: Callable[[], object]) -> float:
    """The median time of a call, once the device has raised its clock."""
    times: list[float] = []
    while sum(times) < 0.6 or len(times) < 6:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 2 :]) * 1e6


def export(row: Row, model: Any, x: Any, name: str) -> None:
    import torch

    torch.onnx.export(model, (x,), row.folder / f"{name}.onnx", input_names=["x"], opset_version=18, dynamo=False)
    np.save(row.folder / f"{name}.npy", x.cpu().numpy())


def with_pytorch(row: Row) -> Measure:
    """Exports the network for the others, and prepares PyTorch and graphrun."""
    import torch

    import graphrun
    import models
    import twins

    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = False
    model, x = models.build(row.network, row.batch)
    if "ncnn" in row.peers and row.batch == 1 and x.is_floating_point():
        import pnnx

        pnnx.export(model, "f32.pt", x, check_trace=False)
    model, x = model.cuda(), x.cuda()
    export(row, model, x, "f32")
    expected = model(x).cpu().numpy()
    half, half_x = copy.deepcopy(model).half(), x.half() if x.is_floating_point() else x
    if "webgpu" in row.peers:
        export(row, half, half_x, "f16")

    torch.backends.cudnn.benchmark = True
    if x.dim() == 4:
        half, half_x = half.to(memory_format=torch.channels_last), half_x.contiguous(memory_format=torch.channels_last)
    variants = {"PyTorch": half}
    if "compiled" in row.peers:
        variants["`torch.compile`"] = torch.compile(half, options={"freezing": True})
    outputs = [variant(half_x).float().cpu().numpy() for variant in variants.values()]

    session, inputs = graphrun.Session(row.folder / "f32.onnx", float="f16"), {"x": x.cpu().numpy()}
    (found,) = session.run(inputs).values()
    ours, theirs = (float(np.linalg.norm(own - expected) / np.linalg.norm(expected)) for own in (found, outputs[0]))

    def measure() -> Figures:
        figures = {"graphrun": session.bench(inputs, 0.8).gpu_us, "error": ours, "PyTorch's error": theirs}
        figures |= {name: twins.replayed_us(partial(variant, half_x)) for name, variant in variants.items()}
        return figures | {"graphrun from Python": wall_us(lambda: session.run(inputs))}

    return measure


def with_webgpu(row: Row) -> Measure:
    import onnxruntime
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_provider_for_devices(devices[:1], {})
    session = onnxruntime.InferenceSession(row.folder / "f16.onnx", options)
    session.disable_fallback()
    work = partial(session.run, None, {"x": np.load(row.folder / "f16.npy")})
    work()
    return lambda: {"ORT WebGPU": wall_us(work)}


def with_provider(row: Row) -> Measure:
    import onnxruntime

    import graphrun.ort

    options = graphrun.ort.add_to(onnxruntime.SessionOptions(), float="f16")
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(row.folder / "f32.onnx", options, enable_fallback=False)
    work = partial(session.run, None, {"x": np.load(row.folder / "f32.npy")})
    work()
    return lambda: {"graphrun through ORT": wall_us(work)}


def with_int8(row: Row) -> Measure:
    """The network as ONNX Runtime's tool quantises it, to QDQ pairs."""
    from onnxruntime import quantization

    import graphrun

    inputs = {"x": np.load(row.folder / "f32.npy")}
    examples = iter([inputs])
    reader = SimpleNamespace(get_next=lambda: next(examples, None))
    quantization.quantize_static(row.folder / "f32.onnx", row.folder / "int8.onnx", reader, per_channel=True)
    session = graphrun.Session(row.folder / "int8.onnx")
    session.run(inputs)
    return lambda: {"graphrun, int8": session.bench(inputs, 0.8).gpu_us}


def with_ncnn(row: Row) -> Measure:
    import ncnn

    net, x = ncnn.Net(), np.load(row.folder / "f32.npy")[0]
    net.opt.use_vulkan_compute = True
    if not ncnn.get_gpu_count() or net.load_param("f32.ncnn.param") or net.load_model("f32.ncnn.bin"):
        raise RuntimeError("ncnn has no GPU, or did not load the network")
    image = ncnn.Mat(x).clone()

    def work() -> None:
        with net.create_extractor() as extractor:
            if extractor.input("in0", image) or extractor.extract("out0")[0]:
                raise RuntimeError("ncnn did not run the network")

    work()
    return lambda: {"ncnn": wall_us(work)}


def serve(prepare: Callable[[Row], Measure], row: Row, parent: Connection) -> None:
    """Gets ready, says so, and measures when it is told to."""
    os.chdir(row.folder)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    measure = prepare(row)
    parent.send({})
    parent.recv()
    parent.send(measure())
    # Some peers crash or hang as they shut down.
    os._exit(0)


def measure_all(jobs: list[tuple[Callable[[Row], Measure], Row]]) -> list[Figures]:
    """The figures of each job. One that fails prints why, and has none."""
    context, pipes = multiprocessing.get_context("spawn"), []
    for prepare, row in jobs:
        pipe, childs_end = context.Pipe()
        context.Process(target=serve, args=(prepare, row, childs_end)).start()
        childs_end.close()
        pipes.append(pipe)

    def answer(pipe: Connection, is_asked: bool) -> Figures:
        try:
            if is_asked:
                pipe.send(None)
            return dict(pipe.recv())
        except (EOFError, OSError):
            return {}

    for pipe in pipes:
        answer(pipe, is_asked=False)
    return [answer(pipe, is_asked=True) for pipe in pipes]


def run(rows: list[Row]) -> bool:
    figures = measure_all([(with_pytorch, row) for row in rows])
    jobs = [(with_provider, row) for row in rows if "provider" in row.peers]
    jobs += [(with_int8, row) for row in rows if "int8" in row.peers]
    jobs += [(with_webgpu, row) for row in rows if (row.folder / "f16.onnx").exists()]
    jobs += [(with_ncnn, row) for row in rows if (row.folder / "f32.ncnn.param").exists()]
    for (_, row), more in zip(jobs, measure_all(list(jobs)), strict=True):
        figures[rows.index(row)] |= more

    print(f"| Network | Batch | {' | '.join(COLUMNS)} | Error, and PyTorch's |\n|---|{'--:|' * (len(COLUMNS) + 2)}")
    for row, own in zip(rows, figures, strict=True):
        cells = [f"{own[column]:.0f}" if column in own else "" for column in COLUMNS]
        errors = ", ".join(f"{own[name]:.1e}" for name in ("error", "PyTorch's error") if name in own)
        print(f"| {row.network} | {row.batch} | {' | '.join(cells)} | {errors or 'failed'} |")
    return all("error" in own and own["error"] <= MOST_ERROR * own["PyTorch's error"] for own in figures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--peers", default="compiled,provider,webgpu,ncnn", help="those to time beside plain PyTorch")
    parser.add_argument("--others", action="store_true", help="time thirteen other networks")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the exported networks there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows, batches = [], OTHER_BATCHES if options.others else BATCHES
        for network in (network for network in batches if any(word in network for word in options.words)):
            for batch in batches[network]:
                folder = (options.keep or Path(scratch)).resolve() / f"{network.split()[0].replace('/', '')}-{batch}"
                folder.mkdir(parents=True, exist_ok=True)
                rows.append(Row(network, batch, folder, options.peers.split(",")))
        return int(not run(rows))


if __name__ == "__main__":
    sys.exit(main())
