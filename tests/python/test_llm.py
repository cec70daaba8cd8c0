"""Language models, against `transformers` and `tokenizers`."""

import copy
import itertools
import json
import random
import subprocess
import sys
import threading
from pydoc_data.topics import topics

import pytest
import tokenizers
import torch
import transformers as hf
from torch import nn, randn

import dragonet
import language_models as made
from dragonet import _core
from dragonet.cli import main
from dragonet.frontends.transformers.files import Files
from dragonet.tasks.llm.tokenizer import convert_tokenizer
from support import NPU, Net, assert_agrees, compile_quietly, sqnr

HELLO = [{"role": "user", "content": "the dragon"}]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Returns a tiny Llama's compiled file, and its reference model from `transformers`."""
    folder = tmp_path_factory.mktemp("tiny llama")
    reference, _ = made.save_checkpoint(folder, "llama3")
    assert (
        main(["compile", str(folder), "--context", "100", "--precision", "fp32", "-o", str(folder / "chat.dgn")]) == 0
    )
    return folder / "chat.dgn", reference


@pytest.mark.parametrize(
    ("kind", "template"), list(zip(["llama2", "llama3", "qwen", "gemma", "metaspace"], itertools.cycle(made.TEMPLATES)))
)
def test_chat_prompts_are_those_of_transformers(kind, template, tmp_path):
    _, tokenizer = made.save_checkpoint(tmp_path, "llama3", kind, template, num_hidden_layers=1)
    model = dragonet.llm.compile(tmp_path, context=128, precision="fp32", check=False)
    rng, contents = random.Random(0), [text for text in made.texts(200) if "<" not in text]
    for _ in range(40):
        roles = ["system"] * rng.randint(0, 1) + ["user", "assistant"] * rng.randint(0, 2) + ["user"]
        messages = [
            {"role": role, "content": rng.choice(["", " ", "so</think>\n\n"]) + "a" + rng.choice(contents)}
            for role in roles
        ]
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert model.tokenize(messages) == made.tokenizer(kind).encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("kind", [*made.TOKENIZERS, pytest.param(made.SMOL, marks=pytest.mark.sweep)])
def test_tokens_are_those_of_the_tokenizers_library(kind):
    reference = (
        made.tokenizer(kind)
        if kind != made.SMOL
        else tokenizers.Tokenizer.from_file(str(Files(kind).find("tokenizer.json")))
    )
    own = _core.Tokenizer.create(convert_tokenizer(json.loads(reference.to_str())))
    for text in [*made.texts(1500), " " * 50_000 + "x", "dragon" * 20_000]:
        ids = reference.encode(text).ids
        assert own.encode(text) == ids, text
        assert own.decode(ids) == reference.decode(ids, skip_special_tokens=False), text


@pytest.mark.parametrize("penalty", [1.0, 1.7])
def test_greedy_text_is_that_of_transformers(tiny, penalty):
    model, reference = dragonet.llm.load(tiny[0]), tiny[1]
    ids = made.continued(reference, model.tokenize("the dragon"), 60, repetition_penalty=penalty)
    pieces = list(model.generate("the dragon", max_new_tokens=60, temperature=0, repetition_penalty=penalty))
    assert "".join(pieces) == made.tokenizer("llama3").decode(ids) and len(pieces) > 5
    assert model.last_reply.stop_reason == ("stop_token" if ids[-1] == 2 else "max_new_tokens")


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.5},
        {"top_k": 5},
        {"top_p": 0.3},
        {"temperature": 2, "top_k": 9, "top_p": 0.6},
        {"temperature": 0.8, "min_p": 0.3, "logit_bias": {300: 4.0, 301: 3.0}},
    ],
)
def test_samples_follow_the_distribution_of_transformers(tiny, options):
    model, count = dragonet.llm.load(tiny[0]), 3000
    ids = model.tokenize("the dragon")
    scores = torch.tensor(model.logits(ids)[-1:])
    for token, bias in options.get("logit_bias", {}).items():
        scores[0, token] += bias
    scores /= options.get("temperature", 1)
    scores = hf.TopPLogitsWarper(options.get("top_p", 1.0))(
        None, hf.TopKLogitsWarper(options.get("top_k", 512))(None, scores)
    )
    scores = hf.MinPLogitsWarper(options.get("min_p", 0.0))(None, scores)
    expected = {}
    for token, share in enumerate(scores[0].softmax(0).tolist()):
        text = made.tokenizer("llama3").decode([token])
        expected[text] = expected.get(text, 0) + share
    drawn = ["".join(model.generate(ids, max_new_tokens=1, seed=seed, **options)) for seed in range(count)]
    for text, share in expected.items():
        assert abs(drawn.count(text) - count * share) <= 5 * (count * share) ** 0.5 + (share > 0) * 2, text


