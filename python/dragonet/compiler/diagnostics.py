"""The warnings about a finished compile: operators that fell back to the CPU, and low accuracy."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import _core
from ..cautions import MOST_DIVERGENCE, MOST_LISTED, AccuracyWarning, FallbackWarning, warn
from ..runtime.description import Description, Placement
from .options import CompileOptions


def _describe_fallbacks(target: str, placement: Sequence[Placement], chosen: Collection[str]) -> str:
    """Lists the operators that fell back to the CPU, except those in the `chosen` modules. Returns "" if none did."""
    fallen = [record for record in placement if record.reason and record.module not in chosen]
    if not fallen:
        return ""
    counts = collections.Counter((record.op, record.source, record.reason) for record in fallen)
    lines = [f"For {target}, {len(fallen)} of {len(placement)} operators run{'s' * (len(fallen) == 1)} on the CPU:"]
    for (op, source, reason), count in counts.most_common(MOST_LISTED):
        lines.append(f"  {op}{f' x{count}' * (count > 1)}{f' at {source}' * bool(source)}: {reason}")
    return "\n".join(lines + ["  program.placement has the rest."] * (len(counts) > MOST_LISTED))


def _describe_plan(
    description: Description, variant: Mapping[str, Any], plan: Mapping[str, Any], min_sqnr: float
) -> str:
    accuracy, check, method = plan["accuracy"], plan["check"], description.method_name(plan)
    # A generative model is judged by its KL divergence, not its SQNR: SmolLM2 writes well with hidden states at 7 dB.
    if (divergence := accuracy["kl_divergence"]) is not None:
        return (
            f"In {variant['precision']} on {variant['target']}, this model's KL divergence is {divergence:.2g}, so its "
            "replies are largely noise. Use more bits, through precision or precision_overrides."
        ) * bool(divergence > MOST_DIVERGENCE)
    if accuracy["worst"]:
        inputs = "the calibration inputs" if accuracy["calibrated"] else "the example"
        return (
            f"In {variant['precision']} on {variant['target']}, {method} has an SQNR of only {accuracy['sqnr_db']} dB "
            f"on {inputs}, so its results are largely noise. The largest quantization errors are:\n  "
            + "\n  ".join(accuracy["worst"])
            + "\nPass min_sqnr=25 to raise the precision of as few layers as it takes, "
            "or use precision='w8a16' or precision_overrides. "
            "If the model was already quantized, compile its float original."
        )
    if accuracy["calls"] and not any(
        own["accuracy"]["held_out"] for own in variant["plans"] if own["method"] == plan["method"]
    ):
        return (
            f"The calibration of {method} has too few different inputs to hold any out, so its SQNR is measured on "
            "the calibration inputs, and will be lower on others. Pass about 20 real inputs."
        )
    decibels = check["sqnr_db"]
    if decibels is None or accuracy["calls"] or decibels >= max(_core.ACCELERATOR_DECIBELS, min_sqnr):
        return ""
    if accuracy["calibrated"]:
        shapes = ", ".join(str(list(own["shape"])) for own in plan["only_for"])
        return (
            f"The calibration has no input of the shape {shapes}, so that shape uses the others' ranges, and on "
            f"{variant['target']} its example gives only {decibels} dB. Add inputs of that shape to the calibration."
        )
    return (
        f"On {variant['target']} the result agrees with {description.reference} to only {decibels} dB; "
        "dragonet.compare shows where it drifts."
    )


def _describe_low_accuracy(description: Description, min_sqnr: float) -> list[str]:
    texts = (
        _describe_plan(description, variant, plan, min_sqnr)
        for variant in description.variants
        for plan in variant["plans"]
    )
    return list(dict.fromkeys(filter(None, texts)))


def warn_of_result(
    description: Description, options: CompileOptions, has_calibration: bool, kept_on_cpu: Collection[str]
) -> None:
    """`kept_on_cpu` names the modules that the user asked to keep in fp32, whose fallback needs no warning."""
    targets = options.targets()
    is_quantized = any(description.sqnr_db(target) is not None for target in description.targets)
    if has_calibration and options.precision is None and not is_quantized:
        warn("The calibration went unused, as nothing is quantized; pass precision='int8' or 'w8a16' too.")
    for (name, asked), variant in zip(targets.items(), description.variants, strict=True):
        if options.precision is not None and variant["precision"] != asked and not asked.startswith("fp"):
            warn(f"The model is already quantized, so on {name} it stays in {variant['precision']}, not {asked}.")
    if options.has_real_inputs:
        for message in _describe_low_accuracy(description, options.min_sqnr or 0):
            warn(message, AccuracyWarning)
    reports = [_describe_fallbacks(name, description.placement(name), kept_on_cpu) for name in targets if name != "cpu"]
    if any(reports):
        warn("\n".join(filter(None, reports)), FallbackWarning)
