import pytest


@pytest.fixture
def provider(monkeypatch):
    """Registers graphrun with ONNX Runtime, on a CPU driver if need be."""
    import graphrun.ort

    monkeypatch.setenv("GRAPHRUN_ALLOW_CPU_DRIVER", "1")
    graphrun.ort.register()
