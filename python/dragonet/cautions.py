"""Dragonet's warning categories, and `warn`."""

import itertools
import sys
import traceback
import warnings

MOST_LISTED = 10  # The most items that a message lists.
# At this KL divergence, in nats, about a third of the top-1 tokens change, and replies become incoherent.
MOST_DIVERGENCE = 0.5


class CompileWarning(UserWarning):
    """The model was compiled, but the program differs from the model in a way that may matter."""


class FallbackWarning(CompileWarning):
    """Some operators run on the CPU, though the target is an accelerator."""


class AccuracyWarning(CompileWarning):
    """The program's results are far from the model's."""


def warn(message: str, category: type[CompileWarning] = CompileWarning) -> None:
    """Issues a warning that points at the user's call into Dragonet."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    own = itertools.takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith(f"{__package__}."), frames)
    warnings.warn(message, category, stacklevel=len(list(own)) + 1)
