"""Adds up Qualcomm's estimated cycles over the graphs that the runtime would run for some tokens."""

import math
import numbers
from typing import Any

from ... import _core
from ..._core import Error
from ...runtime.description import Description


def estimate(description: Description, target: str | None, tokens: Any, position: Any) -> int:
    facts = description.fields["language_model"]
    are_whole = all(isinstance(own, numbers.Integral) and not isinstance(own, bool) for own in (tokens, position))
    if not (are_whole and tokens > 0 and 0 <= position <= facts["context"] - tokens):
        raise Error(
            f"tokens must be a whole number from 1 and position one from 0, which together fit the context of "
            f"{facts['context']}, not {tokens!r} and {position!r}"
        )
    if not isinstance(target, str | None):
        raise Error(f"target must be the name of a SoC, such as 'SM8650', not {target!r}")
    costs = {name: description.costs(name) for name in description.targets}
    npus = [name for name, own in costs.items() if own]
    if not npus:
        raise Error(
            "only an NPU has an estimate, and this file has nothing for one; compile for a SoC such as 'SM8650'"
        )
    name = npus[0] if target is None else _core.resolve_target(target, "")[0]
    if name not in npus:
        raise Error(f"the file has no NPU variant for {name}; it has {', '.join(npus)}")
    if not all(cost["cycles"] for cost in costs[name]):
        raise Error(f"the file has no cycles for {name}; compile it again with this release, on an x86-64 machine")

    def cycles(method: str, rows: int) -> int:
        """Returns the cycles at the smallest context size that holds the position, or 0 for a CPU-only graph."""
        forms = {
            math.inf if cost["last_position"] is None else cost["last_position"]: cost["cycles"]
            for cost in costs[name]
            if cost["method"] == method and (not cost["shapes"] or cost["shapes"][0][0] == rows)
        }
        return int(forms[min(last for last in forms if last >= position)]) if forms else 0

    layers = [plan for plan in description.variant(name)["plans"] if description.method_name(plan) == "layers"]
    lengths = sorted({plan["only_for"][0]["shape"][0] for plan in layers})
    # The graph with bidirectional attention runs only for photos.
    if facts.get("photos", {}).get("are_mutual"):
        lengths.remove(facts["photos"]["tile_tokens"])
    total = cycles("head", 1)
    for length in _core.chunk_lengths(lengths, facts["rewinding"], int(tokens)):
        total += cycles("layers", length)
        position += length
    return total
