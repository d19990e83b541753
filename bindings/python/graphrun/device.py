"""Devices, and tensors that stay on them."""

import threading
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from .arrays import DTYPES, Array, lend
from .errors import InvalidError


@dataclass(frozen=True)
class DeviceInfo:
    index: int
    name: str
    kind: str


def devices() -> list[DeviceInfo]:
    """Every device that Vulkan lists."""
    return [DeviceInfo(**fields) for fields in _native.devices()]


def to_array(tensor: _native.HostTensor) -> Array:
    return np.frombuffer(tensor.data, DTYPES[tensor.dtype]).reshape(tensor.shape).copy()


class DeviceTensor:
    """A tensor in a device's memory, which can be the input of any session on that device."""

    def __init__(self, native: _native.DeviceTensor) -> None:
        self._native = native
        self.dtype: str = native.dtype
        self.shape: tuple[int, ...] = tuple(native.shape)

    def numpy(self) -> Array:
        """A copy in the host's memory."""
        return to_array(self._native.download())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidError("a device tensor can become an array only by a copy")
        array = self.numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"DeviceTensor({self.dtype} {list(self.shape)})"


class Device:
    """An open device: the best one, or one chosen by its index or part of its name. Threads can share it."""

    def __init__(self, selector: int | str | None = None, *, memory_limit: int | None = None) -> None:
        self._native = _native.Device(None if selector is None else str(selector), memory_limit)
        self.name: str = self._native.name
        self.is_cpu: bool = self._native.is_cpu
        for warning in self._native.warnings:
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        if self.is_cpu and selector is None:
            warnings.warn(
                f"no GPU was found, so graphrun runs on the CPU, through {self.name}", RuntimeWarning, stacklevel=2
            )

    @property
    def allocated_bytes(self) -> int:
        """The device memory that graphrun holds now."""
        return self._native.allocated_bytes

    def upload(self, array: object, dtype: str | None = None) -> DeviceTensor:
        """A copy of `array` on the device, converted if a dtype such as "f16" is given. float64 is otherwise F32."""
        lent = lend(array)
        dtype = dtype or ("F32" if lent[0] == "F64" else None)
        if dtype and (warning := _native.overflow_warning(lent, dtype)):
            warnings.warn(f"in the upload, {warning}", RuntimeWarning, stacklevel=2)
        return DeviceTensor(self._native.upload(lent, dtype))

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


_opened: dict[int | str | None, Device] = {}
_opening = threading.Lock()


def shared(device: Device | int | str | None) -> Device:
    """The one device that the process has for a selector, so that its sessions share pipelines and weights."""
    _native.claim_process()
    if isinstance(device, Device):
        return device
    with _opening:
        if device not in _opened:
            _opened[device] = Device(device)
        return _opened[device]
