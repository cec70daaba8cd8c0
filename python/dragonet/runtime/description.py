"""What a .dgn file says about itself: its methods, its variants and the kind of model that it holds."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from .._core import Error
from .structure import Nest, mark_complex_ports

# One input or output of a method: its "name", its "type" ("dtype" and "shape") and the "extents" of its dynamic axes.
Port = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where one operator runs, and where it came from."""

    op: str
    backend: str  # "htp" (the NPU), "gpu" or "cpu".
    module: str
    source: str
    reason: str  # Why the operator is not on the accelerator, or "" if it did not fall back.
    method: str
    precision: str = ""  # Such as "fp16", "int8" or "w4a16", or "" if the operator has only integer or bool operands.


_PLACEMENT_FIELDS = ("op", "backend", "module", "source", "reason", "precision")


@dataclasses.dataclass(frozen=True)
class Signature:
    """A method that users can call."""

    index: int  # The number by which the C++ runtime knows the method.
    name: str
    inputs: list[Port]
    outputs: list[Port]
    structure: Nest  # How the flat "inputs" and "outputs" nest in Python.


class Description:
    """Answers questions about a file without starting its backends.

    `fields` holds everything that docs/format.md lists, for reports such as `dragonet inspect`.
    """

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        for method in fields["methods"]:
            mark_complex_ports(method)
        self.signatures = {
            method["name"]: Signature(index, method["name"], method["inputs"], method["outputs"], method["structure"])
            for index, method in enumerate(fields["methods"])
            if not method["internal"]
        }

    def signature(self, name: str) -> Signature:
        if not isinstance(name, str) or name not in self.signatures:
            raise Error(
                f"the program has no method {name!r}; it has {', '.join(self.signatures)}, called as program[name](...)"
            )
        return self.signatures[name]

    def facts(self, task: str) -> dict[str, Any] | None:
        """Returns the stored settings of a "language_model", "speech" or "embedding" model, or else None."""
        is_language_model = task == "language_model"
        facts = self.fields["language_model" if is_language_model else "task"]
        return facts if isinstance(facts, dict) and (is_language_model or facts.get("name") == task) else None

    @property
    def task(self) -> str | None:
        """The kind of model: "language_model", "speech", "embedding", or None for a plain module."""
        return next((task for task in ("speech", "embedding", "language_model") if self.facts(task) is not None), None)

    @property
    def reference(self) -> str:
        """The name of the framework that the program's results were checked against."""
        structures = (method["structure"] for method in self.fields["methods"] if isinstance(method["structure"], dict))
        return str(next(structures, {}).get("reference", "PyTorch"))

    @property
    def variants(self) -> list[dict[str, Any]]:
        return list(self.fields["variants"])

    @property
    def targets(self) -> list[str]:
        return [variant["target"] for variant in self.variants]

    def variant(self, target: str) -> dict[str, Any]:
        return next(variant for variant in self.variants if variant["target"] == target)

    def method_name(self, plan: Mapping[str, Any]) -> str:
        """Returns the name of the method that one of a variant's plans runs."""
        return str(self.fields["methods"][plan["method"]]["name"])

    def placement(self, target: str) -> list[Placement]:
        return [
            Placement(**{field: record[field] for field in _PLACEMENT_FIELDS}, method=self.method_name(plan))
            for plan in self.variant(target)["plans"]
            for record in plan["placement"]
        ]

    def sqnr_db(self, target: str) -> float | None:
        """Returns the worst SQNR that the compiler measured, or None if the variant is not quantized."""
        accuracies = [plan["accuracy"] for plan in self.variant(target)["plans"]]
        measured = [accuracy["sqnr_db"] for accuracy in accuracies if accuracy["calls"]]
        return min((math.inf if decibels is None else decibels for decibels in measured), default=None)

    def kl_divergence(self, target: str) -> float | None:
        """Returns the KL divergence that the compiler measured, if the variant is a quantized generative model."""
        found = [plan["accuracy"]["kl_divergence"] for plan in self.variant(target)["plans"]]
        return max((divergence for divergence in found if divergence is not None), default=None)

    def costs(self, target: str) -> list[dict[str, Any]]:
        """Returns Qualcomm's estimates for one NPU run of each method, shape and context size.

        "cycles" is None where the compiler did not count them.
        """
        variant = self.variant(target)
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
                    "method": self.method_name(plan),
                    "shapes": [tensor["shape"] for tensor in plan["only_for"]],
                    "last_position": plan["last_position"] if plan["position_input"] >= 0 else None,
                    "cycles": sum(cost["cycles"] for cost in costs) if counted else None,
                    "cycles_soc": summaries[steps[0]["backend"]]["cycles_soc"] if counted else None,
                    **{key: sum(cost[key] for cost in costs) for key in ("ddr_bytes", "spill_bytes")},
                }
            )
        return totals
