"""Which of a model's inputs each file or array is meant for."""

import re
from collections.abc import Sequence
from pathlib import Path

from .._core import Error
from ..cautions import warn


def _words(name: str) -> str:
    return f" {re.sub(r'[^a-z0-9]', ' ', name.lower())} "


def _other_input_in(label: str, own: int, names: Sequence[str]) -> str | None:
    """Returns another input that `label` names, as "mask_0" names "mask".

    Returns None if it also names the input at index `own`.
    """
    named = [name for name in names if _words(name) in _words(label)]
    return named[0] if named and names[own] not in named else None


def warn_of_swap(paths: Sequence[Path], names: Sequence[str]) -> None:
    for index, path in enumerate(paths if len(paths) == len(names) else []):
        if other := _other_input_in(path.stem, index, names):
            order = ", ".join(names)
            warn(f"{path} is taken as the input '{names[index]}', and not as '{other}': files go in the order {order}.")
            return


def _place_of(key: str, names: Sequence[str]) -> int | None:
    if key in names:
        return names.index(key)
    alike = [index for index, name in enumerate(names) if name.lower() == key.lower()]
    unnamed = re.fullmatch(r"arr_(\d+)", key)
    return alike[0] if len(alike) == 1 else int(unnamed[1]) if unnamed else None


def in_input_order(keys: Sequence[str], names: Sequence[str], path: Path) -> list[str]:
    """Sorts a .npz file's keys into the inputs' order.

    Keys match by name, ignoring case, or by the number that numpy.savez gave them; failing that, they keep the saved
    order.
    """
    places = [_place_of(key, names) for key in keys]
    if set(places) == set(range(len(keys))):
        return [keys[places.index(index)] for index in range(len(keys))]
    # If the number of arrays is wrong, the caller reports it.
    if len(keys) == 1 or len(names) not in (0, len(keys)):
        return list(keys)
    inputs = ", ".join(names) or "the inputs"
    for index, key in enumerate(keys):
        if places[index] not in (None, index) or (names and _other_input_in(key, index, names)):
            raise Error(f"{path} has the arrays {', '.join(keys)}, which seem out of order; name them as {inputs}")
    warn(f"The arrays {', '.join(keys)} do not have the inputs' names, so they are taken in that order, as {inputs}.")
    return list(keys)
