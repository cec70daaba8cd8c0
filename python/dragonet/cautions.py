"""What a compile warns of."""

import itertools
import sys
import traceback
import warnings

MOST_LISTED = 10
# In nats. At this KL divergence about a third of the likeliest tokens are others, and replies lose their thread.
MOST_DIVERGENCE = 0.5


class CompileWarning(UserWarning):
    """The program was written, but differs from the model in a way that may matter."""


class FallbackWarning(CompileWarning):
    """Some operators run on the CPU, though the target is an accelerator."""


class AccuracyWarning(CompileWarning):
    """The program's results are far from the model's."""


def warn(message: str, category: type[CompileWarning] = CompileWarning) -> None:
    """At the user's own call."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    own = itertools.takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith(f"{__package__}."), frames)
    warnings.warn(message, category, stacklevel=len(list(own)) + 1)