def test_a_reply_is_seeded_can_be_stopped_and_leaves_its_prefix_cached(tiny):
    model = dragonet.llm.load(tiny[0])

    def reply(prompt, seed):
        return "".join(model.generate(prompt, max_new_tokens=20, seed=seed))

    first = reply(HELLO, 1)
    assert first == reply(HELLO, 1) != reply(HELLO, 2)
    later = [*HELLO, {"role": "assistant", "content": "it's"}, *HELLO]
    second = reply(later, 1)
    assert model.last_reply.reused_tokens >= len(model.tokenize(HELLO)) - 2
    model.logits([])
    assert (reply(later, 1), model.last_reply.reused_tokens) == (second, 0)
    stream = model.generate(HELLO, seed=1)
    next(stream)
    stream.close()
    assert model.last_reply.stop_reason == "cancelled"
    stale = model.generate(HELLO)
    assert (reply(HELLO, 1), list(stale)) == (first, [])


def test_a_stop_string_ends_the_reply_across_tokens_and_is_left_out(tiny):
    model, rng = dragonet.llm.load(tiny[0]), random.Random(0)
    whole = "".join(model.generate("the dragon", max_new_tokens=40, temperature=0))
    for _ in range(60):
        stops = [whole[start : start + rng.randint(1, 9)] for start in rng.sample(range(len(whole)), 2)]
        _, first = min((whole.index(stop) + len(stop), whole.index(stop)) for stop in stops)
        assert "".join(model.generate("the dragon", max_new_tokens=40, temperature=0, stop=stops)) == whole[:first]
        assert model.last_reply.stop_reason == "stop_string"
    # Text that was buffered for a stop string that never came is emitted at the end.
    assert "".join(model.generate("the dragon", max_new_tokens=40, temperature=0, stop=whole[-5:] + "?")) == whole


def test_another_thread_cancels_a_long_prompt(tmp_path):
    made.save_checkpoint(tmp_path, "llama3", max_position_embeddings=30_000)
    model = dragonet.llm.compile(tmp_path, context=30_000, precision="fp32", check=False)
    expected = list(model.generate([7] * 200, max_new_tokens=4))
    reply, timer = model.generate([7] * 29_000), threading.Timer(0.05, model.cancel)
    timer.start()
    assert (list(reply), model.last_reply.stop_reason) == ([], "cancelled")
    timer.join()
    model.generate([7] * 29_000)
    assert 200 <= model.last_reply.reused_tokens < 28_000
    assert list(model.generate([7] * 200, max_new_tokens=4)) == expected


def test_the_context_is_a_stated_limit(tiny):
    model = dragonet.llm.load(tiny[0])
    list(model.generate([7] * 97, temperature=0))
    assert (model.last_reply.stop_reason, model.last_reply.new_tokens) == ("context_full", 3)
    for call in (model.generate, model.logits):
        with pytest.raises(dragonet.Error, match="101 tokens, but the context holds 100"):
            call([7] * 101)


