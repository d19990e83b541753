"""Sessions, merges and the command."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

import graphrun
import graphrun.backend
from support import ROOT, session_of, single

ONES = np.ones(4096, np.float32)


def test_an_onnx_model_keeps_its_names_and_types(tmp_path):
    model, inputs = single("TopK", [np.float32([[1, 3, 2]]), np.array([2])], ["best", "places"], [1], "")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "model.onnx")
    session = graphrun.Session(tmp_path / "model.onnx", float="f16")
    assert session.inputs == {"in0": graphrun.Port(np.dtype(np.float32), ("batch", 3))}
    assert session.outputs["places"] == graphrun.Port(np.dtype(np.int64), None)
    np.testing.assert_array_equal(session.run(inputs)["places"], np.array([[1, 2]]), strict=True)


def test_the_backend_runs_a_single_node():
    (y,) = graphrun.backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.array([1, 2])])
    np.testing.assert_array_equal(y, np.array([-1, -2]), strict=True)


def test_a_decoder_keeps_its_state_which_can_be_saved_and_reset():
    weights = {"model": ROOT / "tests/fixtures/decoders/llama.gguf"}
    session = graphrun.Session(ROOT / "graphs/llama.ron", weights=weights, params={"context": 16})

    def last_logits(tokens, start):
        return session.run({"ids": [tokens], "pos": range(start, start + len(tokens))})["logits"]

    whole = last_logits([1, 2, 3, 4], 0)
    session.reset_state()
    last_logits([1, 2, 3], 0)
    saved = session.read_state()
    session.reset_state()
    assert not np.allclose(last_logits([4], 3), whole, atol=1e-2)
    session.write_state(saved)
    np.testing.assert_allclose(last_logits([4], 3), whole, atol=1e-2)


def test_a_plan_prints_and_draws_and_a_graph_is_timed_and_checked():
    session = graphrun.Session(ROOT / "graphs/lora_merge.ron", params={"rank": 4}, outputs=["delta"])
    plan, timing = session.plan(), session.bench(seconds=0.01)
    assert "MatMul ba" in str(plan) and plan.summary() in str(plan) and plan.to_dot().startswith("digraph")
    assert len(json.loads(plan.to_json())["steps"]) == len(timing.steps) and timing.gpu_us > 0
    assert "MatMul ba" in "".join(ElementTree.fromstring(plan._repr_svg_()).itertext())
    assert [(verdict.name, bool(verdict)) for verdict in session.check()] == [("merged", True), ("delta", True)]
    assert session.params["rank"] == 4 and session.outputs["merged"].shape == (512, 256)
    assert session.device.name in [device.name for device in graphrun.devices()]


def test_names_stay_text_in_a_picture(tmp_path):
    name = "<script>&{|"
    picture = session_of(tmp_path, {"x": "F32, shape: [1]"}, f'"{name}": Neg(x: "x")', [name]).plan({"x": [1.0]})
    assert name in "".join(ElementTree.fromstring(picture._repr_svg_()).itertext())


def test_each_kind_of_error_has_its_class_and_its_whole_report(tmp_path):
    x = {"x": "F32, shape: [2], default: Zeros"}
    with pytest.raises(graphrun.InvalidError, match=r"(?s)graph\.ron:1.*Neg"):
        session_of(tmp_path, x, '"y": Negg(x: "x")')
    with pytest.raises(graphrun.InvalidError, match='hint: weights={"model"'):
        session_of(tmp_path, x, '"y": Neg(x: "model:w")', sections='weights: { "model": "gone" },').run()
    with pytest.raises(graphrun.UnsupportedError, match="Det"):
        graphrun.backend.run_node(onnx.helper.make_node("Det", ["x"], ["y"]), [np.eye(2, dtype=np.float32)])
    with pytest.raises(graphrun.FailedError, match='"y"'):
        session_of(tmp_path, {**x, "at": "I32, shape: []"}, '"y": Gather(x: "x", indices: "at")').run({"at": 2})
    with pytest.raises(graphrun.OutOfMemoryError):
        graphrun.Device(memory_limit=1024).upload(ONES)
    with pytest.raises(graphrun.Error, match="no such card"):
        graphrun.Device("no such card")


def test_overwriting_weights_does_no_harm_and_others_can_be_swapped_in(tmp_path):
    for name, weight in [("first", ONES), ("second", 2 * ONES)]:
        save_file({"w": weight}, tmp_path / name)
    nodes, sections = (
        '"part": Slice(x: "model:w", axis: 0, end: "n"), "y": Neg(x: "part")',
        'weights: { "model": "first" },',
    )
    session = session_of(tmp_path, {"x": 'F32, shape: ["n"]'}, nodes, sections=sections)
    session.run({"x": ONES[:1]})
    (tmp_path / "first").write_bytes(b"")
    np.testing.assert_array_equal(session.run({"x": ONES})["y"], -ONES)
    session.set_weights("model", tmp_path / "second")
    np.testing.assert_array_equal(session.run({"x": ONES})["y"], -2 * ONES)


def test_a_merge_writes_its_output_unless_its_progress_raises(tmp_path):
    base, lora, output = (tmp_path / f"{name}.safetensors" for name in ["base", "lora", "merged"])
    a, b = np.float32([[1, 2, 3]]), np.float32([[1], [-1]])
    save_file({"fc.weight": np.ones((2, 3), np.float32), "other": ONES}, base)
    save_file({"fc.lora_A.weight": a, "fc.lora_B.weight": b}, lora)
    with pytest.raises(ZeroDivisionError):
        graphrun.merge(base, lora, output, progress=lambda done, total: 1 / 0)
    assert not output.exists()
    summary = graphrun.merge(base, {lora: 0.5}, output)
    assert (summary.changed, summary.copied) == (["fc.weight"], 1)
    np.testing.assert_array_equal(load_file(output)["fc.weight"], 1 + 0.5 * b @ a)


def test_the_package_installs_the_command():
    command = [Path(sys.executable).with_name("graphrun"), ROOT / "graphs/lora_merge.ron", "--check"]
    assert "check merged: ok" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert subprocess.run([*command, "--set", "nothing=1"], capture_output=True).returncode == 2


def test_the_shipped_example_normalises_a_photo_around_a_model_and_ranks_its_results(tmp_path):
    for folder in ["examples", "models"]:
        (tmp_path / folder).mkdir()
    colours = """<ir_version: 10, opset_import: ["": 18]> colours (float[1, 3, 224, 224] image) => (float[] logits) {
        means = GlobalAveragePool (image)
        row = Flatten (means)
        negated = Neg (row)
        logits = Concat <axis = 1> (row, negated)
    }"""
    onnx.save(onnx.parser.parse_model(colours), tmp_path / "models/resnet18.onnx")
    session = graphrun.Session(shutil.copy(ROOT / "examples/top5.ron", tmp_path / "examples"))
    found = session.run({"photo": np.broadcast_to(np.uint8([255, 0, 128]), (300, 400, 3))})
    row = (np.array([255, 0, 128]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    chances = np.exp([*row, *-row]) / np.exp([*row, *-row]).sum()
    np.testing.assert_array_equal(found["best.indices"], [[0, 4, 2, 5, 1]])
    np.testing.assert_allclose(found["best.values"][0], np.sort(chances)[:0:-1], rtol=1e-4)


def test_a_failed_run_leaves_a_state_that_is_refused_until_it_is_written(tmp_path):
    nodes, sections = '"y": Store(into: "s", x: "x", axis: 0, at: "at")', 'state: { "s": (dtype: F32, shape: [2]) },'
    session = session_of(
        tmp_path, {"x": "F32, shape: [1], default: Fill(1)", "at": "I32, shape: []"}, nodes, ["y"], sections
    )
    saved = session.read_state()
    with pytest.raises(graphrun.FailedError):
        session.run({"at": 2})
    for call in [session.read_state, lambda: session.run({"at": 0})]:
        with pytest.raises(graphrun.FailedError, match="half written"):
            call()
    session.write_state(saved)
    assert session.run({"at": 1})["y"].tolist() == [0, 1]


@pytest.mark.parametrize(("last", "culprit"), [("Neg", "logs"), ("Exp", None)])
def test_a_check_follows_an_infinity_from_one_stage_into_the_next(tmp_path, last, culprit):
    text = f"""<ir_version: 10, opset_import: ["": 18]> staged (float[3] x, bool[3] keeps) => (float[] y) {{
        logs = Log (x)
        drops = Not (keeps)
        kept = Compress (logs, drops)
        y = {last} (kept)
    }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    (verdict,) = graphrun.Session(tmp_path / "model.onnx").check({"x": [0.0, 1.0, 2.0], "keeps": [False, True, False]})
    assert (verdict.passes, verdict.node) == (culprit is None, culprit)


def test_an_overflow_in_f16_names_its_node_and_the_ways_out(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18]> large (float[8, 8] x) => (float[8, 8] y) {
        squared = MatMul (x, x)
        y = MatMul (squared, x)
    }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    inputs = {"x": np.full((8, 8), 128, np.float32)}
    with pytest.raises(graphrun.FailedError, match=r'(?s)node "squared".*float="bf16".*keep_f32=\["squared"\]'):
        graphrun.Session(path, float="f16").run(inputs)
    for options in [{"float": "bf16"}, {"float": "f16", "keep_f32": "squ*"}]:
        assert (graphrun.Session(path, **options).run(inputs)["y"] == 2**27).all()


def test_int64_stays_exact_on_the_device_and_is_not_narrowed_in_silence(tmp_path):
    session, large = session_of(tmp_path, {"x": "I64, shape: [1]"}, '"y": Neg(x: "x")'), np.array([2**62 + 1])
    assert session.run({"x": session.device.upload(large)})["y"].tolist() == [-(2**62) - 1]
    with pytest.raises(graphrun.InvalidError, match="do not fit I32"):
        session.device.upload(large, "i32")


def test_params_may_be_text_and_lists(tmp_path):
    sections = """params: { "n": 2, "kind": "'plain'", "sizes": [1, 2] },"""
    session = session_of(tmp_path, {"x": "F32, shape: [1]"}, '"y": Neg(x: "x")', sections=sections)
    assert session.params == {"n": 2, "kind": "plain", "sizes": [1, 2]}


def test_after_prepare_no_size_in_a_range_makes_a_plan(tmp_path):
    session = session_of(tmp_path, {"x": 'F32, shape: ["n"]'}, '"y": CumSum(x: "x")', params={"n": range(1, 65)})
    session.prepare()
    assert session.plans_made == [4]
    for n in range(1, 65):
        np.testing.assert_array_equal(session.run({"x": ONES[:n]})["y"], np.arange(1, n + 1))
    assert session.plans_made == [4]
    with pytest.raises(graphrun.InvalidError, match=r"is 65, outside the range 1\.\.64"):
        session.run({"x": ONES[:65]})
    with pytest.raises(graphrun.InvalidError, match="is empty"):
        session_of(tmp_path, {"x": 'F32, shape: ["n"]'}, '"y": Neg(x: "x")', params={"n": range(0)})


def test_a_paired_cache_grows_in_a_session_and_in_a_state_file(tmp_path):
    inputs = {"x": 'F32, shape: ["n"]', "past_keys": 'F32, shape: ["seen"]'}
    nodes = '"next_keys": Concat(xs: ["past_keys", "x"], axis: 0), "y": Sum(x: "next_keys")'
    session = session_of(tmp_path, inputs, nodes, ["y", "next_keys"], pairs={"past_*": "next_*"})
    assert [session.run({"x": ONES[:n]}) for n in (3, 1, 300)] == [{"y": 3}, {"y": 4}, {"y": 304}]
    np.testing.assert_array_equal(session.read_state()["past_keys"], ONES[:304])
    session.reset_state()
    assert session.run({"x": ONES[:2]}) == {"y": 2}

    np.save(tmp_path / "x.npy", ONES[:5])
    flags = ["-i", "x=x.npy", "--pair", "past_*=next_*", "--state", "state.safetensors", "-o", "y.npy"]
    for total in (5, 10):
        subprocess.run([sys.executable, "-m", "graphrun", "graph.ron", *flags], cwd=tmp_path, check=True)
        assert np.load(tmp_path / "y.npy") == total
    np.testing.assert_array_equal(load_file(tmp_path / "state.safetensors")["past_keys"], ONES[:10])


def test_a_model_is_read_from_memory_with_its_external_data(tmp_path):
    weight, path = np.arange(600, dtype=np.float32), tmp_path / "model.onnx"
    model, inputs = single("Add", [np.ones(600, np.float32), weight], ["y"], constants=[1], domain="")
    assert (graphrun.Session(bytearray(model.SerializeToString())).run(inputs)["y"] == weight + 1).all()

    onnx.save(model, path, save_as_external_data=True, location="weights")
    session = graphrun.Session(path.read_bytes(), external_data={"weights": (tmp_path / "weights").read_bytes()})
    assert (session.run(inputs)["y"] == weight + 1).all()
    with contextlib.chdir(tmp_path), pytest.raises(graphrun.InvalidError, match='"weights", was not given'):
        graphrun.Session(path.read_bytes()).run(inputs)
    with pytest.raises(graphrun.InvalidError, match="in memory"):
        graphrun.Session(path, external_data={"weights": b""})
