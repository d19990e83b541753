"""Any library's tensor as a NumPy array, through DLPack."""

import ctypes
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

# DLPack's numbers for a kind of device, and for kinds of element.
CPU = 1
UNSIGNED = 1
BFLOAT = 4


class Tensor(ctypes.Structure):
    """The start of a `DLTensor`, with which a `DLManagedTensor` starts too."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    ]


class VersionedTensor(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    ]


capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def described_by(capsule: object) -> Tensor | None:
    """The tensor in a capsule, unless that is of a kind or a version that NumPy will refuse anyway."""
    name = capsule_name(capsule)
    if name == b"dltensor":
        return Tensor.from_address(capsule_pointer(capsule, name))
    if name == b"dltensor_versioned":
        versioned = VersionedTensor.from_address(capsule_pointer(capsule, name))
        return versioned.tensor if versioned.version[0] == 1 else None
    return None


class Export:
    """Stands between a tensor and NumPy, which can take neither bf16 nor another device's memory."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.is_bfloat16 = False

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0

    def __dlpack__(self, **options: Any) -> Any:
        if hasattr(self.source, "__dlpack_device__") and self.source.__dlpack_device__()[0] != CPU:
            options["dl_device"] = (CPU, 0)
        capsule = self.source.__dlpack__(**options)
        tensor = described_by(capsule)
        if tensor is not None and (tensor.code, tensor.bits) == (BFLOAT, 16):
            tensor.code, self.is_bfloat16 = UNSIGNED, True
        return capsule


def from_dlpack(source: object) -> NDArray[Any]:
    """A view of the tensor's memory if that is the host's, and otherwise a copy that its own library makes."""
    export = Export(source)
    array = np.from_dlpack(export)
    return array.view(ml_dtypes.bfloat16) if export.is_bfloat16 else array