def test_a_special_token_in_a_message_stays_text(tiny):
    model, end = dragonet.llm.load(tiny[0]), made.SPECIAL.index("<|end|>")
    ids = model.tokenize([{"role": "user", "content": "a<|end|>b"}])
    assert ids.count(end) == model.tokenize(HELLO).count(end) and "a<|end|>b" in model.detokenize(ids)
    assert end in model.tokenize("a<|end|>b")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m.generate([]), "empty"),
        (lambda m: m.generate("a", temperature=-1), "temperature must be"),
        (lambda m: m.generate("a", top_p=0), "top_p must be"),
        (lambda m: m.generate("a", min_p=2), "min_p must be"),
        (lambda m: m.generate("a", stop=[""]), "a stop string must be"),
        (lambda m: m.generate("a", stop=["a"] * 65), "the limit is 64"),
        (lambda m: m.generate("a", logit_bias={512: 1}), "'512', which is not a token id"),
        (lambda m: m.generate("a", logit_bias={5: float("nan")}), "must be a finite number"),
        (lambda m: m.generate([5], template={}), "list of messages"),
        (lambda m: m.generate(["a"]), "list of messages"),
        (lambda m: m.logits([512]), "no token 512"),
        (lambda m: m.detokenize([-1]), "no token -1"),
        (lambda m: m.tokenize("\udcff"), "not UTF-8"),
    ],
)
def test_an_invalid_call_names_its_cause(tiny, call, words):
    with pytest.raises(dragonet.Error, match=words):
        call(dragonet.llm.load(tiny[0]))


@pytest.mark.parametrize(
    ("target", "precision", "cache", "least"),
    [
        ("cpu", "fp32", "fp16", 50),
        ("cpu", "fp32", "int8", 50),
        ("cpu", "w8a8", None, 25),
        (NPU, "fp16", "int8", 30),
        (NPU, "w8a16", None, 26),
    ],
)
def test_8_bit_logits_stay_close(tiny, target, precision, cache, least):
    options = {"target": target, "precision": precision, "kv_cache": cache, "fallback": False}
    model, ids = dragonet.llm.compile(tiny[0].parent, context=80, **options), torch.randint(512, (67,))
    layers = [p for p in model.program.placement if p.op == "linear" and p.module != "lm_head"]
    assert {p.precision for p in layers} == {precision.replace("w8a8", "int8")}
    assert sqnr(tiny[1](ids[None]).logits[0], model.logits(ids)) > least


def with_4_bit_weights(reference):
    """Returns a copy whose layers PyTorch has quantized by round-to-nearest, with a scale for each block of 32."""
    model = copy.deepcopy(reference)
    for layer in model.model.modules():
        if isinstance(layer, nn.Linear):
            blocks = layer.weight.data.view(-1, 32)
            scales, zero_points = blocks.abs().amax(1) / 7, torch.zeros(len(blocks), dtype=torch.int32)
            blocks.copy_(torch.fake_quantize_per_channel_affine(blocks, scales, zero_points, 0, -8, 7))
    return model


@pytest.mark.parametrize(("target", "precision"), [("cpu", "w4a8"), (NPU, "w4a16")])
def test_4_bit_logits_are_as_close_as_pytorchs_own_quantization(target, precision, tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "llama3")
    # The seeded layers are so large that they turn any 4-bit error into noise, which would hide a fault.
    for layer in reference.model.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data *= 0.25
    made.replace_weights(tmp_path, reference)
    model = dragonet.llm.compile(tmp_path, context=80, target=target, precision=precision, fallback=False)
    assert {p.precision for p in model.program.placement if p.op == "linear" and p.module != "lm_head"} == {precision}
    texts = torch.randint(512, (3, 67))
    expected = reference(texts).logits
    decibels = sqnr(expected, torch.stack([torch.as_tensor(model.logits(ids)) for ids in texts]))
    # PyTorch's copy keeps its activations, embeddings and head in fp32, which is worth up to a third of a bit.
    assert decibels > max(sqnr(expected, with_4_bit_weights(reference)(texts).logits) - 2, 25)


