import json
import types

import pytest
import torch

import quick_export
from devices import StandIn
from dragonet import embedding, llm, speech
from dragonet.cli import main


def pytest_collection_finish():
    quick_export.speed_up()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    # One thread is enough, because pytest's workers run in parallel.
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def dragonet(capfd, tmp_path, monkeypatch):
    """Returns a function that runs a command in an empty folder and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        code = main(list(map(str, args)))
        out, err = capfd.readouterr()
        assert code == status, err
        return json.loads(out) if "--json" in args else out + err

    return run


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """Returns a tiny Llama's `path`, and as `answer` the first 8 tokens of transformers' reply to "the dragon"."""
    import language_models

    folder = tmp_path_factory.mktemp("llama")
    reference, tokenizer = language_models.save_checkpoint(folder, "llama3")
    llm.compile(folder, precision="fp32", context=80).save(folder / "llama.dgn")
    chat = [{"role": "user", "content": "the dragon"}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    written = reference.generate(torch.tensor([ids]), max_new_tokens=8, do_sample=False)[0, len(ids) :]
    return types.SimpleNamespace(path=folder / "llama.dgn", answer=tokenizer.decode(written, skip_special_tokens=True))


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    """Returns the file of a tiny embedding model, which lies in its checkpoint's folder."""
    import embedding_models

    folder = embedding_models.save_with_everything(tmp_path_factory.mktemp("embedder"))
    embedding.compile(folder).save(folder / "search.dgn")
    return folder / "search.dgn"


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    """Returns a tiny Whisper's `path`, a recording's `samples`, and the `text` that `transformers` gives for them."""
    import speech_models

    folder = speech_models.save_checkpoint(tmp_path_factory.mktemp("whisper"))
    speech.compile(folder).save(folder / "speech.dgn")
    samples = speech_models.speak("Hello there")
    text = speech_models.Reference(folder).text(samples)
    # The Java tests read these.
    samples.tofile(folder / "samples.raw")
    (folder / "text.txt").write_text(text)
    return types.SimpleNamespace(path=folder / "speech.dgn", samples=samples, text=text)


@pytest.fixture
def phone(tmp_path, monkeypatch):
    return StandIn(tmp_path / "phone", monkeypatch)
