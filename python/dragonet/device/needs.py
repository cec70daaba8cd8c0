"""Which of Qualcomm's libraries a program needs on a device."""

from collections.abc import Iterable
from typing import Any

from .. import _core
from .._core import Error
from .system import System

GPU_LIBRARY = "libQnnGpu.so"
PREPARE_LIBRARY = "libQnnHtpPrepare.so"


def _npu_libraries(socs: Iterable[str]) -> list[str]:
    architectures = dict.fromkeys(npu[0] for npu in map(_core.npu_of, socs) if npu)
    return ["libQnnHtp.so", *(f"libQnnHtpV{own}{part}.so" for own in architectures for part in ("Stub", "Skel"))]


def to_examine(system: System) -> list[str]:
    """Returns the NPU's libraries for `doctor`. An unknown Snapdragon may have any NPU, so it gets those of all."""
    if not system.may_be_snapdragon:
        raise Error("this is not a Snapdragon, so only programs for the target cpu will run")
    return _npu_libraries([system.soc] if _core.npu_of(system.soc) else _core.target_names())


def _backends(variant: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {backend["name"]: backend["summary"] or {} for backend in variant["backends"]}


def _for_npu(variants: list[dict[str, Any]], system: System) -> list[str]:
    """Returns the NPU's libraries, or [] if no variant fits the device's NPU."""
    # Even code that fits is prepared again if the device's QNN is older, or refuses it.
    if any(_backends(variant)["htp"].get("online_prepare") for variant in variants):
        return [*to_examine(system), PREPARE_LIBRARY]
    targets = [variant["target"] for variant in variants]
    here = _core.npu_of(system.soc)
    if here is None:
        # The SoC is unknown. Only Qualcomm's library on the device can tell whether a variant fits, so send all that
        # may.
        return _npu_libraries(targets)
    fits = any(
        npu and npu[0] == here[0] and npu[1] <= here[1] and npu[2] <= here[2] for npu in map(_core.npu_of, targets)
    )
    return _npu_libraries([system.soc]) if fits else []


def backend_of(variant: dict[str, Any]) -> str:
    """Returns a variant's backend, as --backend names it."""
    backends = _backends(variant)
    return "npu" if "htp" in backends else "gpu" if "gpu" in backends else "cpu"


def libraries_for(variants: list[dict[str, Any]], system: System, device: str) -> list[str]:
    """Returns the libraries of every variant that may run.

    An accelerator may fail its self-test, so later variants count too, up to the first for the CPU.
    """
    names: list[str] = []
    for backend in dict.fromkeys(map(backend_of, variants)):
        if backend == "cpu":
            return names
        if system.may_be_snapdragon:
            own = [variant for variant in variants if backend_of(variant) == backend]
            names += [GPU_LIBRARY] if backend == "gpu" else _for_npu(own, system)
    if names:
        return names
    targets = ", ".join(variant["target"] for variant in variants)
    if not system.may_be_snapdragon:
        named = f" ({system.soc})" * bool(system.soc)
        raise Error(f"the program is for {targets}, but {device} has no Snapdragon{named}; compile with --target cpu")
    raise Error(f"the program is for {targets}, but {device} has the {system.soc}; compile with --target {system.soc}")
