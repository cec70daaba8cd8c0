"""Embedding models, against sentence-transformers."""

import io
import json
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import transformers

import embedding_models as made
from devices import ROOT, SAVED, built, output_of
from dragonet import AccuracyWarning, CompileWarning, Error, embedding
from dragonet.cli.checkpoints import task_of
from dragonet.tasks.embedding import compiler
from embedding_models import TEXTS
from pages import blocks, run_commands, run_python
from support import NPU

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
REAL_TEXTS = [
    *("", "a", "How do I renew my passport?", "12345 67890", "\U0001f600\U0001f409", "!!!???...", "the " * 600),
    *("東京は日本の首都です。", "Москва — столица России.", "مرحبا بالعالم", "नमस्ते दुनिया", "Über den Fluß"),
    *(topics[name][:size] for name, size in zip(sorted(topics), [60, 120, 300, 700, 1500, 9000], strict=False)),
]


@pytest.fixture(scope="module")
def model(embedder):
    return embedding.load(embedder)


def test_pooling_modules_and_prompts_are_those_of_sentence_transformers(embedder, model):
    reference = made.reference(embedder.parent)
    assert (model.width, model.max_tokens, model.prompts) == (24, 36, reference.prompts)
    for prompt in ({}, {"prompt_name": "query"}, {"prompt_name": "document"}, {"prompt": "Find "}, {"prompt": ""}):
        np.testing.assert_allclose(model.embed(TEXTS, **prompt), reference.encode(TEXTS, **prompt), atol=1e-5)


def test_a_vector_does_not_depend_on_the_other_texts_or_threads(model):
    with ThreadPoolExecutor(4) as pool:
        alone = np.stack(list(pool.map(model.embed, TEXTS)))
    assert np.array_equal(model.embed(iter(TEXTS * 50)), np.tile(alone, (50, 1)))
    assert model.embed([]).shape == (0, 24) and alone.dtype == np.float32


def test_quantization_needs_no_calibration_and_the_npu_needs_no_fallback(tmp_path):
    folder = made.save_encoder(tmp_path, "xlm-roberta")
    precision = {NPU: "w8a16", "cpu": "int8"}
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = embedding.compile(folder, target=[NPU, "cpu"], precision=precision, lengths=[8, 24], fallback=False)
    model.save(tmp_path / "m.dgn")
    expected = made.reference(folder).encode(TEXTS)
    for target, backend in ((NPU, "htp"), ("cpu", "cpu")):
        model = embedding.load(tmp_path / "m.dgn", target=target)
        assert made.cosines(model.embed(TEXTS), expected).min() >= 0.995
        assert (backend, precision[target]) in {(own.backend, own.precision) for own in model.program.placement}


def test_a_saved_file_whose_lengths_share_weights_loads_on_the_emulator(tmp_path):
    folder = made.save_encoder(tmp_path, "bert")
    config = transformers.AutoConfig.from_pretrained(folder, num_hidden_layers=1, intermediate_size=8192)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    embedding.compile(folder, target=NPU, lengths=[8], check=False).save(tmp_path / "m.dgn")
    model = embedding.load(tmp_path / "m.dgn")
    (variant,) = model.program.executable.description.variants
    assert next(own for own in variant["backends"] if own["name"] == "htp")["summary"]["shares_weights"]
    assert made.cosines(model.embed(["the dragon"]), made.reference(folder).encode(["the dragon"])).min() >= 0.995


