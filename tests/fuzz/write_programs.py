"""write_programs.py FOLDER: programs with every kind of operator, tokenizer and backend data, to seed the fuzzers."""

import random
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import dragonet

sys.path.append(str(Path(__file__).parents[1] / "python"))
import chat_templates
import embedding_models
import language_models
import photo_models
import test_encoder_decoders
from support import NPU, compile_quietly
from test_operators import FAMILIES


def programs():
    for name, build in FAMILIES.items():
        model, inputs = build()
        yield name, compile_quietly(model.eval(), inputs, check=False)
    convnet = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 3, groups=16)),
        *(nn.Conv2d(16, 4, 1), nn.Flatten(), nn.Linear(256, 4), nn.Softmax(1)),
    ).eval()
    x = (torch.randn(1, 3, 10, 10),)
    for precision in ("fp16", "int8", "w8a16", "w4a8"):
        yield precision, compile_quietly(convnet, x, precision=precision, calibration=[x])
    yield "uncalibrated", compile_quietly(convnet, x, precision="int8")
    sizes = {"dynamic_shapes": (dict.fromkeys((2, 3), torch.export.Dim.AUTO),)}
    for precision in ("fp32", "fp16", "int8", "w4a8"):
        yield f"dynamic-{precision}", compile_quietly(convnet[:4], x, precision=precision, **sizes)
    yield "npu", compile_quietly(convnet, x, target=NPU, precision="int8", calibration=[x])
    yield (
        "online",
        compile_quietly(convnet, x, target="SM8550", precision="w4a16", calibration=[x], online_prepare=True),
    )
    yield "gpu", compile_quietly(convnet, x, target=f"{NPU}:gpu")
    rng = random.Random(0)
    templates = iter([chat_templates.ASSISTANT, *(chat_templates.working_template(rng, 40) for _ in range(5))])
    ways = [("w4a8", "int8"), ("w8a8", "fp16"), ("fp32", "fp32")] * 2
    for kind, family, (precision, cache) in zip(
        language_models.TOKENIZERS, language_models.FAMILIES, ways, strict=False
    ):
        with tempfile.TemporaryDirectory() as folder:
            language_models.save_checkpoint(folder, family, kind)
            options = {"precision": precision, "kv_cache": cache, "chat_template": next(templates)}
            yield kind, dragonet.llm.compile(folder, context=24, check=False, **options)
    for made, family in ((test_encoder_decoders, "t5"), (photo_models, "idefics3"), (photo_models, "gemma3")):
        with tempfile.TemporaryDirectory() as folder:
            made.save_checkpoint(folder, family)
            yield f"{family}-encoded", dragonet.llm.compile(folder, precision="fp32", context=128, check=False)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        yield "wordpiece", dragonet.embedding.compile(embedding_models.save_with_everything(Path(first)), check=False)
        yield "unigram", dragonet.embedding.compile(embedding_models.save_encoder(second, "xlm-roberta"), check=False)


if __name__ == "__main__":
    torch.manual_seed(0)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for name, program in programs():
        program.save(Path(sys.argv[1], f"{name}.dgn"))
