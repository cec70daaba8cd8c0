"""The table of docs/signals.md: SQNR against PyTorch in float64, and CPU time over eager PyTorch's on one thread."""

import copy
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import fft, nn

import dragonet

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from support import NPU, Net, compile_quietly, on_cpu, sqnr


def log_mel(m: Any, x: torch.Tensor) -> torch.Tensor:
    power = torch.stft(x, 400, 160, window=m.window, return_complex=True)[..., :-1].abs() ** 2
    bands: torch.Tensor = m.bank @ power
    return bands.clamp(min=1e-10).log10()


def vocoder_head(m: Any, x: torch.Tensor) -> torch.Tensor:
    return torch.istft(torch.polar(x[0].exp(), x[1]), 1024, 256, window=m.window)


def fnet_mixing(m: Any, x: torch.Tensor) -> Any:
    return m.norm(x + fft.fft2(x).real)


def spectral_filter(m: Any, x: torch.Tensor) -> Any:
    return fft.irfft2(fft.rfft2(x) * torch.view_as_complex(m.gains))


def least_seconds(function: Callable[..., Any], x: torch.Tensor) -> float:
    times = []
    for _ in range(20):
        start = time.process_time()
        function(x)
        times.append(time.process_time() - start)
    return min(times)


def decibels(program: dragonet.Program, model: nn.Module, x: torch.Tensor) -> str:
    return f"{sqnr(copy.deepcopy(model).double()(x.double()), program(x).double()):.0f} dB"


def row(model: nn.Module, shape: list[int], folder: str) -> str:
    example, x = torch.randn(shape), torch.randn(shape)
    path = Path(folder, "model.dgn")
    compile_quietly(model, (example,), target="cpu").save(path)
    cpu = dragonet.load(path, threads=1)
    npu = compile_quietly(model, (example,), target=NPU)
    on_npu = "Stays on the CPU" if len(on_cpu(npu)) == len(npu.placement) else decibels(npu, model, x)
    return f"{decibels(cpu, model, x)} | {least_seconds(cpu, x) / least_seconds(model, x):.2f} | {on_npu}"


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    bank = (1 - (torch.arange(201) / 2.5 - torch.arange(80)[:, None]).abs()).relu()
    cases = {
        "Whisper's log-mel, 30 s": (Net(log_mel, window=torch.hann_window(400), bank=bank), [1, 480_000]),
        "`istft` of 1,024 points, 48 frames": (Net(vocoder_head, window=torch.hann_window(1024)), [2, 513, 48]),
        "FNet's mixing, 128 by 256": (Net(fnet_mixing, norm=nn.LayerNorm(256)), [1, 128, 256]),
        "A 2-D spectral filter, 16 by 64 by 64": (Net(spectral_filter, gains=torch.randn(16, 64, 33, 2)), [16, 64, 64]),
    }
    print("| Model | CPU | Time | NPU |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for name, (model, shape) in cases.items():
            print(f"| {name} | {row(model, shape, folder)} |", flush=True)


if __name__ == "__main__":
    main()
