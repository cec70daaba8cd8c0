"""Resize becomes Dragonet's own operator where the two agree, and otherwise gathers along one axis after another."""

import dataclasses
import math
from collections.abc import Sequence

import torch

from ...torch.builder import Dim, UnsupportedError, Value, larger
from ..builder import FoldingBuilder
from ..nodes import Node, converts, padded
from ..steps import evaluate

_TIE = 1e-6


@dataclasses.dataclass(frozen=True)
class _Axis:
    """One axis that is resized, from `old` to `new` elements."""

    index: int
    old: Dim
    new: Dim
    scale: Value  # A float32 scalar.
    is_scale_given: bool
    region: tuple[Value, Value] | None
    # A bool, where only a run can tell whether the input is passed through unchanged.
    is_copied: Value | None = None

    @property
    def factor(self) -> float | None:
        return None if self.scale.constant is None else float(self.scale.constant)


def _coordinates(node: Node) -> str:
    return str(node.get("coordinate_transformation_mode", "half_pixel"))


def _sources(g: FoldingBuilder, node: Node, axis: _Axis) -> Value:
    """Returns the input coordinate of each output position. ONNX Runtime computes these in fp32 too."""
    at, mode = g.iota(axis.new).to(torch.float32), _coordinates(node)
    old, new = (g.tensor(size, torch.float32) for size in (axis.old, axis.new))
    centred, gaps = (at + 0.5) / axis.scale - 0.5, (new - 1).apply("maximum", 1)
    if mode == "tf_crop_and_resize" and axis.region:
        start, end = axis.region
        spread = start * (old - 1) + at * (end - start) * (old - 1) / gaps
        return g.where(new.apply("gt", 1), spread, (start + end) * 0.5 * (old - 1), torch.float32)
    formulas = {
        "asymmetric": lambda: at / axis.scale,
        "half_pixel": lambda: centred,
        "half_pixel_symmetric": lambda: (
            (at.to(torch.float64) + 0.5) / axis.scale - 0.5 + old / 2 * (1 - new / (axis.scale * old))
        ),
        "pytorch_half_pixel": lambda: g.where(new.apply("gt", 1), centred, 0, torch.float32),
        "tf_half_pixel_for_nn": lambda: (at + 0.5) / axis.scale,
        "align_corners": lambda: at * (old - 1) / gaps,
    }
    sources = formulas[mode]().to(torch.float32)
    return g.where(axis.is_copied, at, sources, torch.float32) if axis.is_copied else sources


def _inside(places: Value, axis: _Axis) -> Value:
    return places.to(torch.int64).apply("maximum", 0).apply("minimum", axis.old - 1)


def _nearest(g: FoldingBuilder, node: Node, axis: _Axis) -> Value:
    sources, rounding = _sources(g, node, axis).to(torch.float64), node.get("nearest_mode", "round_prefer_floor")
    if node.opset < 11:
        # Before opset 11 the rounding was unspecified. ONNX Runtime rounds up where the axis shrinks.
        shrinks = axis.scale.apply("lt", 1)
        return _inside(g.where(shrinks, sources.apply("ceil"), sources.apply("floor"), sources.dtype), axis)
    if rounding.startswith("round"):
        # As in ONNX Runtime, a position that rounding error has moved off a tie still counts as a tie.
        half = 0.5 + _TIE
        rounding, sources = ("ceil", sources - half) if rounding.endswith("floor") else ("floor", sources + half)
    return _inside(sources.apply(rounding), axis)


def _weights(node: Node, distance: Value) -> Value:
    if node.get("mode") != "cubic":
        return (1 - distance).apply("relu")
    g, a = distance.g, node.get("cubic_coeff_a", -0.75)
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return g.where(distance.apply("le", 1), near, g.where(distance.apply("lt", 2), far, 0, far.dtype), far.dtype)


def _interpolated(g: FoldingBuilder, node: Node, x: Value, axis: _Axis) -> Value:
    sources = _sources(g, node, axis).to(x.dtype)
    shrink = min(g.pinned(axis.scale, "the scale")[0], 1) if node.get("antialias", 0) else 1
    reach = math.ceil((2 if node.get("mode") == "cubic" else 1) / shrink)
    places = [sources.apply("floor") + offset for offset in range(1 - reach, reach + 1)]
    weights = [_weights(node, (item - sources).apply("abs") * shrink) for item in places]
    if node.get("exclude_outside", 0):
        weights = [weight * item.apply("eq", _inside(item, axis)) for weight, item in zip(weights, places, strict=True)]
    total, shape = sum(weights[1:], weights[0]), [axis.new, *[1] * (x.rank - axis.index - 1)]
    first, *others = (
        x.take(axis.index, _inside(item, axis)) * (weight / total).reshape(*shape)
        for weight, item in zip(weights, places, strict=True)
    )
    return sum(others, first)


