"""A class for each kind of error. Its text is the whole report."""


class Error(Exception):
    """Any error of graphrun's."""


class InvalidError(Error, ValueError):
    """A bad graph, tensor, file or argument."""


class UnsupportedError(Error):
    """The graph is sound, but cannot run here. The report lists every node at fault."""


class NoDeviceError(Error):
    """There is no Vulkan driver, or no device that this process can use."""


class OutOfMemoryError(Error, MemoryError):
    """On the device or on the host."""


class DeviceLostError(Error):
    """The device and its sessions are of no more use."""


class FailedError(Error):
    """An index out of range, a driver's error or a failed write."""
