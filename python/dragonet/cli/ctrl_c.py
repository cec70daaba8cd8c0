"""Ctrl-C during native code that cannot be asked to stop, such as one graph on Qualcomm's emulator."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

INTERRUPTED = 130
_PATIENCE_SECONDS = 1


@contextlib.contextmanager
def enforced(clean_up: Callable[[], object]) -> Iterator[None]:
    """If Ctrl-C does not soon raise KeyboardInterrupt, another thread calls `clean_up` and ends the process."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    heard = threading.Event()
    reader, writer = os.pipe()

    def interrupt(*_: object) -> None:
        heard.set()
        raise KeyboardInterrupt

    def watch() -> None:
        with os.fdopen(reader, "rb", buffering=0) as signals:
            while numbers := signals.read(1):
                if signal.SIGINT in numbers and not heard.wait(_PATIENCE_SECONDS):
                    try:
                        clean_up()
                    finally:
                        os._exit(INTERRUPTED)

    # Python writes each signal's number to the wakeup descriptor at once, while its handler waits for the main thread.
    os.set_blocking(writer, False)
    threading.Thread(target=watch, daemon=True).start()
    usual_descriptor = signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(usual_descriptor)
        heard.set()
        os.close(writer)
