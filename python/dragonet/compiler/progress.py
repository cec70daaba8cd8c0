"""The progress bar of a compile."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

# The bar appears only after this delay, so that a quick compile prints nothing.
_DELAY_SECONDS = 1.0


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yields a function that takes a stage's name and the fraction of it that is done.

    The bar shows only on a terminal, and is erased at the end.
    """
    terminal = sys.stderr
    if terminal is None or not terminal.isatty():
        yield lambda stage, done: None
        return
    from tqdm import tqdm

    # Most stages cannot measure their progress, so they show only the elapsed time.
    timed, measured = "{desc:<32} [{elapsed}]", "{desc:<32} [{elapsed}] |{bar:24}| {percentage:3.0f}%"
    bar = tqdm(total=1, file=terminal, leave=False, bar_format=timed, delay=_DELAY_SECONDS, miniters=0)
    finished = threading.Event()

    def report(stage: str, done: float) -> None:
        bar.set_description_str(stage, refresh=False)
        bar.bar_format = measured if done else timed
        bar.update(done - bar.n)

    def tick() -> None:
        while not finished.wait(0.5):
            bar.update(0)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield report
    finally:
        finished.set()
        ticker.join()
        bar.close()
