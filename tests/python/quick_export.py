"""Spares torch.export work that it repeats for every model, and which would be a fifth of the tests' time."""

import atexit
import functools
import gc
import typing

import torch
from torch._export import utils


def speed_up():
    # Export registers thousands of kernels, and each time builds an annotation. `typing` remembers those.
    torch._ops.Callable = typing.Callable

    # It also looks up every composite operator, once for each namespace. Only a new operator makes that needed.
    if look_up := getattr(utils, "_materialize_cpp_cia_ops", None):
        once = functools.cache(lambda count: look_up())
        registered = torch._C._dispatch_get_registrations_for_dispatch_key
        utils._materialize_cpp_cia_ops = lambda: once(len(registered("CompositeImplicitAutograd")))

    # Or each full collection walks all that has been imported.
    gc.freeze()
    atexit.register(gc.unfreeze)
