"""graphrun as a provider of ONNX Runtime 1.24 or later. It needs the `onnxruntime` package."""

import threading
from typing import Any

import onnxruntime

from . import _native
from .errors import NoDeviceError

NAME = "GraphrunExecutionProvider"
# The device type and number under which ONNX Runtime knows the provider's memory, as in `bind_output(name, *MEMORY)`.
MEMORY = ("gpu", 18258)

_registration = threading.Lock()


def library_path() -> str:
    """The library that exports the provider, which is the package's own."""
    return _native.__file__


def devices() -> list[Any]:
    """ONNX Runtime's entries for the provider's devices, from the best. There are none until it is registered."""
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]


def register() -> None:
    """Makes the provider known to ONNX Runtime, if it is not yet. It fails if there is no GPU to offer."""
    _native.claim_process()
    with _registration:
        if devices():
            return
        onnxruntime.register_execution_provider_library(NAME, library_path())
        if not devices():
            onnxruntime.unregister_execution_provider_library(NAME)
            raise NoDeviceError(
                "no GPU that graphrun can use was found: `graphrun devices` lists them, "
                "and GRAPHRUN_ALLOW_CPU_DRIVER=1 allows a CPU driver"
            )


def unregister() -> None:
    """Undoes `register`. Sessions that use the provider must be closed first."""
    with _registration:
        if devices():
            onnxruntime.unregister_execution_provider_library(NAME)


def add_to(session_options: Any, **options: object) -> Any:
    """Registers the provider, and chooses it in `session_options`, which it returns. Unlike a name in `providers`,
    this works in every version of ONNX Runtime."""
    register()
    # Before 1.28 it crashes if a bound tensor outlives its session, unless the allocator is the environment's.
    if int(onnxruntime.__version__.split(".")[1]) < 28:
        session_options.add_session_config_entry("session.use_env_allocators", "1")
    session_options.add_provider_for_devices(devices()[:1], {name: str(value) for name, value in options.items()})
    return session_options
