"""A model with a custom operator between two layers: the layers run on the NPU, and scale.cpp's kernel on the CPU."""

import subprocess
import tempfile
from pathlib import Path

import torch

import dragonet


# PyTorch's own implementation is what Dragonet checks the kernel against.
@torch.library.custom_op("example::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    return x * factor


@scale.register_fake
def scale_shape(x: torch.Tensor, factor: float) -> torch.Tensor:
    return torch.empty_like(x)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = torch.nn.Linear(8, 8), torch.nn.Linear(8, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(scale(self.first(x), 3.0))


def main() -> None:
    model, x = Model().eval(), torch.randn(1, 8)
    with tempfile.TemporaryDirectory() as folder:
        library, saved = Path(folder) / "libscale.so", Path(folder) / "model.dgn"
        source = Path(__file__).with_name("scale.cpp")
        subprocess.run(
            ["c++", "-O2", "-shared", "-fPIC", "-I", dragonet.get_include(), source, "-o", library], check=True
        )

        dragonet.compile(model, (x,), target="SM8650", kernel_libraries=[library]).save(saved)
        program = dragonet.load(saved, kernel_libraries=[library])
        for record in program.placement:
            print(record.op, "on", record.backend)
        print("Dragonet:", program(x), "\nPyTorch: ", model(x).detach())


if __name__ == "__main__":
    main()