def _picks_alike(g: FoldingBuilder, node: Node, axis: _Axis, mode: str) -> bool:
    """Whether Dragonet's `mode` picks the same pixels. For a scale that is a power of two, one size decides for all."""
    if not isinstance(axis.old, int) or not isinstance(axis.new, int):
        factor = axis.factor or 0
        if factor < 1 or math.log2(factor) % 1 or _coordinates(node) not in ("asymmetric", "half_pixel"):
            return False
        axis = dataclasses.replace(axis, old=4, new=4 * int(factor))
    assert isinstance(axis.old, int)
    row = torch.arange(axis.old, dtype=torch.float64).reshape(1, 1, 1, -1)
    (picked,) = evaluate("resize", {"size": [1, axis.new], "mode": mode}, [row])
    places = _nearest(g, node, axis).constant
    return places is not None and torch.equal(picked.flatten().long(), places)


def _native(g: FoldingBuilder, node: Node, x: Value, axes: Sequence[_Axis]) -> Value | None:
    """Emits Dragonet's resize operator, or returns None if that would give a different result."""
    coordinates, mode = _coordinates(node), node.get("mode", "nearest")
    if not 3 <= x.rank <= 5 or any(axis.index < 2 or axis.region or axis.is_copied for axis in axes):
        return None
    sizes, scales = x.shape, [1.0] * x.rank
    for axis in axes:
        sizes[axis.index], scales[axis.index] = axis.new, axis.factor or 0
    is_by_scale = mode != "nearest" and any(axis.is_scale_given for axis in axes)
    if mode == "nearest":
        mode = next(
            (item for item in (mode, "nearest_exact") if all(_picks_alike(g, node, one, item) for one in axes)), ""
        )
    else:
        is_plain = mode == "linear" or (
            node.get("cubic_coeff_a", -0.75) == -0.75 and not node.get("exclude_outside", 0)
        )
        # For an output of one pixel, pytorch_half_pixel takes the first input pixel, but Dragonet takes the middle.
        is_long = all(axis.new > 1 if isinstance(axis.new, int) else (axis.factor or 0) >= 1 for axis in axes)
        is_known = coordinates in ("half_pixel", "align_corners") or (coordinates == "pytorch_half_pixel" and is_long)
        mode = (
            mode if is_plain and is_known and not node.get("antialias", 0) and (not is_by_scale or all(scales)) else ""
        )
    if not mode:
        return None
    taller = x.rank == 3
    result = (x.unsqueeze(2) if taller else x).apply(
        "resize",
        size=[1] * taller + sizes[2:],
        scales=[1.0] * taller + scales[2:] if is_by_scale else [],
        mode=mode,
        align_corners=coordinates == "align_corners" and not mode.startswith("nearest"),
        channels_last=False,
    )
    return result.squeeze(2) if taller else result


def _scaled_size(g: FoldingBuilder, size: Dim, scale: Value, rounding: float = 0) -> Dim:
    if scale.constant is not None and float(scale.constant).is_integer():
        return size * int(scale.constant)
    return g.dims((scale * size + rounding).apply("floor"), nonnegative=True)[0]


