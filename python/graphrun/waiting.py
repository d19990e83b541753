"""Long native calls that Ctrl-C can still break off."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")
# On Windows, only a wait that ends hears a signal.
SIGNAL_SECONDS = 0.1


def interruptibly(work: Callable[[], T], cancel: Callable[[], None] | None = None) -> T:
    """Does `work` on another thread. On Ctrl-C it is left to finish there, or else cancelled and waited for."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    future: Future[T] = Future()

    def settle() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    try:
        while not future.done():
            wait([future], SIGNAL_SECONDS)
    except KeyboardInterrupt:
        if cancel:
            cancel()
            wait([future])
        raise
    return future.result()
