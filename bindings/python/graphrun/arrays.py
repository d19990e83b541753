"""Users' arrays as memory that the native module can read and write, without copying it."""

import contextlib
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .dlpack import from_dlpack
from .errors import InvalidError

Array = NDArray[Any]
# The name of an array's type, its rank, and its memory as an array of at least one axis.
Lent = tuple[str, int, Array]
# Gives the array for an output, by that output's name, type and shape.
ArrayFor = Callable[[str, str, Sequence[int]], tuple[Array, Lent]]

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
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # PyTorch exports no tensor that has a gradient, and would forget a negation that it has put off.
        value = value.detach().resolve_neg()
    try:
        return from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        refusal = error
    # Some arrays that DLPack cannot describe, such as those spread over several devices, can still be copied.
    if hasattr(value, "__array__"):
        with contextlib.suppress(RuntimeError, TypeError):
            return np.asarray(value)
    raise InvalidError(f"this {type(value).__name__} cannot be read on the host: {refusal}") from refusal


def converted(array: Array) -> Array:
    """A copy of an array that is unsigned or of the other byte order, in a type that graphrun has."""
    if array.dtype.kind in "fi" and not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder())
    if array.dtype.kind == "u":
        if (largest := int(array.max(initial=0))) > np.iinfo(np.int64).max:
            raise InvalidError(f"an array holds {largest}, which does not fit I64")
        return array.astype(np.int64)
    raise InvalidError(f"an array of {array.dtype} cannot be a tensor")


class Recycler:
    """Arrays for outputs. Touching new memory is slower than the bus, so that of a dropped one is used again."""

    MIN_BYTES = 1 << 20

    def __init__(self) -> None:
        self.spare: dict[str, Array] = {}

    def array_for(self, name: str, dtype: str, shape: Sequence[int]) -> tuple[Array, Lent]:
        size = math.prod(shape) * DTYPES[dtype].itemsize
        if size < self.MIN_BYTES:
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
