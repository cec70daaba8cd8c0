import json
import types

import pytest
import torch

import quick_export
from devices import StandIn
from dragonet import embedding, llm
from dragonet.cli import main


def pytest_collection_finish():
    quick_export.speed_up()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    # Workers run side by side.
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def dragonet(capfd, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        code = main(list(map(str, args)))
        out, err = capfd.readouterr()
        assert code == status, err
        return json.loads(out) if "--json" in args else out + err

    return run


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """A tiny one's `path`, and as `answer` the first 8 tokens that `transformers` writes to "the dragon"."""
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
    """The file of a tiny embedding model, in the folder of its checkpoint."""
    import embedding_models

    folder = embedding_models.save_with_everything(tmp_path_factory.mktemp("embedder"))
    embedding.compile(folder).save(folder / "search.dgn")
    return folder / "search.dgn"


@pytest.fixture
def phone(tmp_path, monkeypatch):
    return StandIn(tmp_path / "phone", monkeypatch)