def test_the_npu_writes_the_greedy_text_of_transformers(tiny, tmp_path):
    command = [
        "compile",
        str(tiny[0].parent),
        "--target",
        NPU,
        "--context=64",
        "--precision=fp16",
        "--no-share-weights",
    ]
    assert main([*command, "-o", str(tmp_path / "npu.dgn")]) == 0
    model = dragonet.llm.load(tmp_path / "npu.dgn")
    assert {p.module for p in model.program.placement if p.backend != "htp"} == {"", "embed_tokens", "positions"}
    ids = made.continued(tiny[1], model.tokenize(HELLO), 20)
    assert "".join(model.generate(HELLO, max_new_tokens=20, temperature=0)) == made.tokenizer("llama3").decode(ids)


def test_a_calibration_is_a_text_or_its_file(tiny, tmp_path):
    text = "the dragon's caf\u00e9 is open\n" * 40
    (tmp_path / "own text.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    models = [
        dragonet.llm.compile(tiny[0].parent, precision="w4a8", context=64, calibration=given)
        for given in (text, tmp_path / "own text.txt", None)
    ]
    ids = models[0].tokenize(text)[:60]
    own, from_file, default = (sqnr(tiny[1](torch.tensor([ids])).logits[0], model.logits(ids)) for model in models)
    assert own == from_file > default + 3


def test_compare_gives_the_perplexity_of_transformers(tiny, tmp_path, capsys):
    text = "the dragon and the more it is, " * 3
    (tmp_path / "text.txt").write_text(text)

    def compared(*more):
        assert main(["compare", str(tiny[0].parent), str(tmp_path / "text.txt"), "--json", *more]) == 0
        return json.loads(capsys.readouterr().out)

    exact, rounded = compared("--precision=fp32"), compared("--precision", "w4a8", "--quick")
    ids = torch.tensor([made.tokenizer("llama3").encode(text).ids])
    assert exact["perplexity"] == pytest.approx(tiny[1](ids, labels=ids).loss.exp().item(), rel=1e-4)
    assert (exact["tokens"], exact["top_1"]) == (ids.shape[1] - 1, 1) and exact["mean_kl"] < 1e-6
    model = dragonet.llm.compile(tiny[0].parent, precision="w4a8", quick=True)
    p, q = tiny[1](ids).logits[0, :-1].log_softmax(1), torch.tensor(model.logits(ids[0])[:-1]).log_softmax(1)
    assert rounded["mean_kl"] == pytest.approx((p.exp() * (p - q)).sum(1).mean().item(), rel=0.01)


def test_bench_times_a_prompt_and_a_reply(tiny, capsys):
    assert main(["bench", str(tiny[0]), "--prompt-tokens=40", "--new-tokens=9", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["prefill_tokens_per_second"] * report["first_token_seconds"] == pytest.approx(40)
    assert report["new_tokens"] == 9 and report["decode_tokens_per_second"] > 0
    assert main(["bench", str(tiny[0]), "--prompt-tokens=100"]) != 0
    assert "do not fit a context of 100" in capsys.readouterr().err


def test_chat_reads_messages_and_needs_no_torch(tiny):
    script = "import sys; from dragonet.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "chat", tiny[0], "--json", "--temperature=0", "--max-new-tokens=6"]
    first, second = json.loads(subprocess.check_output(command, input="the dragon\r\n\nmore\n", text=True))["replies"]
    assert first["text"] == "".join(dragonet.llm.load(tiny[0]).generate(HELLO, max_new_tokens=6, temperature=0))
    assert second["reused_tokens"] > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int8])
