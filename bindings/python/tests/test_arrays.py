"""What can be given, and what comes back."""

import ml_dtypes
import numpy as np
import pytest
import torch

import graphrun
from support import session_of

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ARRAYS = {
    "plain": CUBE,
    "transposed": CUBE.transpose(2, 0, 1),
    "reversed": CUBE[::-1, :, ::-2],
    "broadcast": np.broadcast_to(CUBE[0, 0], (2, 3, 4)),
    "empty": CUBE[:0],
    "double": CUBE.astype(np.float64).T,
    "half": CUBE.astype(np.float16),
    "bfloat": CUBE.astype(ml_dtypes.bfloat16).T,
    "big_endian": CUBE.astype(">f4"),
    "unaligned": np.frombuffer(b"\0" + CUBE.tobytes(), np.float32, offset=1).reshape(2, 3, 4),
    "list": CUBE.tolist(),
    "large": np.arange(3 * 700 * 500, dtype=np.float32).reshape(700, 500, 3).transpose(2, 0, 1),
}


@pytest.fixture(scope="module")
def negation(tmp_path_factory):
    return session_of(tmp_path_factory.mktemp("graph"), {"x": 'F32, shape: ["a", "b", "c"]'}, '"y": Neg(x: "x")')


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_may_have_any_strides_and_any_float_type(negation, name):
    expected = -np.array(ARRAYS[name], np.float32)
    np.testing.assert_array_equal(negation.run({"x": ARRAYS[name]})["y"], expected, strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_pytorch_tensor_is_read_where_it_lies(negation, dtype):
    tensor = torch.tensor(CUBE, dtype=dtype, requires_grad=True).permute(2, 0, 1)
    np.testing.assert_array_equal(negation.run({"x": tensor})["y"], -CUBE.transpose(2, 0, 1))
    assert graphrun.arrays.lend(tensor)[2].ctypes.data == tensor.data_ptr()


def test_scalars_and_every_output_type_come_back_as_they_are(tmp_path):
    types = {name: dtype for name, dtype in graphrun.arrays.DTYPES.items() if dtype.itemsize < 8}
    nodes = ", ".join(f'"{name}": Cpy(x: "x", dtype: {name})' for name in types)
    session = session_of(tmp_path, {"x": "I32, shape: []"}, nodes, types)
    for given in [1, np.uint64(1), np.array(True), torch.tensor(1)]:
        found = {name: (array.dtype, array.shape, array.item()) for name, array in session.run({"x": given}).items()}
        assert found == {name: (dtype, (), 1) for name, dtype in types.items()}


def test_outputs_can_go_into_the_callers_arrays(negation):
    y = np.zeros_like(CUBE)
    assert negation.run({"x": CUBE}, out={"y": y})["y"] is y
    np.testing.assert_array_equal(y, -CUBE)
    for out in [{"y": y[:1]}, {"y": y.astype(np.float64)}, {"z": y}, {"y": np.zeros((4, 3, 2), np.float32).T}]:
        with pytest.raises(ValueError, match="output"):
            negation.run({"x": CUBE}, out=out)


def test_device_tensors_pass_from_run_to_run(negation):
    once = negation.run_on_device({"x": negation.device.upload(CUBE.T)})["y"]
    assert (once.dtype, once.shape) == ("F32", (4, 3, 2))
    np.testing.assert_array_equal(once.numpy(), -CUBE.T)
    np.testing.assert_array_equal(negation.run({"x": once})["y"], CUBE.T)
    with pytest.raises(graphrun.InvalidError, match="F16"):
        negation.run({"x": negation.device.upload(CUBE, "f16")})


@pytest.mark.parametrize("given", [CUBE.astype(np.complex64), np.array(["a"]), CUBE.astype(np.int32), CUBE[0], None])
def test_what_is_no_such_tensor_is_refused(negation, given):
    with pytest.raises(graphrun.InvalidError):
        negation.run({"x": given})


def test_the_memory_of_a_large_output_is_used_again_only_when_no_view_of_it_is_left(negation):
    x = np.ones((1, 1024, 1024), np.float32)
    corner = negation.run({"x": x})["y"][0].T[:2]
    address = negation.run({"x": 2 * x})["y"].ctypes.data
    assert negation.run({"x": 3 * x})["y"].ctypes.data == address != corner.ctypes.data
    assert (corner == -1).all()


class OnlyDLPack:
    """A tensor of some other library. It gives the host its values only if it is asked to, unless it is there."""

    def __init__(self, tensor, device_kind=1):
        self.tensor, self.device_kind = tensor, device_kind

    def __dlpack_device__(self):
        return self.device_kind, 0

    def __dlpack__(self, *, dl_device=None, **options):
        assert self.device_kind == 1 or dl_device == (1, 0)
        return self.tensor.__dlpack__(**options)


class OldDLPack:
    """From before the protocol had versions."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack, lambda tensor: OnlyDLPack(tensor, device_kind=2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_any_object_with_dlpack_is_an_input(negation, wrap, dtype):
    tensor = torch.tensor(CUBE, dtype=dtype).permute(2, 0, 1)
    np.testing.assert_array_equal(negation.run({"x": wrap(tensor)})["y"], -CUBE.transpose(2, 0, 1))


def test_a_tensor_that_cannot_be_exported_is_refused(negation):
    for given in [torch.empty(1, 1, 1, device="meta"), OnlyDLPack(np.array([[["a"]]]))]:
        with pytest.raises(graphrun.InvalidError, match="cannot be read"):
            negation.run({"x": given})


def test_an_unsigned_value_beyond_int64_is_refused(negation):
    with pytest.raises(graphrun.InvalidError, match=str(2**63)):
        negation.device.upload(np.uint64(2**63))


def test_numpy_makes_an_array_of_a_device_tensors_values(negation):
    tensor = negation.device.upload(CUBE)
    np.testing.assert_array_equal(np.asarray(tensor), CUBE, strict=True)
    np.testing.assert_array_equal(np.array(tensor, np.float64), CUBE.astype(np.float64), strict=True)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(tensor, copy=False)


@pytest.mark.filterwarnings("error:in the input")
@pytest.mark.parametrize(("dtype", "largest", "beyond"), [("F16", 65519.0, -65520.0), ("F32", 3.4e38, 1e300)])
def test_a_finite_input_that_becomes_infinite_gets_the_commands_warning(tmp_path, dtype, largest, beyond):
    session = session_of(tmp_path, {"x": f'{dtype}, shape: ["n"]'}, '"y": Neg(x: "x")')
    session.run({"x": [largest, np.inf, np.nan]})
    x = np.array([beyond, 0, np.inf, 0, beyond, *[0] * 5000])[::-2]
    words = f"2 of the values become infinite in {dtype}; the first is"
    for call in [session.run, session.run_on_device, session.check]:
        with pytest.warns(RuntimeWarning, match=f'in the input "x", {words}') as caught:
            call({"x": x})
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(RuntimeWarning, match=words):
        session.device.upload(x, dtype)
