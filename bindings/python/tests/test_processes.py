"""Forks, exits, and the command that the package installs. Each case needs a process of its own."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest

from support import ROOT, single

COMMAND = [sys.executable, "-m", "graphrun"]
PRELUDE = f"""
import os, signal, sys, threading, time
import numpy as np
import graphrun

GRAPH = {str(ROOT / "graphs/lora_merge.ron")!r}
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def run_script(text, *arguments, **environment):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(text), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_child_that_is_forked_before_the_first_use_works_and_a_later_one_raises_and_can_exit():
    script = """
    def in_child(*calls):
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
            return
        signal.alarm(60)
        for call in calls:
            try:
                call()
                print("works")
            except graphrun.NoDeviceError as error:
                print("raises" if "spawn" in str(error) else error)
        sys.exit()

    in_child(lambda: graphrun.Session(GRAPH).run())
    session = graphrun.Session(GRAPH)
    tensor = session.run_on_device()["merged"]
    in_child(
        session.run, session.check, session.reset_state, tensor.numpy, graphrun.Device, graphrun.devices,
        lambda: graphrun.Session(GRAPH), lambda: session.device.upload([1.0]), lambda: graphrun.merge("a", "b", "c"),
    )
    session.run()
    """
    assert run_script(script) == ["works", *["raises"] * 9]


def test_a_forked_child_skips_inherited_exit_handlers_and_keeps_its_status_and_its_files(tmp_path):
    script = """
    import ctypes

    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    graphrun.devices()
    libc.on_exit(libc.abort, None)
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        os._exit(0)
    libc.fputs(b"kept", ctypes.c_void_p(libc.fopen(os.fsencode(sys.argv[1]), b"w")))
    sys.exit(7)
    """
    assert run_script(script, tmp_path / "file") == ["7"]
    assert (tmp_path / "file").read_text() == "kept"


@pytest.mark.parametrize("call", ["plan()", "run()", "check()", "bench(seconds=3600)"])
@pytest.mark.parametrize("delay", ["0.01", "0.1", "0.5"])
def test_an_exit_after_ctrl_c_is_clean(call, delay, tmp_path):
    script = f"""
    session = graphrun.Session(GRAPH, params={{"rows": 2048, "cols": 2048, "rank": 256}})
    threading.Timer(float(sys.argv[1]), signal.raise_signal, [signal.SIGINT]).start()
    try:
        while True:
            session.{call}
    except KeyboardInterrupt:
        print("caught")
    """
    # With nothing in the caches, the compilers are at work too.
    assert run_script(script, delay, GRAPHRUN_CACHE_DIR=str(tmp_path), MESA_SHADER_CACHE_DISABLE="true") == ["caught"]


@pytest.fixture
def model(tmp_path):
    """`model.onnx`, whose weights are in `model.data`."""
    model, inputs = single("Add", [np.ones(1, np.float32), np.ones(1 << 16, np.float32)], ["y"], [1], "")
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="model.data")
    np.savez(tmp_path / "inputs.npz", **inputs)
    (tmp_path / "link.ron").symlink_to("model.onnx")
    return tmp_path


@pytest.mark.parametrize(
    "line", ["tune model.onnx -o model.onnx", "bench model.onnx --trace model.data", "import model.onnx -o link.ron"]
)
def test_the_command_does_not_overwrite_a_model_or_its_external_data(model, line):
    before = {path: path.read_bytes() for path in model.iterdir()}
    done = subprocess.run([*COMMAND, *line.split()], cwd=model, capture_output=True, text=True)
    assert done.returncode == 2 and "reads that file" in done.stderr
    assert {path: path.read_bytes() for path in model.iterdir()} == before


def test_the_command_outlives_the_truncation_of_its_model(model):
    profile = subprocess.run([*COMMAND, "devices", "--dump"], capture_output=True, check=True).stdout
    os.mkfifo(model / "pipe")
    line = "model.onnx -i inputs.npz -o out.npz --target pipe"
    with subprocess.Popen([*COMMAND, *line.split()], cwd=model, stderr=subprocess.PIPE, text=True) as command:
        # The command asks for its target once it has opened the model.
        with (model / "pipe").open("wb") as pipe:
            os.truncate(model / "model.data", 0)
            pipe.write(profile)
        assert "model.data was truncated" in command.communicate()[1]
    assert command.returncode == 1 and not (model / "out.npz").exists()
