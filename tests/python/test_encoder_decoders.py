"""Models with an encoder and a decoder, compared with `transformers`."""

import functools
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers as hf

import language_models as made
import tokenizer_kinds
from dragonet import CompileWarning, Error, llm
from pages import blocks, run_python
from support import sqnr

_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 3, "decoder_start_token_id": 0}
_BART = {
    **{
        f"{side}coder_{name}": size for side in ("en", "de") for name, size in (("attention_heads", 4), ("ffn_dim", 64))
    },
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "max_position_embeddings": 80,
    "decoder_start_token_id": 2,
}
_GEMMA = {
    "vocab_size": 512,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "sliding_window": 9,
}
FAMILIES = {
    "t5": (hf.T5Config, {**_T5, "feed_forward_proj": "gated-gelu", "num_layers": 3, "num_decoder_layers": 2}),
    "bart": (hf.BartConfig, _BART),
    "mt5": (hf.MT5Config, {**_T5, "relative_attention_num_buckets": 8, "relative_attention_max_distance": 32}),
    "umt5": (hf.UMT5Config, _T5),
    "marian": (hf.MarianConfig, {**_BART, "scale_embedding": True, "decoder_vocab_size": 512}),
    "pegasus": (hf.PegasusConfig, {**_BART, "scale_embedding": True, "forced_eos_token_id": 2}),
    "mbart": (hf.MBartConfig, _BART),
    "m2m100": (hf.M2M100Config, _BART),
    "t5gemma": (hf.T5GemmaConfig, {"encoder": _GEMMA, "decoder": _GEMMA}),
}


def save_checkpoint(folder, family, change=None, **generation):
    torch.manual_seed(0)
    kind, settings = FAMILIES[family]
    config = kind(vocab_size=512, bos_token_id=1, eos_token_id=2, pad_token_id=0, **settings)
    model = hf.AutoModelForSeq2SeqLM.from_config(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        # Marian's positions are not saved, and large embeddings would make every reply repeat one token.
        if "embed_positions" not in name:
            weight.copy_(torch.randn_like(weight) * (0.05 if len(weight) == 512 else 0.25) + ("norm.weight" in name))
        # T5 does not scale its scores, but starts with small queries.
        if name.endswith(".q.weight"):
            weight /= 4
    if change:
        change(model)
    model.generation_config.update(**generation)
    model.save_pretrained(folder)
    own = hf.PreTrainedTokenizerFast(tokenizer_object=made.tokenizer("llama3"), bos_token="<s>", eos_token="</s>")
    own.save_pretrained(folder)
    return hf.AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").eval()


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(5, 500, count).tolist()


def true_logits(reference, source, ids):
    with torch.no_grad():
        return reference(torch.tensor([source]), decoder_input_ids=torch.tensor([ids])).logits[0].numpy()


def true_reply(reference, source, **options):
    ids = reference.generate(torch.tensor([source]), do_sample=False, **options)[0, 1:].tolist()
    return made.tokenizer("llama3").decode(ids)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    @functools.cache
    def compile_family(family):
        folder = tmp_path_factory.mktemp(family)
        return save_checkpoint(folder, family), llm.compile(
            folder, precision="fp32", context=80 if family == "t5" else 30
        )

    return compile_family


@pytest.mark.parametrize(
    "family", ["t5", *(pytest.param(own, marks=pytest.mark.sweep) for own in FAMILIES if own not in ("t5", "m2m100"))]
)
def test_a_family_gives_the_logits_and_the_replies_of_transformers(family, compiled):
    reference, model = compiled(family)
    ids = tokens(model.context, 1)
    # A short source follows a long one, whose rows are still in the caches.
    for length in (model.context, 1, min(33, model.context - 1), 7):
        source = tokens(length, length)
        assert sqnr(true_logits(reference, source, ids), model.logits(ids, source=source)) > 80
        for speculate in (False, True):
            reply = "".join(model.generate(source, max_new_tokens=20, speculate=speculate))
            assert reply == true_reply(reference, source, max_new_tokens=20)
        assert model.last_reply.prompt_tokens == model.last_reply.reused_tokens == length


def test_a_conversation_is_saved_without_its_source(compiled, tmp_path):
    reference, model = compiled("t5")
    talk, source = model.conversation(), tokens(9)
    expected = true_reply(reference, source, max_new_tokens=8)
    assert "".join(talk.generate(source, max_new_tokens=8)) == expected
    talk.save(tmp_path / "talk")
    again = model.conversation(tmp_path / "talk")
    assert "".join(again.generate(source, max_new_tokens=8)) == expected
    assert again.last_reply.reused_tokens == 0


def test_wrong_calls_are_refused(compiled, tmp_path):
    _, model = compiled("t5")
    with pytest.raises(Error, match="has 81 tokens, but the context holds 80"):
        model.generate(tokens(81))
    with pytest.raises(Error, match="there is no token 512"):
        model.generate([5, 512])
    with pytest.raises(Error, match="pass the encoder's tokens as source"):
        model.logits([0])
    list(model.generate([5], min_new_tokens=100))
    assert (model.last_reply.stop_reason, model.last_reply.new_tokens) == ("context_full", 79)
    save_checkpoint(tmp_path, "t5")
    with pytest.raises(Error, match="keeps its caches in floats"):
        llm.compile(tmp_path, kv_cache="int8")


@pytest.mark.sweep
def test_positions_that_come_from_the_tokens_are_refused_even_unchecked(tmp_path):
    save_checkpoint(tmp_path, "m2m100")
    with pytest.raises(Error, match="embedding depends on the tokens before it"):
        llm.compile(tmp_path, check=False)


def test_the_generation_config_is_followed(tmp_path):
    def favour_the_end(model):
        model.final_logits_bias[0, 2] = 5
        model.final_logits_bias[0, 9] = 9

    rules = {"forced_bos_token_id": 1, "min_length": 8, "max_length": 14, "no_repeat_ngram_size": 2}
    reference = save_checkpoint(tmp_path, "bart", favour_the_end, **rules, bad_words_ids=[[9]], num_beams=4)
    with pytest.warns(CompileWarning, match="does not follow num_beams in"):
        model = llm.compile(tmp_path, precision="fp32", context=16, check=False)
    for options, ending in (({}, ("stop_token", 6)), ({"min_new_tokens": 13}, ("max_new_tokens", 11))):
        expected = true_reply(reference, tokens(10), num_beams=1, **options)
        assert "".join(model.generate(tokens(10), **options)) == expected
        assert (model.last_reply.stop_reason, model.last_reply.new_tokens) == ending


def test_a_reply_that_opens_with_a_special_token_has_no_leading_space(tmp_path):
    tokenizer = tokenizer_kinds.tokenizer("unigram t5")
    word = next(token for token in range(512) if re.fullmatch("\u2581[a-z]+", tokenizer.id_to_token(token)))
    special = next(token for token, own in tokenizer.get_added_tokens_decoder().items() if own.special and token != 2)

    def favour_the_word(model):
        model.final_logits_bias[0, word] = 9

    reference = save_checkpoint(tmp_path, "bart", favour_the_word, forced_bos_token_id=special)
    hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    model = llm.compile(tmp_path, context=8, check=False)
    ids = reference.generate(torch.tensor([tokens(5)]), max_new_tokens=4)[0, 1:-1].tolist()
    assert ids == [special, word, word]
    assert "".join(model.generate(tokens(5), max_new_tokens=4)) == tokenizer.decode(ids)


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_spaces_before_punctuation_are_cleaned_up_as_in_transformers(kind, tmp_path):
    common = ["\u2581", "\u2581'", "'", ".", "?", "!", ",", "n'", "t", "m", "s", "ve", "re"]
    pieces = ["<pad>", "<s>", "</s>", *common, *(f"w{number}" for number in range(509 - len(common)))]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0)
        if kind == "unigram"
        else tokenizers.models.BPE(vocabulary, [], unk_token="<pad>", fuse_unk=True)
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.add_special_tokens(pieces[:3])

    def favour_the_common_pieces(model):
        model.final_logits_bias[0, 3 : 3 + len(common)] = 50
        model.final_logits_bias[0, 3] += 1.5

    save_checkpoint(tmp_path, "bart", favour_the_common_pieces, forced_eos_token_id=None)
    models = []
    for is_asked in (False, True):
        saved = hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, clean_up_tokenization_spaces=is_asked)
        saved.save_pretrained(tmp_path)
        models.append(llm.compile(tmp_path, context=64, check=False))
    sampling = {"max_new_tokens": 60, "temperature": 1.0}
    raw, cleaned = (["".join(own.generate(tokens(5), seed=seed, **sampling)) for seed in range(100)] for own in models)
    # The replies have a pattern that overlaps another, and some end in the middle of a pattern.
    assert any(" ' ." in text for text in raw) and any(text.endswith(" '") for text in raw)
    for text, reply in zip(raw, cleaned, strict=True):
        drawn = re.findall("n'|ve|re|.", f" {text}".replace(" ", "\u2581"))
        assert reply == saved.decode([vocabulary[piece] for piece in drawn])
    assert "".join(models[1].generate(tokens(5), regex=r"s \? s")) == "s ? s"


