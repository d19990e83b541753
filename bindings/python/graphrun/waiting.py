"""Long native calls that Ctrl-C can still break off."""

import atexit
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from . import _native

T = TypeVar("T")
Cancel = Callable[[], None] | None
# On Windows, only a wait that ends hears a signal.
SIGNAL_SECONDS = 0.1

# The work that other threads are doing, each with the way to cut it short.
_unfinished: dict[Future[Any], Cancel] = {}


def start(work: Callable[[], T], future: Future[T], cancel_at_exit: Cancel = None) -> None:
    """Does `work` on another thread, which settles `future`. An exit waits for it."""
    is_running = threading.Event()

    def settle() -> None:
        if not future.set_running_or_notify_cancel():
            return
        is_running.set()
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    _unfinished[future] = cancel_at_exit
    future.add_done_callback(_unfinished.pop)
    # Python would wait for any other kind of thread before the work could be cancelled.
    threading.Thread(target=settle, daemon=True).start()
    is_running.wait()


def interruptibly(work: Callable[[], T], cancel: Cancel = None, *, cancel_at_exit: Cancel = None) -> T:
    """Does `work` on another thread. On Ctrl-C it is left to finish there, or else cancelled and waited for."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    future: Future[T] = Future()
    try:
        start(work, future, cancel_at_exit)
        while not future.done():
            wait([future], SIGNAL_SECONDS)
    # The handler of another signal may raise anything, such as SystemExit.
    except BaseException:
        if cancel and not future.cancel():
            cancel()
            wait([future])
        raise
    return future.result()


def is_under_way(future: Future[Any]) -> bool:
    """Work that has not started by now never will."""
    future.cancel()
    return not future.done()


@atexit.register
def finish() -> None:
    """Ends the work that Ctrl-C left behind. An exit destroys the compiler and the driver under any that goes on."""
    if not _unfinished or _native.is_forked():
        return
    # For the same reason, another Ctrl-C may not just end this wait. It kills the process.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    running = {future: cancel for future, cancel in _unfinished.copy().items() if is_under_way(future)}
    for cancel in filter(None, running.values()):
        cancel()
    wait(running)
    if handler is not None:
        signal.signal(signal.SIGINT, handler)