def _axes(
    g: FoldingBuilder, node: Node, x: Value, roi: Value | None, scales: Value | None, sizes: Value | None
) -> list[_Axis]:
    chosen = [x.axis(axis) for axis in node.get("axes", range(x.rank))]
    olds, policy = [x.shape[axis] for axis in chosen], node.get("keep_aspect_ratio_policy", "stretch")
    if sizes:
        news = g.dims(sizes, nonnegative=True)
        factors = [g.tensor(new, torch.float32) / larger(old, 1) for new, old in zip(news, olds, strict=True)]
        if policy != "stretch":
            all_of = g.concat([factor.reshape(1) for factor in factors], 0)
            factors = [all_of.reduce("amin" if policy == "not_larger" else "amax", 0).reshape()] * len(chosen)
            news = [_scaled_size(g, old, factors[0], 0.5) for old in olds]
    elif scales:
        factors = [scales.slice(0, i, 1).reshape() for i in range(len(chosen))]
        news = [_scaled_size(g, old, factor) for old, factor in zip(olds, factors, strict=True)]
    else:
        raise UnsupportedError("it has neither scales nor sizes")
    axes = []
    for i, (index, old, new, factor) in enumerate(zip(chosen, olds, news, factors, strict=True)):
        region = None
        if roi and _coordinates(node) == "tf_crop_and_resize":
            start, end = (roi.to(torch.float32).slice(0, at, 1).reshape() for at in (i, i + len(chosen)))
            region = start, end
        is_by_scale = not sizes or policy != "stretch"
        if is_by_scale and (region or _coordinates(node) == "align_corners"):
            _expect_whole(g, factor * old)
        if region or new != old or (is_by_scale and factor.constant != 1):
            axes.append(_Axis(index, old, new, factor, is_by_scale, region))
    if regions := [axis.region for axis in axes if axis.region]:
        # ONNX Runtime skips the crop whenever no size changes.
        cut = sum((start.apply("abs") + (end - 1).apply("abs") for start, end in regions), g.tensor(0, torch.float32))
        message = f"runtimes disagree on {g.module} where it crops and changes no size; use Slice and Resize instead"
        g.require(cut.apply("eq", 0) | _keeps_sizes(g, axes).apply("logical_not"), message)
        return axes
    # With antialiasing, ONNX Runtime treats each axis separately.
    groups = [[axis] for axis in axes] if node.get("antialias", 0) else [axes]
    return [axis for group in groups for axis in _unless_copied(g, group)]


def _keeps_sizes(g: FoldingBuilder, axes: Sequence[_Axis]) -> Value:
    return g.vector([axis.new - axis.old for axis in axes]).apply("abs").reduce("sum", 0).apply("eq", 0)


def _unless_copied(g: FoldingBuilder, axes: list[_Axis]) -> list[_Axis]:
    """Where scales slightly over 1 change no size, ONNX Runtime passes the input through, as PyTorch does."""
    # From a scale of 1.5 on, only an axis of one element keeps its size, and interpolating that changes nothing.
    is_mild = any(axis.is_scale_given and (axis.factor is None or axis.factor < 1.5) for axis in axes)
    if not is_mild or any(not 1 <= (axis.factor or 1) < 2 for axis in axes):
        return axes
    same = _keeps_sizes(g, axes)
    if same.constant is not None:
        return [] if same.constant else axes
    return [dataclasses.replace(axis, is_copied=same) for axis in axes]


def _expect_whole(g: FoldingBuilder, size: Value) -> None:
    message = f"runtimes disagree on {g.module} unless its scales give whole sizes; export it with sizes"
    g.require((size - size.apply("floor")).apply("lt", 1e-3), message)


@converts("Resize", "Upsample")
def resize(g: FoldingBuilder, node: Node, x: Value, *given: Value | None) -> Value:
    if node.opset < 11:
        given = (None, node.either(g, "scales", given[0] if given else None))
        node = node.changed(coordinate_transformation_mode="asymmetric")
    roi, scales, sizes = (item if item and item.hints != [0] else None for item in padded(given, 3))
    is_nearest = node.get("mode", "nearest") == "nearest"
    if not is_nearest and not x.dtype.is_floating_point:
        raise UnsupportedError(
            "runtimes disagree on how to round interpolated integers; cast its input, or quantize in the QDQ format"
        )
    axes = _axes(g, node, x, roi, scales, sizes)
    if axes and (result := _native(g, node, x, axes)):
        return result
    for axis in axes:
        x = x.take(axis.index, _nearest(g, node, axis)) if is_nearest else _interpolated(g, node, x, axis)
    for axis in axes:
        if axis.region:
            sources = _sources(g, node, axis).reshape(axis.new, *[1] * (x.rank - axis.index - 1))
            is_outside = sources.apply("lt", 0) | sources.apply("gt", axis.old - 1)
            x = g.where(is_outside, node.get("extrapolation_value", 0.0), x, x.dtype)
    return x


@converts("GridSample", "com.microsoft.GridSample")
def grid_sample(g: FoldingBuilder, node: Node, x: Value, grid: Value) -> Value:
    mode, outside = node.get("mode", "linear").removeprefix("bi"), node.get("padding_mode", "zeros")
    return x.apply("grid_sample", grid, mode=mode, outside=outside, align_corners=bool(node.get("align_corners", 0)))
