"""Caches work that torch.export repeats for every model, which would take a fifth of the tests' time."""

import atexit
import functools
import gc
import typing

import torch
from torch._export import utils


def speed_up():
    # Export builds a type annotation for each of thousands of kernels. `typing.Callable` caches those annotations.
    torch._ops.Callable = typing.Callable

    # Export also looks up every composite operator for each namespace, which is needed only after a new operator.
    if look_up := getattr(utils, "_materialize_cpp_cia_ops", None):
        once = functools.cache(lambda count: look_up())
        registered = torch._C._dispatch_get_registrations_for_dispatch_key
        utils._materialize_cpp_cia_ops = lambda: once(len(registered("CompositeImplicitAutograd")))

    # Without this, each full garbage collection walks every imported object.
    gc.freeze()
    atexit.register(gc.unfreeze)