@pytest.mark.sweep
@pytest.mark.parametrize("family", made.FAMILIES)
@pytest.mark.parametrize(("target", "least"), [("cpu", 0.999999), (NPU, 0.995)])
def test_a_plain_model_gets_what_sentence_transformers_gives_it(family, target, least, tmp_path):
    folder = made.save_encoder(tmp_path, family)
    model = embedding.compile(folder, target=target, precision="fp32" if target == "cpu" else "w8a16")
    vectors, expected = model.embed(TEXTS), made.reference(folder).encode(TEXTS)
    # A tokenizer with no special tokens leaves nothing of the empty text.
    is_zero = ~expected.any(1)
    assert made.cosines(vectors[~is_zero], expected[~is_zero]).min() >= least and abs(vectors[is_zero]).sum() < 1e-3
    if target == "cpu":
        np.testing.assert_allclose(vectors, expected, atol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [MINILM, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"])
def test_published_models_stay_accurate_in_int8(name):
    model = embedding.compile(name, precision="int8")
    assert made.cosines(model.embed(REAL_TEXTS), made.reference(name).encode(REAL_TEXTS)).min() >= 0.995
    assert "int8" in {own.precision for own in model.program.placement}


@pytest.mark.sweep
def test_int8_stays_accurate_on_repetitive_text():
    name, texts = "sentence-transformers/all-MiniLM-L12-v2", ["dog " * 60, "dog " * 100]
    vectors = embedding.compile(name, precision="int8").embed(texts)
    assert made.cosines(vectors, made.reference(name).encode(texts)).min() >= 0.995


@pytest.mark.sweep
def test_a_published_model_that_magnifies_quantization_error_warns_and_stays_accurate():
    name, texts = "sentence-transformers/all-mpnet-base-v2", ["", "word " * 375, "dog " * 600, "very good " * 100]
    with pytest.warns(CompileWarning, match="magnifies quantization"):
        model = embedding.compile(name, precision="int8")
    assert made.cosines(model.embed(texts), made.reference(name).encode(texts)).min() >= 0.995


@pytest.mark.parametrize(
    ("target", "precision"), [("cpu", "int8"), pytest.param(NPU, "w8a16", marks=pytest.mark.sweep)]
)
def test_a_model_that_8_bit_weights_would_make_wrong_gets_fp16(target, precision, tmp_path):
    folder = made.save_encoder(tmp_path, "bert")
    bert = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    layer = bert.encoder.layer[0]
    # One unit is always zero, and its large weights set a scale at which the other weights quantize to zero.
    layer.intermediate.dense.weight[0], layer.output.dense.weight[:, 0] = 0, 100
    bert.save_pretrained(folder)
    with pytest.warns(CompileWarning, match="magnifies quantization.*min_sqnr=26"):
        model = embedding.compile(folder, target=target, precision=precision)
    assert [own["precision"] for own in model.program.executable.description.variants] == ["fp16"]
    assert made.cosines(model.embed(TEXTS), made.reference(folder).encode(TEXTS)).min() >= 0.995


def test_the_kind_of_a_checkpoint_shows_in_its_files(embedder, tmp_path):
    def judged(architecture):
        made.write_json(tmp_path / "config.json", {"architectures": [architecture]})
        return task_of(str(tmp_path))

    assert task_of(str(embedder.parent)) == "embedding"
    assert {judged(name) for name in ["RobertaForMaskedLM", "BertModel", "RoFormerModel"]} == {"embedding"}
    assert {judged(name) for name in ["GPT2LMHeadModel", "LlamaModel", "BertLMHeadModel"]} == {"llm"}
    for name in ["ViTModel", "BertForSequenceClassification"]:
        with pytest.raises(Error, match=f"is a {name}, and the command knows only"):
            judged(name)


@pytest.mark.parametrize(
    ("file", "content", "options", "message"),
    [
        ("modules.json", [{"type": "own.Module", "path": ""}], {}, "never runs a checkpoint's own code"),
        ("modules.json", [{"type": "sentence_transformers.Pooling", "path": "../x"}], {}, "outside the checkpoint"),
        ("modules.json", [{"type": "sentence_transformers.Router", "path": ""}], {}, "has the modules Router"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, {}, "has the pooling 'median'"),
        ("2_Dense/config.json", {"activation_function": "os.abort"}, {}, "os.abort is not one of torch.nn's"),
        ("config_sentence_transformers.json", {"default_prompt_name": "x"}, {}, "names the default prompt 'x'"),
        ("other.json", {}, {"max_tokens": 49}, "only 48 positions"),
        ("other.json", {}, {"max_tokens": 2}, "no room for a text"),
        ("other.json", {}, {"lengths": [8]}, "the CPU takes any length"),
    ],
)
def test_unsupported_modules_and_options_are_refused(embedder, tmp_path, file, content, options, message):
    folder = shutil.copytree(embedder.parent, tmp_path / "copy")
    made.write_json(folder / file, content)
    with pytest.raises(Error, match=message):
        embedding.compile(folder, **options)


def test_bad_calls_name_their_cause(model):
    for texts, options, message in [
        (["a", None], {}, "text 1 must be a str"),
        (b"a", {}, "not bytes"),
        (["\ud800"], {}, "lone surrogate"),
        (["a", "a" * (2**24 + 1)], {}, "text 1: the text has"),
        (["a"], {"prompt_name": "x"}, "no prompt named 'x'; it has query, document, passage"),
        (["a"], {"prompt_name": "query", "prompt": ""}, "not both"),
    ]:
        with pytest.raises(Error, match=message):
            model.embed(texts, **options)
    with pytest.raises(Error, match="not an embedding model"):
        embedding.load(SAVED / "convnet.dgn")


def test_loading_imports_no_torch(embedder):
    code = "import dragonet, sys; dragonet.embedding.load(sys.argv[1]).embed('a'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, embedder], check=True)


def test_both_commands_take_texts_files_and_stdin(dragonet, embedder, model, monkeypatch):
    texts = ["the dragon", "", "caf\u00e9 \u2028 2048"]
    expected = model.embed(texts, prompt_name="query")
    Path("lines.txt").write_bytes("".join(f"{text}\r\n" for text in texts).encode("utf-8-sig"))
    Path("list.JSON").write_text(json.dumps(texts))
    start = ["embed", embedder, "--prompt-name", "query"]
    runner = built("release/dragonet-run")
    for run in (dragonet, lambda *words: output_of(runner, *words)):
        for given in (texts, ["--input", "lines.txt"], ["--input", "list.JSON"]):
            assert np.array_equal(np.float32([*map(json.loads, run(*start, *given).splitlines())]), expected)
        run(*start, *texts, "-o", "out.npy")
        assert np.array_equal(np.load("out.npy"), expected)
        Path("out.npy").unlink()
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(texts)))
    piped = subprocess.check_output([runner, *start, "--json"], input="\n".join(texts).encode())
    for report in (dragonet(*start, "--json"), json.loads(piped)):
        assert np.array_equal(np.float32(report["embeddings"]), expected)
    overwriting = [*start, "--input", "lines.txt", "-o", "lines.txt"]
    assert "would replace an input" in dragonet(*overwriting, status=1)
    assert subprocess.run([runner, *overwriting], capture_output=True, check=False).returncode == 1


