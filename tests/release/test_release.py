"""What scripts/release has made, unpacked and used as a user would. Every path has a space and accents in it."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

from systems import COMPILERS, ROOT, SYSTEMS, call

IDS = np.array([[101, 7592, 2088, 102]])
INPUTS = {"input_ids": IDS, "attention_mask": np.ones_like(IDS), "token_type_ids": np.zeros_like(IDS)}
COUNTER = """(version: 1, state: { "count": (dtype: I32, shape: [1]) }, outputs: ["next"],
    nodes: { "next": Add(a: "count", b: 1), "kept": Store(into: "count", x: "next", axis: 0, at: 0) })"""


@pytest.fixture(scope="module", params=SYSTEMS)
def system(request):
    return SYSTEMS[request.param]()


@pytest.fixture(scope="module")
def unpacked(system, tmp_path_factory):
    (archive,) = (ROOT / "target/dist").glob(f"graphrun-*-{system.name}.*")
    folder = tmp_path_factory.mktemp("archive") / "déjà vu"
    shutil.unpack_archive(archive, folder)
    return next(folder.iterdir())


@pytest.fixture
def graphrun(system, unpacked):
    return unpacked / f"bin/graphrun{system.exe}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working one, with a published model in it."""
    folder = tmp_path / "mes modèles 日本"
    folder.mkdir()
    monkeypatch.chdir(folder)
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "modèle 1.onnx")
    return folder


def expected(inputs):
    return onnxruntime.InferenceSession("modèle 1.onnx", providers=["CPUExecutionProvider"]).run(None, inputs)[0]


def write_merge(layers, size):
    """A base of ones, and a LoRA that adds 2 to each."""
    save_file({f"fc{layer}.weight": np.ones((size, size), "f") for layer in range(layers)}, "base é.safetensors")
    parts = {
        "lora_A.weight": np.ones((1, size), "f"),
        "lora_B.weight": np.ones((size, 1), "f"),
        "alpha": np.float32([2]),
    }
    save_file(
        {f"fc{layer}.{name}": part for layer in range(layers) for name, part in parts.items()}, "lora é.safetensors"
    )
    return ["merge", "base é.safetensors", "--adapter", "lora é.safetensors", "-o", "fusionné 1.safetensors"]


def test_it_needs_only_the_systems_own_libraries(system, unpacked, graphrun):
    library = unpacked / ("bin/graphrun.dll" if system.exe else "lib/libgraphrun.so")
    for binary in [graphrun, library]:
        headers = subprocess.check_output([COMPILERS / f"bin/{system.gcc}-objdump", "-p", binary], text=True)
        needed = re.findall(r"(?:NEEDED|DLL Name:)\s+(\S+)", headers)
        assert needed and not [name for name in needed if re.search(r"stdc\+\+|winpthread|libgcc.*dll|shaderc", name)]
        assert all(int(minor) <= 28 for minor in re.findall(r"GLIBC_2\.(\d+)", headers))


def test_the_command_runs_a_model_replaces_its_output_and_keeps_its_kernels(system, graphrun, folder):
    np.savez("entrées 1.npz", **INPUTS)
    (folder / "sortie é.npz").write_text("an older result")
    system.run(graphrun, "modèle 1.onnx", "-i", "entrées 1.npz", "-o", "sortie é.npz", XDG_CACHE_HOME=folder / "cache")
    np.testing.assert_allclose(np.load("sortie é.npz")["last_hidden_state"], expected(INPUTS), atol=1e-4)
    if system.exe:
        assert any(Path(system.environment["WINEPREFIX"]).glob("drive_c/users/*/AppData/Local/graphrun/*"))
    else:
        assert any(folder.glob("cache/graphrun/*"))