def test_the_pages_example_and_the_commands_work(dragonet, capfd):
    reference = save_checkpoint("google/flan-t5-small", "bart")
    (example,) = blocks("encoder-decoders.md", "python")
    model = run_python(example)["model"]
    capfd.readouterr()
    assert model.program.executable.description.variants[0]["precision"] == "fp32"
    (reply,) = dragonet("chat", "t5.dgn", "the dragon", "--max-new-tokens=9", "--json")["replies"]
    assert reply["text"] == true_reply(reference, model.tokenize("the dragon"), max_new_tokens=9)
    assert dragonet("bench", "t5.dgn", "--json")["decode_tokens_per_second"] > 0
    Path("text.txt").write_text("The dragon reads the page, and then does as it says.\n" * 4)
    assert dragonet("compare", "google/flan-t5-small", "t5.dgn", "text.txt", "--json")["mean_kl"] < 1e-6


def _overflow_fp16(model):
    for stack in (model.encoder, model.decoder):
        stack.block[0].layer[-1].DenseReluDense.wo.weight[3] *= 3e4


@pytest.mark.parametrize(
    ("target", "precision", "change", "least"),
    [
        ("cpu", "w8a8", None, 18),
        ("SM8650", "fp16", _overflow_fp16, 35),
        pytest.param("SM8650", "fp16", None, 35, marks=pytest.mark.sweep),
        pytest.param("SM8650", "w8a16", None, 18, marks=pytest.mark.sweep),
    ],
)
def test_lower_precisions_are_close(target, precision, change, least, tmp_path):
    reference = save_checkpoint(tmp_path, "t5", change)
    with warnings.catch_warnings():
        warnings.simplefilter("error", CompileWarning)
        model = llm.compile(tmp_path, target=target, precision=precision, context=40)
    attends = {own.backend for own in model.program.placement if own.op.endswith("attention")}
    assert attends == {"cpu" if target == "cpu" else "htp"}
    for length in (40, 5):
        source, ids = tokens(length, 2), [0, *tokens(17, 3)]
        assert sqnr(true_logits(reference, source, ids), model.logits(ids, source=source)) > least
