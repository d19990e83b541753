"""Published programs that are written against ONNX Runtime, with nothing changed but the provider that they get."""

import shutil
from pathlib import Path

import fastembed
import numpy as np
import onnxruntime
import pytest
import rapidocr
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont

import graphrun.ort

MINILM = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture
def choose_provider(provider, monkeypatch):
    """From then on every session runs on graphrun alone. It gives the list of those sessions."""
    original, sessions = onnxruntime.InferenceSession.__init__, []

    def with_graphrun(self, model, sess_options=None, providers=None, **others):
        settings = graphrun.ort.add_to(sess_options or onnxruntime.SessionOptions())
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        original(self, model, settings, enable_fallback=False)
        sessions.append(self.get_providers()[0])

    def choose():
        monkeypatch.setattr(onnxruntime.InferenceSession, "__init__", with_graphrun)
        return sessions

    return choose


def test_rapidocr_reads_the_same_text(choose_provider):
    page = Image.new("RGB", (320, 160), "white")
    ImageDraw.Draw(page).text((20, 20), "A graph that plans\nruns on 42 GPUs", "black", ImageFont.load_default(32))
    settings = {"Det.limit_side_len": 160}
    expected = rapidocr.RapidOCR(params=settings)(page)
    sessions = choose_provider()
    found = rapidocr.RapidOCR(params=settings)(page)
    assert sessions == [graphrun.ort.NAME] * 3
    assert found.txts == expected.txts == ("A graph that plans", "runs on 42 GPUs")
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3)


def test_fastembed_gives_the_same_embeddings(provider, tmp_path):
    for name in [
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "onnx/model.onnx",
    ]:
        shutil.copy(hf_hub_download(MINILM, name), tmp_path / Path(name).name)
    source = ModelSource(hf=MINILM)
    fastembed.TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, source, 384, "model.onnx")
    texts = ["A graph that plans, runs.", "Short", "Shapes that change at every call keep their plan."]

    def embeddings(name):
        model = fastembed.TextEmbedding(MINILM, specific_model_path=str(tmp_path), providers=[name])
        assert model.model.model.get_providers()[0] == name
        return np.array(list(model.embed(texts, batch_size=2)))

    np.testing.assert_allclose(embeddings(graphrun.ort.NAME), embeddings("CPUExecutionProvider"), atol=1e-5)