def test_the_command_replaces_a_state_that_it_has_read_but_never_an_input(system, graphrun, folder):
    (folder / "compteur é.ron").write_text(COUNTER)
    for _ in range(3):
        system.run(graphrun, "compteur é.ron", "--state", "état 1.safetensors")
    assert load_file("état 1.safetensors")["count"] == [3]
    np.savez("entrées 1.npz", **INPUTS)
    _, said = system.run(graphrun, "modèle 1.onnx", "-i", "entrées 1.npz", "-o", "./entrées 1.npz", status=2)
    assert "reads that file" in said and "entrées 1.npz" in said


def test_a_merge_is_written_and_then_replaced(system, graphrun, folder):
    merge, before = write_merge(layers=2, size=64), set(folder.iterdir())
    for _ in range(2):
        system.run(graphrun, *merge)
        assert all((weight == 3).all() for weight in load_file("fusionné 1.safetensors").values())
        assert set(folder.iterdir()) - before == {folder / "fusionné 1.safetensors"}


def test_ctrl_c_ends_a_merge_and_leaves_nothing(system, graphrun, folder):
    merge, before = write_merge(layers=100, size=1024), set(folder.iterdir())
    process = subprocess.Popen(
        system.command(graphrun, *merge),
        env=os.environ | system.environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while set(folder.iterdir()) == before and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(signal.SIGINT)
    assert process.wait() != 0
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("is_static", [False, True])
def test_the_c_example_builds_and_runs(system, unpacked, folder, is_static):
    if is_static:
        private = re.search("Libs.private: (.*)", (unpacked / "lib/pkgconfig/graphrun.pc").read_text())[1].split()
        # The compiler's own C++ runtime may be newer than that of the system which runs the program.
        private = [flag.replace("-lstdc++", "-l:libstdc++.a") for flag in private]
        libraries = [unpacked / "lib/libgraphrun.a", *private, *(["-static"] if system.exe else [])]
    else:
        shutil.copy(unpacked / ("bin/graphrun.dll" if system.exe else "lib/libgraphrun.so"), folder)
        libraries = ["-L", unpacked / "lib", "-lgraphrun", "-Wl,-rpath,$ORIGIN"]
    program, example = folder / f"run{system.exe}", unpacked / "examples/run.c"
    call(
        COMPILERS / f"bin/{system.gcc}-gcc", "-std=c99", example, "-I", unpacked / "include", *libraries, "-o", program
    )
    printed, _ = system.run(program, "modèle 1.onnx")
    first = float(re.match(r"last_hidden_state \[1, 1, 384\]: (\S+)", printed)[1])
    assert first == pytest.approx(expected(dict.fromkeys(INPUTS, np.zeros((1, 1), np.int64)))[0, 0, 0], rel=1e-3)


IN_PYTHON = """
import graphrun, graphrun.ort, numpy, onnxruntime
inputs = dict(numpy.load("entrées 1.npz"))
results = {"direct": graphrun.Session("modèle 1.onnx").run(inputs)["last_hidden_state"]}
options = graphrun.ort.add_to(onnxruntime.SessionOptions())
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
(results["provided"],) = onnxruntime.InferenceSession("modèle 1.onnx", options).run(None, inputs)
numpy.savez("sortie é.npz", **results)
graphrun.merge("base é.safetensors", "lora é.safetensors", "fusionné 1.safetensors")
"""


def test_the_wheel_runs_a_model_also_as_a_provider_and_merges(system, folder):
    system.install_wheel(folder / "packages")
    np.savez("entrées 1.npz", **INPUTS)
    write_merge(layers=2, size=64)
    (folder / "program.py").write_text(IN_PYTHON)
    system.run(system.python, "program.py", PYTHONPATH="packages", GRAPHRUN_ALLOW_CPU_DRIVER=1)
    for name in ["direct", "provided"]:
        np.testing.assert_allclose(np.load("sortie é.npz")[name], expected(INPUTS), atol=1e-4)
    assert all((weight == 3).all() for weight in load_file("fusionné 1.safetensors").values())
