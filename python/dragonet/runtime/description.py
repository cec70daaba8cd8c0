"""Reading what a file says of itself: the fields of docs/format.md, as dicts."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from .._core import Error
from .structure import mark_complex_ports


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where one operator runs, and where it came from."""

    op: str
    backend: str  # "htp", "gpu" or "cpu".
    module: str
    source: str
    reason: str  # Why it is not on the accelerator; empty if it did not fall back.
    method: str
    precision: str = ""  # Such as "fp16", "int8" or "w4a16"; empty for an operator on integers or bools alone.


_RECORDED = ("op", "backend", "module", "source", "reason", "precision")


class Signatures:
    def __init__(self, methods: Sequence[dict[str, Any]]) -> None:
        for method in methods:
            mark_complex_ports(method)
        self.by_name = {method["name"]: (i, method) for i, method in enumerate(methods) if not method["internal"]}

    def find(self, name: str) -> tuple[int, dict[str, Any]]:
        if not isinstance(name, str) or name not in self.by_name:
            raise Error(
                f"the program has no method {name!r}; it has {', '.join(self.by_name)}, called as program[name](...)"
            )
        return self.by_name[name]


def variant_of(description: dict[str, Any], target: str) -> dict[str, Any]:
    variants: list[dict[str, Any]] = description["variants"]
    return next(variant for variant in variants if variant["target"] == target)


def measured_decibels(variant: dict[str, Any]) -> float | None:
    measured = [plan["accuracy"]["sqnr_db"] for plan in variant["plans"] if plan["accuracy"]["calls"]]
    return min((math.inf if decibels is None else decibels for decibels in measured), default=None)


def placement_of(description: dict[str, Any], target: str) -> list[Placement]:
    return [
        Placement(
            **{field: record[field] for field in _RECORDED}, method=description["methods"][plan["method"]]["name"]
        )
        for plan in variant_of(description, target)["plans"]
        for record in plan["placement"]
    ]


def divergence_of(variant: Mapping[str, Any]) -> float | None:
    """The KL divergence that compiling measured, if the variant is a quantized generative model."""
    found = [plan["accuracy"]["kl_divergence"] for plan in variant["plans"]]
    return max((own for own in found if own is not None), default=None)


def costs_of(description: Mapping[str, Any], variant: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Qualcomm's estimates for one run of each method, shape or context size on the NPU. None is an unknown count."""
    summaries = [backend["summary"] or {} for backend in variant["backends"]]
    totals = []
    for plan in variant["plans"]:
        steps = [
            step for step in plan["steps"] if step["kind"] == "partition" and "costs" in summaries[step["backend"]]
        ]
        costs = [summaries[step["backend"]]["costs"][step["partition"]] for step in steps]
        if not costs:
            continue
        counted = all(cost["cycles"] for cost in costs)
        totals.append(
            {
                "method": description["methods"][plan["method"]]["name"],
                "shapes": [tensor["shape"] for tensor in plan["only_for"]],
                "last_position": plan["last_position"] if plan["position_input"] >= 0 else None,
                "cycles": sum(cost["cycles"] for cost in costs) if counted else None,
                "cycles_soc": summaries[steps[0]["backend"]]["cycles_soc"] if counted else None,
                **{key: sum(cost[key] for cost in costs) for key in ("ddr_bytes", "spill_bytes")},
            }
        )
    return totals


def reference_of(description: Mapping[str, Any]) -> str:
    """What the program's results were checked against."""
    structures = (method["structure"] for method in description["methods"] if isinstance(method["structure"], dict))
    return str(next(structures, {}).get("reference", "PyTorch"))
