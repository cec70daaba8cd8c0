"""`doctor --device`: what a device is, and whether its NPU and GPU compute what its CPU does."""

import argparse
import dataclasses
import importlib.util
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import _core, device
from .._core import Error
from ..compiler.progress import progress_bar
from ..device import needs, qnn_files, runner
from ..output_files import write_report
from ..settings import HELPER, backend_settings

# Each threshold is at least 10 dB below the SQNR that the emulator gives for the worst graph.
LEAST_DECIBELS = {"fp16": 35, "w8a16": 25, "int8": 15}


def make_finding(name: str, detail: str, ok: bool = True) -> dict[str, Any]:
    return {"name": name, "ok": ok, "detail": detail}


@dataclasses.dataclass(frozen=True)
class Trial:
    """One compile and run of the test graphs, on one accelerator in one precision."""

    target: str
    precision: str
    is_optional: bool = False  # The NPU may lack this precision, so a failure is not reported as a problem.

    @property
    def name(self) -> str:
        return f"{'GPU' if self.target.endswith(':gpu') else 'NPU'} {self.precision}"


def npu_trials(target: str) -> list[Trial]:
    """Lists the trials for an NPU. `target` is the runner's name for it, which for an unknown SoC assumes no fp16."""
    trials = [Trial(target, "int8"), Trial(target, "w8a16")]
    if target not in _core.target_names():
        return [*trials, Trial(target.replace("mb", "mb-fp16"), "fp16", is_optional=True)]
    return trials + [Trial(target, "fp16")] * (_core.resolve_target(target, "")[1] == "fp16")


def compile_trial(trial: Trial, path: Path, *, online_prepare: bool = False) -> None:
    from ..compiler.api import compile
    from .trial_graphs import make_methods

    methods, calibration = make_methods()
    integers = {} if trial.precision == "fp16" else {"calibration": calibration, "min_sqnr": 0, "quick": True}
    options: dict[str, Any] = {
        "precision": {trial.target: trial.precision},
        "online_prepare": online_prepare,
        **integers,
    }
    compile(methods, target=[trial.target, "cpu"], fallback=False, check=False, **options).save(path)


def judge(trial: Trial, report: dict[str, Any]) -> dict[str, Any]:
    """Turns the report of the runner's `doctor` on a trial's file into a finding."""
    methods, least = report["methods"], LEAST_DECIBELS[trial.precision]
    faults = [
        f"{method['name']} fails: {method['failure']}"
        if "failure" in method
        else f"{method['name']} is wrong ({method['sqnr_db']:.0f} dB, where {least} are needed)"
        for method in methods
        if method.get("sqnr_db", -1) < least
    ]
    worst = min(method.get("sqnr_db", -1) for method in methods)
    detail = "; ".join(faults) or f"{len(methods)} graphs for {trial.target} agree with the CPU to {worst:.0f} dB"
    return make_finding(trial.name, detail, not faults) | {"environment": report["environment"], "graphs": methods}


class _Examination:
    def __init__(self, options: argparse.Namespace, scratch: Path, announce: Callable[[str], None]) -> None:
        self._options, self._scratch, self._announce = options, scratch, announce
        self.link = device.connect(options.device)
        self._system = device.probe(self.link)
        self._deployment = device.Deployment(self.link, self._system, announce)

    def _libraries(self, names: list[str]) -> dict[str, Path]:
        return qnn_files.find_libraries(names, self._options.qnn_path, self._system, self._scratch)

    def findings(self) -> list[dict[str, Any]]:
        system, libraries = self._system, {}
        own = {"SoC": make_finding("SoC", system.soc or "the device does not name it")}
        try:
            libraries = self._libraries(needs.to_examine(system))
        except Error as error:
            own["NPU"] = make_finding("NPU", str(error), ok=False)
        first = make_finding("device", f"{self.link.name}, with {system}")
        try:
            self._deployment.install(self._options.runner, libraries, {})
            facts = self._deployment.report("doctor", [])
        except Error as error:
            return [first, make_finding(runner.NAME, str(error), ok=False), *own.values()]
        checks = [own.get(check["name"], check) for check in facts["checks"]]
        if not system.may_be_snapdragon:
            return [first, *checks]
        known = system.soc if _core.npu_of(system.soc) else ""
        trials = npu_trials(known or facts["npu_target"]) if "npu_target" in facts and "NPU" not in own else []
        # GPU graphs are prepared on the device, so those of any SoC run on any Adreno.
        trials.append(Trial(f"{known or 'SM8650'}:gpu", "fp16"))
        return [first, *checks, *(self._try(trial, facts.get("qnn_version", "")) for trial in trials)]

    def _try(self, trial: Trial, qnn_version: str) -> dict[str, Any]:
        """Runs a trial in its own process, so that a crash is one finding among the others."""
        try:
            finding = judge(trial, self._run(trial, qnn_version))
        except Error as error:
            finding = make_finding(trial.name, str(error), ok=False)
        if trial.is_optional and not finding["ok"]:
            finding |= {"ok": True, "detail": f"this NPU seems to have no fp16: {finding['detail']}"}
        return finding

    def _run(self, trial: Trial, qnn_version: str) -> dict[str, Any]:
        is_gpu = trial.target.endswith(":gpu")
        # An older QNN cannot load code from a newer one, so in that case the device prepares the graphs itself.
        prepares = not is_gpu and qnn_files.release_of(qnn_version) < qnn_files.release_of(
            _core.probe_qnn(backend_settings(), HELPER)["version"]
        )
        libraries = self._libraries([needs.GPU_LIBRARY] * is_gpu + [needs.PREPARE_LIBRARY] * prepares)
        if importlib.util.find_spec("torch") is None:
            raise Error("compiling the test graphs needs PyTorch on this computer; run `pip install torch`")
        self._announce(f"Compiling graphs for the {trial.name}")
        compile_trial(trial, path := self._scratch / "doctor.dgn", online_prepare=prepares)
        self._deployment.install(self._options.runner, libraries, {"programs/doctor.dgn": path})
        return self._deployment.report("doctor", [f"--target={trial.target}", "--cache-dir=", "programs/doctor.dgn"])


def _without(name: str, findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Removes the device's name (its serial number, or user and host), because the report will be shared."""
    pattern = re.compile(rf"(?<![\w@.]){re.escape(name)}(?![\w@])")
    return [finding | {"detail": pattern.sub("the device", finding["detail"])} for finding in findings]


def examine(options: argparse.Namespace) -> list[dict[str, Any]]:
    """Examines the device, writes the report file, and returns the findings."""
    with progress_bar() as progress, tempfile.TemporaryDirectory() as scratch:
        examination = _Examination(options, Path(scratch), lambda stage: progress(stage, 0))
        findings = examination.findings()
    report = {"dragonet": _core.version, "checks": _without(examination.link.name, findings)}
    try:
        write_report(options.report, json.dumps(report, indent=2) + "\n")
    except Error as error:
        return [*findings, make_finding("report", f"{error}; name another file with --report", ok=False)]
    return [*findings, make_finding("report", f"attach {options.report} to a bug")]
