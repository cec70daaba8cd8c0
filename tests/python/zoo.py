"""The models and photos behind the figures in the docs. Those with no weights on the hub are seeded."""

import numpy as np
import torch

CALIBRATION_PHOTOS = ["astronaut", "rocket", "immunohistochemistry", "hubble_deep_field", "retina"]
TEST_PHOTOS = ["chelsea", "coffee", "stereo_motorcycle"]
TEXT = "A small runtime takes the model to the phone, where it answers at once. "


def photo(name, size=224, seed=0):
    """Returns a normalised crop of one of scikit-image's photos."""
    import skimage.data

    pixels = getattr(skimage.data, name)()
    pixels = pixels[0] if isinstance(pixels, tuple) else pixels
    rng = np.random.default_rng(seed)
    side = int(min(pixels.shape[:2]) * rng.uniform(0.7, 1.0))
    top, left = (int(rng.integers(0, length - side + 1)) for length in pixels.shape[:2])
    crop = torch.tensor(pixels[top : top + side, left : left + side, :3]).permute(2, 0, 1)[None] / 255
    crop = torch.nn.functional.interpolate(crop, (size, size), mode="bilinear", antialias=True)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return ((crop - mean) / std).contiguous()


def crops(names, count, size=224):
    """Returns calls with one photo each."""
    return [(photo(names[i % len(names)], size, seed=i),) for i in range(count)]


class Fields(torch.nn.Module):
    """Keeps some fields of a model's output."""

    def __init__(self, model, *keys, **settings):
        super().__init__()
        self.model, self.keys, self.settings = model, keys, settings

    def forward(self, *inputs):
        output = self.model(*inputs, **self.settings)
        return tuple(output[key] for key in self.keys)


def _settled(model, size):
    """Sets a seeded network's BatchNorm statistics so that activations neither vanish nor magnify rounding error."""
    model.eval()
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum, norm.eps = 1.0, 1e-2
        torch.nn.init.constant_(norm.train().bias, 1.0)
    if norms:
        with torch.no_grad():
            model(torch.cat([photo(name, size) for name in CALIBRATION_PHOTOS]))
    return model.eval()


def tokens(repo, length):
    import transformers

    encoded = transformers.AutoTokenizer.from_pretrained(repo)(
        TEXT * 12, max_length=length, truncation=True, return_tensors="pt"
    )
    return encoded["input_ids"], encoded["attention_mask"]


def _from_transformers(name):
    import transformers as hf

    if name == "vit":
        return Fields(hf.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"), "logits"), (
            photo("chelsea"),
        )
    if name == "detr":
        return Fields(
            hf.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50"), "logits", "pred_boxes"
        ), (photo("chelsea", 320),)
    if name == "whisper":
        return Fields(hf.AutoModel.from_pretrained("openai/whisper-tiny").encoder, "last_hidden_state"), (
            torch.randn(1, 80, 3000) / 2,
        )
    if name == "gpt2":
        repo = "openai-community/gpt2"
        return Fields(hf.AutoModelForCausalLM.from_pretrained(repo), "logits", use_cache=False), tokens(repo, 32)[:1]
    repo = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "bert": "google-bert/bert-base-uncased"}[name]
    return Fields(hf.AutoModel.from_pretrained(repo), "last_hidden_state"), tokens(repo, 128)


def _from_torchvision(name):
    import torchvision

    if name in torchvision.models.list_models(torchvision.models.segmentation):
        return Fields(torchvision.models.get_model(name, weights_backbone=None), "out")
    model = torchvision.models.get_model(
        name, **({"aux_logits": False, "init_weights": False} if name in ("inception_v3", "googlenet") else {})
    )
    if name.startswith("vit"):
        torch.nn.init.normal_(model.heads.head.weight, std=0.02)  # It starts as zeros.
    return model


def load(name):
    """Returns a module and its example inputs, for a torchvision model's name or one of the names below."""
    torch.manual_seed(0)
    if name in ("vit", "detr", "whisper", "gpt2", "minilm", "bert"):
        model, inputs = _from_transformers(name)
        return model.eval(), inputs
    import timm

    size = 299 if name.startswith("inception") else 224
    if name in ("resnet18", "resnet50"):
        return timm.create_model(f"{name}.a1_in1k", pretrained=True).eval(), (photo("chelsea"),)
    model = timm.create_model(name) if name == "inception_v4" else _from_torchvision(name)
    return _settled(model, size), (photo("chelsea", size),)
