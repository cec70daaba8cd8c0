"""A detector's outputs as a table of boxes, labels and scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ..tables import format_table
from .input_files import is_array_file

Outputs = Mapping[str, npt.NDArray[Any]]


def _prefixes(outputs: Outputs) -> list[str]:
    """Returns, for each image, the prefix of its outputs "boxes" [N, 4], "labels" [N] and "scores" [N]."""

    def is_complete(prefix: str) -> bool:
        boxes, labels, scores = (outputs.get(prefix + key) for key in ("boxes", "labels", "scores"))
        if boxes is None or labels is None or scores is None or labels.dtype.kind not in "iu":
            return False
        return labels.ndim == 1 and scores.shape == labels.shape and boxes.shape == (len(labels), 4)

    return list(filter(is_complete, (name.removesuffix("boxes") for name in outputs if name.endswith("boxes"))))


def _in_photo(
    boxes: npt.NDArray[Any], path: Path, port: Mapping[str, Any], metadata: Mapping[str, Any]
) -> npt.NDArray[Any]:
    from ..photos import place_of

    left, top, width, height, *size = place_of(path, port["type"]["shape"], metadata.get("photo", {}), port["extents"])
    shares = (boxes.astype(np.float64) - [left, top] * 2) / ([width, height] * 2)
    return np.asarray(shares.clip(0, 1) * (size * 2))


def find_detections(
    outputs: Outputs, paths: Sequence[Path], ports: Sequence[Mapping[str, Any]], metadata: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Returns one entry for each image, or none if the outputs are not a detector's. `ports` describe the inputs."""
    prefixes = _prefixes(outputs)
    names = metadata.get("labels")
    label_names = dict(enumerate(names)) if isinstance(names, list) else {}
    images = []
    for i, prefix in enumerate(prefixes):
        boxes, labels, scores = (outputs[prefix + key] for key in ("boxes", "labels", "scores"))
        path = paths[i] if len(paths) == len(prefixes) else None
        is_photo = path is not None and not is_array_file(path)
        if path is not None and is_photo:
            boxes = _in_photo(boxes, path, ports[i], metadata)
        found = [
            {"box": box, "class": label, "label": str(label_names.get(label, "")), "score": score}
            for box, label, score in zip(boxes.tolist(), labels.tolist(), scores.tolist(), strict=True)
        ]
        found.sort(key=lambda own: -own["score"])
        images.append({"input": str(path or prefix.rstrip(".")), "in_photo": is_photo, "found": found})
    return images


def format_detections(image: Mapping[str, Any], most: int) -> str:
    found = image["found"]
    if not found:
        return f"{image['input']}: no detections"
    unit = "the photo's" if image["in_photo"] else "the input's"
    heading = f"{image['input']}: {len(found)} detection{'s' * (len(found) != 1)}, in {unit} pixels"
    has_names = any(own["label"] for own in found)
    rows = [
        [f"{own['score']:.3f}", own["class"], *[own["label"]] * has_names, *(f"{edge:.1f}" for edge in own["box"])]
        for own in found[:most]
    ]
    table = format_table(["score", "class", *["label"] * has_names, "left", "top", "right", "bottom"], rows, "  ")
    rest = [f"  and {len(found) - most} more; --top shows them"] * (len(found) > most)
    return "\n".join([heading, table, *rest])
