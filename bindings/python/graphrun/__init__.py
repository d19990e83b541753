"""Runs ONNX models and RON graphs on any Vulkan GPU."""

from . import forks  # noqa: F401
from ._native import Plan, __version__
from .chat import Chat
from .device import Device, DeviceInfo, DeviceTensor, devices
from .errors import DeviceLostError, Error, FailedError, InvalidError, NoDeviceError, OutOfMemoryError, UnsupportedError
from .merging import MergeSummary, merge
from .session import Port, Session, Timing, Verdict

__all__ = [
    "Chat",
    "Device",
    "DeviceInfo",
    "DeviceLostError",
    "DeviceTensor",
    "Error",
    "FailedError",
    "InvalidError",
    "MergeSummary",
    "NoDeviceError",
    "OutOfMemoryError",
    "Plan",
    "Port",
    "Session",
    "Timing",
    "UnsupportedError",
    "Verdict",
    "__version__",
    "devices",
    "merge",
]
