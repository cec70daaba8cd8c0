"""Checkpoints by name, from a mock of the hub's library that downloads individual files and cannot list them."""

import shutil
import types

import huggingface_hub
import pytest
import torch
from huggingface_hub import errors

import language_models
from dragonet import CompileWarning, Error, llm
from support import sqnr

REVISION = "0" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Returns a mock hub with a sharded model. Like a mirror, it answers `status` for any other file."""
    served, cache = tmp_path / "served", tmp_path / REVISION
    reference, _ = language_models.save_checkpoint(served, "llama3")
    for path in served.glob("*.safetensors*"):
        path.unlink()
    reference.save_pretrained(served, max_shard_size="20KB")
    cache.mkdir()
    hub = types.SimpleNamespace(folder=served, reference=reference, status=404)

    def download(name, file, revision):
        assert revision == (None if file == "config.json" else REVISION)
        if (served / file).exists():
            return shutil.copy(served / file, cache / file)
        cause = OSError()
        cause.response = types.SimpleNamespace(status_code=hub.status)
        raise errors.LocalEntryNotFoundError("cannot find it") from cause

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    return hub


def test_shards_are_found_by_their_index_and_optional_files_may_be_absent(hub, recwarn):
    (hub.folder / "generation_config.json").unlink()
    assert len(list(hub.folder.glob("*.safetensors"))) > 1
    logits = llm.compile("owner/model", precision="fp32", context=8, check=False).logits([5, 6, 7])
    assert sqnr(hub.reference(torch.tensor([[5, 6, 7]])).logits[0], logits) > 80
    assert not [own for own in recwarn if own.category is CompileWarning]


def test_a_missing_shard_is_named_and_a_network_failure_is_reported(hub):
    shard = min(hub.folder.glob("*.safetensors"))
    shard.unlink()
    hub.status = 503
    with pytest.warns(CompileWarning, match="could not be asked"), pytest.raises(Error, match=shard.name):
        llm.compile("owner/model", context=8, check=False)
