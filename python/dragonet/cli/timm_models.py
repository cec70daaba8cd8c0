"""timm's image classifiers on the Hugging Face hub, with their labels and their preprocessing of photos."""

import dataclasses
from typing import Any

from ..hub import download_error, quiet_download


@dataclasses.dataclass(frozen=True)
class HubModel:
    module: Any
    args: tuple[Any, ...]
    metadata: dict[str, Any]


def _labels(module: Any) -> list[str]:
    """Returns the class names from the model's config, or else ImageNet's if the model was trained on it."""
    import timm.data

    config = module.pretrained_cfg
    if names := config.get("label_names"):
        descriptions = config.get("label_descriptions") or {}
        return [str(descriptions.get(name, name)) for name in (names.values() if isinstance(names, dict) else names)]
    subset = timm.data.infer_imagenet_subset(module)
    if subset is None:
        return []
    info = timm.data.ImageNetInfo(subset)
    return [info.index_to_description(i).partition(",")[0] for i in range(info.num_classes())]


def load_hub_model(name: str) -> HubModel:
    import timm
    import torch

    try:
        with quiet_download():
            module = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    except Exception as error:
        missing = (
            f"{name} is not a file, and the Hugging Face hub gave no timm model of that name ({{}}). "
            "Check the name and the network; export any other model with torch.export and compile the .pt2"
        )
        raise download_error(name, error, missing) from error
    config = timm.data.resolve_model_data_config(module)
    photo = {
        "mean": list(config["mean"]),
        "std": list(config["std"]),
        "crop": config["crop_pct"],
        "crop_mode": config["crop_mode"],
        "interpolation": config["interpolation"],
    }
    metadata = {"name": name, "labels": _labels(module), "photo": photo}
    example = torch.randn(1, *config["input_size"], generator=torch.Generator().manual_seed(0))
    return HubModel(module, (example,), metadata)
