"""Runs `dragonet compare` on a language model."""

import argparse
import dataclasses
from typing import Any

from .. import llm
from .._core import Error
from ..tasks.llm import measure
from ..text_files import read_text
from .calling import expect_positive
from .checkpoints import compile_checkpoint, task_of
from .shared import refuse_options

_STRETCH = 512


def compare(options: argparse.Namespace) -> dict[str, Any]:
    if task_of(options.model) != "llm":
        raise Error(f"{options.model} is not a language model; `dragonet compile` compares it with transformers")
    refuse_options(options, ["html"], "does not apply to a language model")
    expect_positive(options, "tokens")
    programs = [path for path in options.files if path.suffix.lower() == ".dgn"]
    texts = [read_text(path) for path in options.files if path not in programs]
    if len(programs) > 1 or not texts:
        raise Error("a language model is compared on a text file: dragonet compare CHECKPOINT [FILE.dgn] TEXT")
    if programs:
        refuse_options(options, ["precision", "kv_cache", "calibration", "override", "fp32"], "cannot change a .dgn")
        model = llm.load(programs[0], target=options.target, qnn_path=options.qnn_path)
    else:
        model = llm.LanguageModel(compile_checkpoint(options, "llm", target=options.target or "cpu"))
    length, text = min(model.context, _STRETCH), "\n".join(texts)
    most = options.tokens or (_STRETCH // 2 if model.program.emulated else 4 * _STRETCH)
    ids = model.tokenize(text)
    if len(ids) < 2:
        raise Error("the text has fewer than two tokens; give a longer one")
    reference = llm.compile(options.model, precision="fp32", context=length, check=False)
    if reference.vocabulary != model.vocabulary or reference.tokenize(text) != ids:
        raise Error(f"{programs[0]} has another tokenizer than {options.model}; give the checkpoint that it came from")
    # Each stretch of text starts with the special tokens that start a prompt.
    opening = [] if model.start_tokens else model.tokenize("")
    ids, step = ids[len(opening) : most + 1], max(length - len(opening) - len(model.start_tokens), 2)
    stretches = [opening + ids[first : first + step] for first in range(0, len(ids), step)]
    result = measure.agreement(measure.logits_of(reference), measure.logits_of(model), stretches)
    return {"target": model.program.target, **dataclasses.asdict(result)}


def render_comparison(report: dict[str, Any]) -> str:
    return (
        f"On {report['target']} against fp32, over {report['tokens']} tokens:\n"
        f"  perplexity       {report['perplexity']:.3f}, against {report['reference_perplexity']:.3f}\n"
        f"  KL divergence    {report['mean_kl']:.4f}\n"
        f"  top-1 agreement  {report['top_1']:.1%}"
    )
