"""Lets a forked child exit, though its parent had a driver loaded."""

import ctypes
import os

from . import _native


def skip_inherited_exit_handlers() -> None:
    """A driver's handler joins threads that the child lacks, and can crash once the child has had one of its own.

    Handlers run from the last to the first, after Python has finished: so C's streams are flushed, and then it ends.
    """
    if not _native.is_forked():
        return
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)
        libc.__cxa_atexit(libc.fflush, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=skip_inherited_exit_handlers)
