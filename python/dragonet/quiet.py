"""Keeping other libraries' chatter from the user."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator

from . import _core


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """PyTorch's export warns, logs and prints about its own workings. DRAGONET_VERBOSE lets that through."""
    if _core.verbose():
        yield
        return
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
