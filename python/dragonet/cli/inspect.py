"""Show a .dgn file's inputs, variants, placement, memory and sizes."""

import argparse
import collections
import dataclasses
import math
from pathlib import Path
from typing import Any

from ..runtime.description import Description
from ..runtime.executable import Executable
from ..runtime.loading import open_program
from ..tables import format_bytes, format_table
from .shared import user_path

_BACKENDS = {"htp": "NPU", "gpu": "GPU", "cpu": "CPU"}
_TRAITS = {"shares_weights": "shared weights", "online_prepare": "can be prepared on the device"}
_MEMORY = {
    "weight_bytes": "weights",
    "spill_bytes": "spill buffer",
    "state_bytes": "state",
    "io_bytes": "inputs and outputs",
}
_CHECK_LEVELS = ["none", "partial", "full"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "program", type=user_path, help="a .dgn file; or a .pte or context binary, which is compiled first"
    )
    parser.add_argument("--all", action="store_true", help="list every operator, not only those that fell back")
    parser.add_argument(
        "--operators",
        action="store_true",
        help="list only the operators that the CPU runs, for CMake's DRAGONET_OPERATORS",
    )


def _port(port: dict[str, Any]) -> dict[str, Any]:
    shape = list(port["type"]["shape"])
    for extent in port.get("extents", []):
        shape[extent["axis"]] = f"{extent['least']}..{extent['most'] if extent['most'] < 2**36 else ''}"
    return {"name": port["name"], "dtype": port["type"]["dtype"], "shape": shape}


def _variant(description: Description, target: str) -> dict[str, Any]:
    variant = description.variant(target)
    plans = [plan for plan in variant["plans"] if plan["position_input"] < 0]
    backends = {backend["name"]: dict(backend["summary"] or {}) for backend in variant["backends"]}
    steps = [step for plan in variant["plans"] for step in plan["steps"] if step["kind"] == "partition"]
    for index, summary in enumerate(backends.values()):
        summary["partitions"] = sum(step["backend"] == index for step in steps)
    checks = [plan["check"] for plan in plans]
    arenas = [
        max((plan["arena_bytes"] for plan in plans), default=0),
        *(summary.get("arena_bytes", 0) for summary in backends.values()),
    ]
    return {
        "target": target,
        "precision": variant["precision"],
        "backends": backends,
        "costs": description.costs(target),
        "arena_bytes": sum(arenas),
        "npu_memory": backends.get("htp", {}).pop("memory", None),
        "shapes": [[tensor["shape"] for tensor in plan["only_for"]] for plan in plans if plan["only_for"]],
        "check": {
            "level": min((check["level"] for check in checks), key=_CHECK_LEVELS.index, default="none"),
            "sqnr_db": min((check["sqnr_db"] for check in checks if check["sqnr_db"] is not None), default=None),
            "unchecked": " ".join(dict.fromkeys(check["unchecked"] for check in checks if check["unchecked"])),
        },
        "self_test": {
            "probes": sum(plan["probe"]["steps"] > 0 for plan in plans),
            "compared_results": sum(len(plan["probe"]["expected"]) for plan in plans),
        },
        "reference": description.reference,
        "sqnr_db": description.sqnr_db(target),
        "kl_divergence": description.kl_divergence(target),
        "calibration_inputs": sum(plan["accuracy"]["calls"] for plan in plans if plan["accuracy"]["calibrated"]),
        "held_out_inputs": sum(plan["accuracy"]["held_out"] for plan in plans if plan["accuracy"]["calibrated"]),
        "input_limits": [
            {
                "input": description.fields["methods"][plan["method"]]["inputs"][limit["input"]]["name"],
                "least": limit["least"],
                "most": limit["most"] if limit["most"] < math.inf else None,
            }
            for plan in plans
            for limit in plan["limits"]
        ],
        "worst_layers": [text for plan in plans for text in plan["accuracy"]["worst"]],
        "placement": [dataclasses.asdict(record) for record in description.placement(target)],
    }


def describe(path: Path, executable: Executable) -> dict[str, Any]:
    description, fields = executable.description, executable.description.fields
    methods = [
        {"name": method.name, "inputs": list(map(_port, method.inputs)), "outputs": list(map(_port, method.outputs))}
        for method in description.signatures.values()
    ]
    return {
        "path": str(path),
        "bytes": executable.file.size(),
        "producer": fields["producer"],
        "methods": methods,
        "states": list(map(_port, fields["states"])),
        "variants": [_variant(description, target) for target in description.targets],
        "metadata": fields["metadata"],
        "language_model": fields["language_model"],
        "task": fields["task"] and {key: fields["task"].get(key) for key in ("name", "architecture")},
    }


def execute(options: argparse.Namespace) -> dict[str, Any]:
    executable = open_program(options.program).executable
    if options.operators:
        return {"operators": executable.file.cpu_operators()}
    return {**describe(options.source, executable), "all": options.all}