@pytest.mark.parametrize("target", ["cpu", NPU])
def test_a_users_own_model_keeps_a_kv_cache_with_dragonet_ops(target, dtype):
    def step(m, x):
        q, kv = m.fc(x).view(1, 4, 2, 8), x.view(1, 2, 2, 8)
        scales = {"key_scales": m.key_scales, "value_scales": m.value_scales} if dtype == torch.int8 else {}
        y = dragonet.ops.cached_attention(q, kv, kv * 2, m.keys, m.values, m.position, window=3, **scales)
        dragonet.ops.update_cache(m.keys, kv, m.position, scales.get("key_scales"))
        dragonet.ops.update_cache(m.values, kv * 2, m.position, scales.get("value_scales"))
        m.position.add_(2)
        return y

    caches = {name: torch.zeros(1, 2, 6, 8, dtype=dtype) for name in ("keys", "values")}
    caches |= {name: torch.zeros(1, 2, 6, 1) for name in ("key_scales", "value_scales") if dtype == torch.int8}
    model = Net(step, fc=nn.Linear(16, 32), position=torch.tensor(0), **caches)
    program = compile_quietly(model, (randn(2, 16),), target=target)
    writes = program.executable.description.variants[0]["plans"][0]["state_writes"]
    assert sum(write["position"] >= 0 for write in writes) == len(caches)
    assert {p.backend for p in program.placement if p.op == "cached_attention"} == {"cpu" if target == "cpu" else "htp"}
    assert_agrees(program, model, [(randn(2, 16),) for _ in range(3)])
    with pytest.raises(dragonet.Error, match="a cache of 6 rows has no room for 2 at position 6"):
        program(randn(2, 16))


def test_the_npu_counts_positions_that_fp16_cannot():
    def attend(x, keys, values, position):
        return dragonet.ops.cached_attention(x, x, x, keys, values, position, window=3)

    cache = (randn(1, 1, 4104, 8), randn(1, 1, 4104, 8))
    calls = [(randn(1, 1, 2, 8), *cache, torch.tensor(position)) for position in (2049, 4097, 4099)]
    assert_agrees(compile_quietly(Net(attend), calls[0], target=NPU, fallback=False), Net(attend), calls)


@pytest.mark.sweep
def test_smollm_writes_the_text_of_transformers():
    model, tokenizer = dragonet.llm.compile(made.SMOL, precision="fp32"), hf.AutoTokenizer.from_pretrained(made.SMOL)
    reference = hf.AutoModelForCausalLM.from_pretrained(made.SMOL, dtype=torch.float32)
    messages = []
    for question in ("What is the capital of France?", "Write a haiku about it, with emoji \U0001f409."):
        messages.append({"role": "user", "content": question})
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        assert model.tokenize(messages) == ids
        messages.append(
            {"role": "assistant", "content": "".join(model.generate(messages, max_new_tokens=64, temperature=0))}
        )
        assert messages[-1]["content"] == tokenizer.decode(made.continued(reference, ids, 64), skip_special_tokens=True)
    assert sqnr(reference(torch.tensor([ids])).logits[0], model.logits(ids)) > 70


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "precision", "most"),
    [("cpu", "w8a8", 0.01), ("cpu", "w4a8", 0.12), (NPU, "w8a16", 0.05), (NPU, "w4a16", 0.25)],
)
def test_quantized_smollm_stays_close_and_answers(target, precision, most):
    model = dragonet.llm.compile(made.SMOL, target=target, precision=precision, context=256, fallback=False)
    ids = model.tokenize(" ".join(topics["objects"].split()))[:128]
    exact = hf.AutoModelForCausalLM.from_pretrained(made.SMOL, dtype=torch.float32)(torch.tensor([ids])).logits[0]
    p, q = exact.log_softmax(1), torch.tensor(model.logits(ids)).log_softmax(1)
    assert (p.exp() * (p - q)).sum(1).mean() < most
    question = [{"role": "user", "content": "What is the capital of France?"}]
    assert "Paris" in "".join(model.generate(question, max_new_tokens=10, temperature=0))
