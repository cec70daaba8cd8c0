"""Keeping other libraries' chatter from the user."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator

from . import _core


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silences warnings, logs and stderr unless DRAGONET_VERBOSE is set.

    PyTorch's export fills them with its internals.
    """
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
