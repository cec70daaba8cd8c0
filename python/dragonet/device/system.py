"""Finding out a device's operating system and SoC."""

import dataclasses

from .. import _core
from .._core import Error
from .links import Link

_QUESTIONS = {
    "architecture": "uname -m",
    "api_level": "getprop ro.build.version.sdk",
    "maker": "getprop ro.soc.manufacturer",
}
_SOC_CLUES = {
    "android_model": "getprop ro.soc.model",
    "device_tree": r"tr '\000' ' ' < /proc/device-tree/compatible",
    **{name: f"cat /sys/devices/soc0/{name}" for name in ("family", "machine", "soc_id")},
}
OLDEST_API_LEVEL = 28


@dataclasses.dataclass(frozen=True)
class System:
    api_level: int  # Android's API level, or 0 for Linux.
    soc: str  # Empty if the device does not say.
    may_be_snapdragon: bool

    @property
    def is_android(self) -> bool:
        return self.api_level > 0

    def __str__(self) -> str:
        return f"Android at API level {self.api_level}" if self.is_android else "Linux"


def probe(link: Link) -> System:
    questions = _QUESTIONS | _SOC_CLUES
    script = "; ".join(f'echo "{name}=$({{ {command}; }} 2>/dev/null)"' for name, command in questions.items())
    lines = link.output_of(script, "run a shell").splitlines()
    answers = dict.fromkeys(questions, "") | dict(line.split("=", 1) for line in lines if "=" in line)
    if answers["architecture"] not in ("aarch64", "arm64"):
        raise Error(f"{link.name} has an {answers['architecture']} processor, and --device needs a 64-bit Arm one")
    level = int(answers["api_level"]) if answers["api_level"].isdecimal() else 0
    if 0 < level < OLDEST_API_LEVEL:
        raise Error(f"{link.name} has Android's API level {level}, and Dragonet needs {OLDEST_API_LEVEL} (Android 9)")
    soc = _core.identify_soc({name: answers[name] for name in _SOC_CLUES})
    # Older phones name no maker.
    is_others = answers["maker"].upper() not in ("", "QTI", "QUALCOMM", "UNKNOWN")
    is_others |= bool(answers["device_tree"]) and "qcom," not in answers["device_tree"]
    return System(level, soc, _core.npu_of(soc) is not None or not is_others)
