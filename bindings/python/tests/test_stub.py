"""The stub that mypy reads, against the module that it describes."""

import subprocess
import sys

from support import ROOT


def test_the_stub_has_the_names_and_parameters_of_the_native_module(tmp_path):
    allowed = tmp_path / "allowed.txt"
    # PyO3 lists every name there, and nothing imports them all.
    allowed.write_text("graphrun._native.__all__\n")
    options = ["--allowlist", allowed, "--mypy-config-file", ROOT / "pyproject.toml"]
    command = [sys.executable, "-m", "mypy.stubtest", "graphrun._native", *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
