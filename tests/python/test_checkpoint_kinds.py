"""`dragonet compile NAME` works out what a checkpoint is for."""

import pytest
import torch
import transformers

import dragonet as package
import embedding_models
import photo_models
import speech_models
from support import sqnr

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def test_a_speech_checkpoint_is_recognized(dragonet, tmp_path):
    speech_models.save_checkpoint(tmp_path / "ears")
    assert "--context does not apply to a speech model" in dragonet("compile", "ears", "--context=9", status=1)
    assert dragonet("compile", "ears", "--check=none", "--json")["task"]["name"] == "speech"
    assert "A whisper speech model" in dragonet("inspect", "ears.dgn")
    assert dragonet("bench", "ears.dgn", "--runs=1", "--json")["method"] == "encode"


def test_an_embedding_checkpoint_is_recognized(dragonet, tmp_path):
    embedding_models.save_encoder(tmp_path / "finder", "bert")
    assert "--kv-cache does not apply to an embedding" in dragonet("compile", "finder", "--kv-cache=int8", status=1)
    dragonet("compile", "finder", "--context=6", "--check=none")
    cut, longer = package.embedding.load("finder.dgn").embed(["the dragon " * 9, "the dragon " * 9 + "sleeps"])
    assert (cut == longer).all()


def test_no_photos_leaves_out_the_vision_encoder(dragonet, tmp_path):
    photo_models.save_checkpoint(tmp_path / "eyes", "idefics3")
    dragonet("compile", "eyes", "--no-photos", "--precision=fp32", "--context=32", "--check=none")
    assert not package.llm.load("eyes.dgn").takes_photos


def text_classifier(folder):
    embedding_models.save_encoder(folder, "bert")
    transformers.BertForSequenceClassification(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return dict(tokenizer("the dragon sleeps", padding="max_length", max_length=48, return_tensors="pt"))


def image_classifier(folder):
    transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **SMALL)).save_pretrained(folder)
    return {"pixel_values": torch.rand(1, 3, 32, 32)}


@pytest.mark.parametrize("save", [text_classifier, image_classifier])
def test_the_error_for_another_model_type_gives_code_that_compiles_it(dragonet, tmp_path, save):
    inputs = save(tmp_path / "it's mine")
    *_, first, second = dragonet("compile", "it's mine", status=1).strip().split("\n")
    scope = {"dragonet": package, "torch": torch, "transformers": transformers}
    exec(f"{first.strip()}\n{second.strip()}", scope)
    assert sqnr(scope["model"](**inputs).logits.detach(), package.load("model.dgn")(**inputs)["logits"]) > 30
