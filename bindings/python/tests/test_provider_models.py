"""Published models through ONNX Runtime, with no fallback, beside its CPU."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

from test_provider import open_session

random = np.random.default_rng(0)


def text(batch, tokens):
    ids = random.integers(1000, 9000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes(count):
    # These scales switch its noise off.
    return {
        "input": random.integers(40, 60, (1, count)),
        "input_lengths": np.array([count]),
        "scales": np.float32([0, 1, 0]),
    }


@pytest.mark.parametrize(
    ("repository", "file", "feeds", "max_error"),
    [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", [text(2, 9), text(1, 14)], 1e-4),
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", [phonemes(5)], 5e-3),
    ],
)
def test_a_model_gives_what_the_cpu_does(provider, repository, file, feeds, max_error):
    path = hf_hub_download(repository, file)
    session, on_cpu = open_session(path), onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for feed in feeds:
        (found,), (expected,) = session.run(None, feed), on_cpu.run(None, feed)
        assert np.linalg.norm(found - expected) <= max_error * np.linalg.norm(expected)
