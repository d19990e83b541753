"""GGUF files as graphs, and the types and tables that their models need."""

import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest

import graphrun
from decoder_files import bigram_model, write
from support import ROOT, session_of


def test_a_graph_that_is_written_out_runs_alone(tmp_path):
    path, graph = tmp_path / 'a "b".gguf', tmp_path / "mine" / "graph.ron"
    shutil.copy(ROOT / "tests/fixtures/decoders/gemma4.gguf", path)
    graph.parent.mkdir()
    subprocess.run([sys.executable, "-m", "graphrun", "import", path, "-o", graph], check=True)
    assert "// Gemma 4" in graph.read_text()
    np.testing.assert_array_equal(
        *(graphrun.Session(file, params={"tokens": 9}).run()["logits"] for file in (path, graph))
    )


@pytest.mark.parametrize(
    ("keys", "tensor", "words"),
    [
        ({}, "blk.0.attn_gate.weight", 'ignore the tensor "blk.0.attn_gate.weight"'),
        ({}, "position_embd.weight", 'ignore the tensor "position_embd.weight"'),
        ({"residual_scale": 0.2}, None, 'ignore the key "llama.residual_scale"'),
        ({"rope.scaling.alpha": 2.0}, None, 'ignore the key "llama.rope.scaling.alpha"'),
    ],
)
def test_a_file_with_more_than_its_graph_reads_is_refused(tmp_path, keys, tensor, words):
    path = bigram_model(tmp_path / "m.gguf", {}, "template", keys, tensor and {tensor: np.ones(4, np.float32)})
    with pytest.raises(graphrun.InvalidError, match=words):
        graphrun.Session(path).run()


def test_an_unknown_architecture_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(graphrun.UnsupportedError, match=r'(?s)"mamba".*gemma3, gemma4, gpt-oss'):
        graphrun.Session(write(tmp_path / "m.gguf", "mamba", {}, {}))


@pytest.mark.parametrize("name", ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "MXFP4"])
def test_a_block_type_has_the_values_that_gguf_gives(tmp_path, name):
    kind = gguf.GGMLQuantizationType[name]
    # Enough to meet every point of the largest codebook.
    blocks = np.random.default_rng(1).integers(0, 256, (1024, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    if name == "MXFP4":
        blocks[:, 0] = 100 + blocks[:, 0] % 50
    else:
        blocks[:, -1 if name == "IQ1_M" else 1] &= 0xBF
    rows = blocks.reshape(32, -1)
    write(tmp_path / "w.gguf", "blocks", {}, {"w": (rows, kind)})
    session = session_of(tmp_path, {}, '"y": Cpy(x: "m:w", dtype: F32)', sections='weights: { "m": "w.gguf" },')
    np.testing.assert_array_equal(session.run()["y"], gguf.dequantize(rows, kind))
    assert all(session.check())


def test_a_table_of_over_two_billion_elements_gives_its_rows(tmp_path):
    kind, count, part = gguf.GGMLQuantizationType.IQ1_S, 262147, 2**28 // 8192
    wanted = np.array([[0, part - 1, part], [5 * part + 7, count - 1, -2]], np.int32)
    table = np.zeros((count, 8192 // 256 * 50), np.uint8)
    table[wanted] = np.random.default_rng(1).integers(0, 64, (*wanted.shape, table.shape[1]))
    write(tmp_path / "w.gguf", "table", {}, {"w": (table, kind)})
    node, weights = '"y": Gather(x: "m:w", indices: "i", negative: true)', 'weights: { "m": "w.gguf" },'
    session = session_of(tmp_path, {"i": "I32, shape: [2, 3]"}, node, sections=weights, mmap=True)
    np.testing.assert_array_equal(session.run({"i": wanted})["y"], gguf.dequantize(table[wanted], kind))
    for bad in (count, -count - 1):
        with pytest.raises(graphrun.FailedError, match="out of range"):
            session.run({"i": np.full((2, 3), bad, np.int32)})
