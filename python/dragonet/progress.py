import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

# Quick work shows nothing.
_DELAY_SECONDS = 1.0


@contextlib.contextmanager
def progress_bar(stages: int) -> Iterator[Callable[[str], None]]:
    """Gives a function that starts the next stage. The bar shows only on a terminal, and leaves no trace."""
    terminal = sys.stderr
    if terminal is None or not terminal.isatty():
        yield lambda stage: None
        return
    from tqdm import tqdm

    shape = "{desc:<32} |{bar:24}| {n}/{total} [{elapsed}]"
    bar = tqdm(total=stages, initial=-1, file=terminal, leave=False, bar_format=shape, delay=_DELAY_SECONDS, miniters=0)
    done = threading.Event()

    def start(stage: str) -> None:
        # Mending a fault repeats stages.
        bar.total = max(bar.total or 0, bar.n + 2)
        bar.set_description_str(stage, refresh=False)
        bar.update()

    def tick() -> None:
        while not done.wait(0.5):
            bar.update(0)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield start
    finally:
        done.set()
        ticker.join()
        bar.close()