def summarize_variant(variant: dict[str, Any]) -> str:
    counts = collections.Counter(record["backend"] for record in variant["placement"])
    places = " and ".join(f"{count} on the {_BACKENDS.get(name, name)}" for name, count in counts.items()) or "none"
    check = variant["check"]
    checked = {"none": "not checked", "partial": "checked in part", "full": "checked"}[check["level"]]
    decibels = f" ({check['sqnr_db']} dB)" if check["sqnr_db"] is not None else ""
    accuracy = f"{checked} against {variant['reference']}{decibels}"
    if variant["sqnr_db"] is not None:
        count = variant["calibration_inputs"]
        inputs = f"over {count} calibration input{'s' * (count != 1)}" if count else "on the example"
        inputs += f", {variant['held_out_inputs'] or 'none'} held out" * bool(count)
        accuracy = f"SQNR {variant['sqnr_db']} dB {inputs}; {checked}"
    if variant["kl_divergence"] is not None:
        accuracy = f"KL divergence {variant['kl_divergence']:.2g} on unseen text; {checked}"
    return f"{variant['target']} in {variant['precision']}: operators {places}; {accuracy}"


def _tensor_line(role: str, port: dict[str, Any]) -> str:
    return f"  {role:<7}{port['name']}: {port['dtype']}[{', '.join(map(str, port['shape']))}]"


def _cost_line(cost: dict[str, Any], is_only: bool) -> str:
    subject = "" if is_only else f" for {cost['method']}{''.join(map(str, cost['shapes']))}"
    subject += "" if cost["last_position"] is None else f" up to position {cost['last_position']:,}"
    cycles = (
        f"{cost['cycles']:,} cycles on {cost['cycles_soc']}"
        if cost["cycles"]
        else "cycles not counted (compile with --tune)"
    )
    traffic = f"{format_bytes(cost['ddr_bytes'])} of DDR traffic, {format_bytes(cost['spill_bytes'])} spilled"
    return f"  Qualcomm's estimate{subject}: {cycles}; {traffic}"


def _variant_lines(variant: dict[str, Any], list_all: bool) -> list[str]:
    lines = ["", summarize_variant(variant)]
    for name, summary in variant["backends"].items():
        count = summary["partitions"]
        facts = [f"{count} partition{'s' * (count != 1)}", f"{format_bytes(summary.get('stored_bytes', 0))} stored"]
        if "qnn_version" in summary:
            facts.append(f"Hexagon {summary['architecture']}, from QNN {summary['qnn_version']}")
        if summary.get("contexts", 1) > 1:
            facts.append(
                f"{summary['contexts']} contexts with one spill buffer of {format_bytes(summary['spill_buffer_bytes'])}"
            )
        facts += [text for key, text in _TRAITS.items() if summary.get(key)]
        lines.append(f"  {_BACKENDS.get(name, name)}: {', '.join(facts)}")
    if memory := variant["npu_memory"]:
        parts = ", ".join(f"{name} {format_bytes(memory[key])}" for key, name in _MEMORY.items())
        lines.append(f"  NPU memory: {format_bytes(memory['total_bytes'])} ({parts})")
    lines += [_cost_line(cost, len(variant["costs"]) == 1) for cost in variant["costs"]]
    lines.append(f"  Memory for a session's tensors: {format_bytes(variant['arena_bytes'])}")
    lines += [f"  For the input shapes {', '.join(map(str, shapes))}" for shapes in variant["shapes"]]
    for limit in variant["input_limits"]:
        ends = [f"from {limit['least']:.2g}"] * bool(limit["least"]) + [f"up to {limit['most'] or 0:.4g}"] * bool(
            limit["most"]
        )
        lines.append(f"  The largest magnitude in {limit['input']} may be 0, or {' '.join(ends)}")
    if variant["check"]["unchecked"]:
        lines.append(f"  Unchecked: {variant['check']['unchecked']}")
    counts = collections.Counter(record["op"] for record in variant["placement"])
    lines.append("  Operators: " + ", ".join(f"{op} {count}" for op, count in counts.most_common()))
    precisions = collections.Counter(record["precision"] for record in variant["placement"] if record["precision"])
    if len(precisions) > 1:
        lines.append("  Precisions: " + ", ".join(f"{name} {count}" for name, count in precisions.most_common()))
    lines += [f"  Among the largest quantization errors: {text}" for text in variant["worst_layers"]]
    columns = ["op", "backend", "precision", "module", "source", "reason"]
    rows = [[record[column] for column in columns] for record in variant["placement"] if list_all or record["reason"]]
    return [*lines, format_table(columns, rows, "    ")] if rows else lines


def render(report: dict[str, Any]) -> str:
    if "operators" in report:
        return "\n".join(report["operators"])
    lines = [f"{report['path']}: {format_bytes(report['bytes'])}, written by {report['producer']}"]
    for method in report["methods"]:
        lines += ["", f"Method {method['name']}"]
        lines += [_tensor_line(side[:-1], port) for side in ("inputs", "outputs") for port in method[side]]
    if facts := report["language_model"]:
        template = "a" if facts["chat"] else "no"
        lines += [
            "",
            f"A {facts['architecture']} language model: context {facts['context']}, {template} chat template",
        ]
        if adapters := facts.get("adapters"):
            lines.append(f"  adapters: {', '.join(adapters)}")
    elif task := report["task"]:
        lines += ["", f"A {task['architecture']} {task['name']} model"]
    else:
        lines += [_tensor_line("state", state) for state in report["states"]]
    for variant in report["variants"]:
        lines += _variant_lines(variant, report["all"])
    return "\n".join(lines)
