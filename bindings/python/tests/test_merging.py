"""What a merge must be told, and the types that it chooses."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import graphrun

A, B = np.float32([[1, 2, 3]]), np.float32([[1], [-1]])


@pytest.fixture
def files(tmp_path):
    """An F16 base, PEFT's weights without their config, and an output."""
    base, lora, output = (tmp_path / f"{name}.safetensors" for name in ["base", "lora", "merged"])
    save_file({"fc.weight": np.ones((2, 3), np.float16)}, base)
    save_file({"base_model.model.fc.lora_A.weight": A, "base_model.model.fc.lora_B.weight": B}, lora)
    return base, lora, output


def test_peft_weights_without_their_config_need_an_alpha(files):
    _, lora, output = files
    with pytest.raises(graphrun.Error, match="no alpha"):
        graphrun.merge(*files)
    for alpha in [2, {lora: 2}]:
        graphrun.merge(*files, alpha=alpha)
        np.testing.assert_array_equal(load_file(output)["fc.weight"], 1 + 2 * B @ A)


@pytest.mark.parametrize(("keep_dtype", "expected"), [(False, np.float32), (True, np.float16)])
def test_a_faint_change_widens_its_tensor_unless_the_type_is_kept(files, keep_dtype, expected):
    summary = graphrun.merge(*files, alpha=1e-5, keep_dtype=keep_dtype)
    assert load_file(files[2])["fc.weight"].dtype == expected
    assert "fc.weight" in summary.warnings[0]
