"""Users' arrays as memory that the native module can read and write, without copying it."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .errors import InvalidError

Array = NDArray[Any]
# The name of an array's type, its rank, and its memory as an array of at least one axis.
Lent = tuple[str, int, Array]

DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype(np.float32),
    "F16": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F64": np.dtype(np.float64),
    "I64": np.dtype(np.int64),
    "I32": np.dtype(np.int32),
    "I16": np.dtype(np.int16),
    "I8": np.dtype(np.int8),
    "U8": np.dtype(np.uint8),
    "Bool": np.dtype(np.bool_),
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def lend(value: object) -> Lent:
    array = value if type(value) is np.ndarray else as_array(value)
    name = NAMES.get(array.dtype)
    if name is None:
        return lend(converted(array))
    # The buffer protocol has no bf16.
    memory = array.view(np.uint16) if name == "BF16" else array
    return name, array.ndim, memory if array.ndim else memory.reshape(1)


def as_array(value: Any) -> Array:
    if type(value).__module__.partition(".")[0] != "torch":
        return np.asarray(value)
    import torch

    if value.device.type != "cpu":
        raise InvalidError(f"a PyTorch tensor must be on the CPU, and this one is on {value.device}")
    tensor = value.detach().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(DTYPES["BF16"])
    return np.from_dlpack(tensor)


def converted(array: Array) -> Array:
    """A copy of an array that is unsigned or of the other byte order, in a type that graphrun has."""
    if array.dtype.kind in "fi" and not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder())
    if array.dtype.kind == "u":
        # What is beyond int64 stays too large for any input.
        return np.asarray(np.minimum(array, np.uint64(2**63 - 1)), np.int64)
    raise InvalidError(f"an array of {array.dtype} cannot be a tensor")


def from_parts(name: str, shape: Sequence[int], data: bytes) -> Array:
    return np.frombuffer(data, DTYPES[name]).reshape(shape).copy()


class Recycler:
    """Arrays for outputs. Touching new memory is slower than the bus, so that of a dropped one is used again."""

    LEAST_BYTES = 1 << 20

    def __init__(self) -> None:
        self.spare: dict[str, Array] = {}

    def array_for(self, name: str, dtype: str, shape: Sequence[int]) -> tuple[Array, Lent]:
        size = math.prod(shape) * DTYPES[dtype].itemsize
        if size < self.LEAST_BYTES:
            array = np.empty(shape, DTYPES[dtype])
            return array, lend(array)
        memory = self.spare.pop(name, None)
        if memory is None or memory.size != size:
            memory = np.empty(size, np.uint8)
        # NumPy does not look through a memoryview for an array's base, so every view keeps this one alive.
        whole = np.frombuffer(memory.data, DTYPES[dtype])
        weakref.finalize(whole, self.spare.__setitem__, name, memory).atexit = False
        array = whole.reshape(shape)
        return array, lend(array)
