"""Writes the small programs that the tests load, each with a call and PyTorch's result in its metadata.

The files of a released format version never change: they prove that later releases still open them.
For a new version, build examples/custom_operator/scale.cpp, and run `write_files.py tests/files/vN libscale.so`.
"""

import copy
import json
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import dragonet


@torch.library.custom_op("example::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    return x * factor


scale.register_fake(lambda x, factor: torch.empty_like(x))


class Function(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        return self.body(x)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2, 3))

    def forward(self, x):
        return self.total.add_(x).clone()


def indexing(x):
    values, places = x.topk(3)
    picked = x[places[:, 0] % 4, places[:, 1]]
    written = F.pad(x, (1, 2), mode="reflect").scatter_add(1, places, values)
    written[:, 1::3] = x[:, :3].flip(0)
    sampled = F.grid_sample(x[None, None], x.view(1, 3, 4, 2).tanh(), align_corners=False)
    return picked, written.cumsum(0), x.argmin(0), torch.where(x > 0, x, x.exp()).amax(1), sampled


def loop(x):
    def halve(steps, y):
        return steps + 1, torch.cond(y.sum() > 0, lambda z: z / 2, lambda z: -z / 3, (y,))

    return torch.while_loop(lambda steps, y: y.abs().max() > 0.1, halve, (torch.tensor(0), x))


class Quantized(nn.Module):
    """8-bit and 4-bit weights, on 8-bit and 16-bit activations."""

    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 18, 3, padding=1), nn.Linear(5, 7)

    def forward(self, x):
        rounded = torch.fake_quantize_per_tensor_affine
        x = F.conv2d(
            rounded(x, 2**-5, 100, 0, 255), rounded(self.conv.weight, 2**-9, 0, -128, 127), self.conv.bias, padding=1
        )
        return F.linear(rounded(x.relu(), 2**-14, 0, 0, 65535), rounded(self.fc.weight, 2**-4, 0, -8, 7), self.fc.bias)


def in_eighths(module):
    """With inputs that are whole too, its sums are exact in fp16."""
    for weight in module.parameters():
        weight.data = torch.randint(-2, 3, weight.shape) / 8
    return module


def programs():
    convnet = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, groups=16), nn.Hardswish(), nn.MaxPool2d(2)),
        *(nn.ConvTranspose2d(16, 4, 2, stride=2), nn.Upsample(scale_factor=1.5, mode="bilinear")),
        *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 5)),
    )
    chain = [nn.Conv2d(1, 48, 3, padding=1), nn.ReLU(), nn.Conv2d(48, 48, 3, padding=1, groups=48), nn.Conv2d(48, 2, 1)]
    half = [Function(torch.round), nn.Conv2d(2, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(27, 5)]
    length = {"dynamic_shapes": ({0: torch.export.Dim("length", max=16)},)}
    return {
        "convnet": (convnet, (1, 3, 8, 8), {}),
        "transformer": (nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True), (1, 5, 8), {}),
        "quantized": (Quantized(), (1, 3, 4, 5), {}),
        "indexing": (Function(indexing), (4, 6), {}),
        "stateful": (Total(), (2, 3), {"target": ["SM8650", "cpu"]}),
        "dynamic": (nn.Sequential(nn.Linear(4, 6), Function(lambda x: x.view(-1, 3)[1:].softmax(0))), (5, 4), length),
        "loop": (Function(loop), (3,), {}),
        "positives": (Function(lambda x: x[x > 0] * 2), (8,), length),
        "custom": (Function(lambda x: scale(x, 3.0)), (4,), {"kernel_libraries": sys.argv[2:]}),
        "chained": (nn.Sequential(*chain, nn.AdaptiveAvgPool2d(3)), (1, 1, 56, 50), {}),
        "half": (in_eighths(nn.Sequential(*half)), (2, 2, 4, 4), {"precision": "fp16"}),
    }


def stored(tensors):
    return [
        {"type": {"dtype": str(tensor.dtype)[6:], "shape": list(tensor.shape)}, "values": tensor.flatten().tolist()}
        for tensor in (tensors if isinstance(tensors, tuple) else [tensors])
    ]


def write_language_model(path, **options):
    """Beside it go the tokens of a chat, and the logits and greedy text that `transformers` gives for them."""
    sys.path.append(str(Path(__file__).parents[1] / "python"))
    import language_models

    with tempfile.TemporaryDirectory() as folder:
        reference, tokenizer = language_models.save_checkpoint(folder, "llama3")
        dragonet.llm.compile(folder, context=40, **options).save(path)
    ids = tokenizer.apply_chat_template(
        [{"role": "user", "content": "the dragon"}], add_generation_prompt=True, return_dict=False
    )
    logits = reference(torch.tensor([ids])).logits[0, -1, :16].tolist()
    text = tokenizer.decode(
        reference.generate(torch.tensor([ids]), max_new_tokens=8, do_sample=False)[0, len(ids) :],
        skip_special_tokens=True,
    )
    path.with_suffix(".json").write_text(json.dumps({"prompt": ids, "logits": logits, "text": text}) + "\n")


if __name__ == "__main__":
    if not (path := Path(sys.argv[1]) / "llama.dgn").exists():
        write_language_model(path, precision="fp32")
    if not (path := Path(sys.argv[1]) / "llama_npu.dgn").exists():
        write_language_model(path, target="SM8650", precision="fp16", share_weights=False)
    torch.manual_seed(0)
    for name, (module, shape, options) in programs().items():
        path, x = Path(sys.argv[1]) / f"{name}.dgn", torch.randn(shape)
        if path.exists():
            continue
        call = {"inputs": stored(x), "outputs": stored(copy.deepcopy(module.eval())(x))}
        dragonet.compile(module, (x,), metadata=call, **options).save(path)
