"""What a long-lived process needs: threads, Ctrl-C and flat memory."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

import graphrun
from support import bytes_leaked_by, session_of


def test_four_threads_share_a_device_its_weights_and_even_a_session(tmp_path):
    weights, device = tmp_path / "w.safetensors", graphrun.Device()
    save_file({"w": np.ones((1024, 1024), np.float32)}, weights)
    os.utime(weights, (0, 0))
    nodes, sections = '"y": Linear(x: "x", w: "model:w")', 'weights: { "model": "w.safetensors" },'
    common = session_of(tmp_path, {"x": "F32, shape: [1024]"}, nodes, sections=sections, device=device)
    sessions = [graphrun.Session(tmp_path / "graph.ron", device=device) for _ in range(4)]

    def serve(index):
        x = np.full(1024, index, np.float32)
        return {session.run({"x": x})["y"][7] for _ in range(50) for session in [sessions[index], common]}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, range(4))) == [{1024 * index} for index in range(4)]
    assert device.allocated_bytes < 2 * weights.stat().st_size


def test_ten_thousand_runs_leave_memory_flat(tmp_path):
    session = session_of(tmp_path, {"x": "F32, shape: [256]"}, '"y": Neg(x: "x")')
    assert bytes_leaked_by(lambda: session.run({"x": np.ones(256, np.float32)}), calls=10_000) < 32


@pytest.fixture
def interruptible():
    """A background job inherits an ignored SIGINT, and Python then installs no handler for it."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_other_threads_go_on_during_a_run_and_ctrl_c_ends_the_wait(tmp_path, interruptible):
    # Seconds of work on a CPU driver, and tenths on a GPU.
    rounds = 6 if graphrun.device.shared(None).is_cpu else 4000
    step = '"step": (inputs: ["a"], nodes: { "b": MatMul(a: "a", b: "a") }, outputs: ["b"])'
    nodes = f'"y": Repeat(block: "step", times: {rounds}, inputs: {{ "a": "x" }})'
    session = session_of(tmp_path, {"x": 'F32, shape: ["n", "n"]'}, nodes, sections=f"blocks: {{ {step} }},")
    inputs = {"x": np.eye(1024, dtype=np.float32)}
    session.plan(inputs)
    out = {"y": np.zeros_like(inputs["x"])}
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(inputs, out=out)
    assert not out["y"].any()
    assert session.run({"x": [[1.0]]})["y"] == 1