def test_a_device_embeds_any_text(dragonet, phone, embedder, model):
    texts = ["'$HOME' `a`\n-x", "", "\U0001f409"]
    report = dragonet("embed", embedder, "--prompt=", "--json", "--device", "A1", "--", *texts)
    np.testing.assert_allclose(report["embeddings"], model.embed(texts, prompt=""), atol=1e-5)


def test_the_search_pages_examples_run(dragonet, embedder, model, monkeypatch):
    monkeypatch.setattr(embedding, "compile", lambda name, precision: model if name == MINILM else None)
    result = run_python(blocks("search.md", "python")[0])
    assert result["vectors"].shape == (3, model.width)
    _, *commands = blocks("search.md", "sh")[0].splitlines()
    run_commands(dragonet, "\n".join(commands))
    assert np.array_equal(np.load("notes.npy"), model.embed(["one", "two"]))
    Path("main.cpp").write_text(blocks("search.md", "cpp")[0])
    library = built("release/libdragonet.so")
    output_of("c++", "-std=c++17", "main.cpp", f"-I{ROOT}/include", library, f"-Wl,-rpath,{library.parent}")
    vectors = model.embed(["a text", "another"])
    assert float(output_of("./a.out")) == pytest.approx(vectors[0] @ vectors[1], abs=1e-5)


@pytest.mark.sweep
def test_layers_get_higher_precision_until_the_worst_vector_is_close(tmp_path, monkeypatch):
    folder = made.save_encoder(tmp_path, "bert")
    monkeypatch.setattr(compiler, "LEAST_COSINE", 0.999999)
    with pytest.warns(AccuracyWarning, match="has a cosine of only"):
        coarse = embedding.compile(folder, precision="int8", min_sqnr=0)
    expected = made.reference(folder).encode(TEXTS)
    errors = [
        1 - made.cosines(own.embed(TEXTS), expected).min()
        for own in (coarse, embedding.compile(folder, precision="int8"))
    ]
    assert errors[1] < errors[0] / 2
