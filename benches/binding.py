#!/usr/bin/env python3
"""Times what the Python package adds to a run: its latency on small arrays, and how fast large ones travel.

Then it times what ONNX Runtime adds to that, with graphrun as its provider. It needs onnx and onnxruntime.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime

import graphrun
import graphrun.ort


def session(size: int, nodes: str) -> graphrun.Session:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.ron")
        inputs = f'{{ "x": (dtype: F32, shape: [{size}]) }}'
        path.write_text(f'(version: 1, inputs: {inputs}, nodes: {{ {nodes} }}, outputs: ["y"])')
        return graphrun.Session(path)


def median_us(work: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.monotonic() + 0.6
    while time.monotonic() < end or len(times) < 6:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[len(times) // 2 :])


def transfer_rates(mebibytes: int) -> list[float]:
    """GB/s of whole runs: one that only reads a large array, and one that only makes it, with and without `out`."""
    large, small = np.ones(mebibytes << 18, np.float32), np.ones(1, np.float32)
    reading = session(large.size, '"one": Slice(x: "x", axis: 0, end: 1), "y": Neg(x: "one")')
    making = session(1, f'"all": Expand(x: "x", shape: [{large.size}]), "y": Neg(x: "all")')
    runs: list[Callable[[], object]] = [
        lambda: reading.run({"x": large}),
        lambda: making.run({"x": small}, out={"y": large}),
        lambda: making.run({"x": small}),
    ]
    return [large.nbytes / median_us(run) / 1e3 for run in runs]


def through_provider(size: int) -> list[float]:
    """Microseconds for a run with arrays of `size` each way: from the package, and through ONNX Runtime."""
    text = f'<ir_version: 10, opset_import: ["": 21]> g (float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}'
    model, inputs = onnx.parser.parse_model(text).SerializeToString(), {"x": np.ones(size, np.float32)}
    options = graphrun.ort.add_to(onnxruntime.SessionOptions(), small_groups=True)
    direct, provided = graphrun.Session(model), onnxruntime.InferenceSession(model, options)
    return [median_us(lambda: direct.run(inputs)), median_us(lambda: provided.run(None, inputs))]


def main() -> None:
    small, inputs = session(256, '"y": Neg(x: "x")'), {"x": np.ones(256, np.float32)}
    print(
        f"1 KiB each way: run {median_us(lambda: small.run(inputs)):.1f} µs, wall_us {small.bench(inputs).wall_us:.1f}"
    )
    for mebibytes in [4, 16, 64, 256]:
        print(
            "{} MiB: in {:.1f} GB/s, out {:.1f}, out to a new array {:.1f}".format(
                mebibytes, *transfer_rates(mebibytes)
            )
        )
    for kibibytes in [1, 1 << 10, 1 << 16]:
        print(
            "{} KiB each way: {:.0f} µs, through ONNX Runtime {:.0f}".format(
                kibibytes, *through_provider(kibibytes << 8)
            )
        )


if __name__ == "__main__":
    main()
