"""Small seeded vision-language models, with their real processors."""

import numpy as np
import torch
import transformers as hf
from PIL import Image

import processors

_PARTS = (
    "{% for part in m.content %}{% if part.type == 'image' %}PLACEHOLDER"
    "{% elif part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}"
)
# Like some real templates, this one writes nothing for a message whose content is a plain string.
_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: " + _PARTS + ";{% endfor %}{{ add_generation_prompt * 'assistant: ' }}"
)
_TEXT = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "pad_token_id": 256,
}
_VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def _idefics3():
    processor = processors.idefics3(edge=64)
    processor.image_seq_len = 4
    vision = {**_VISION, "image_size": 32, "patch_size": 8}
    text = {**_TEXT, "model_type": "llama"}
    return processor, hf.Idefics3Config(text_config=text, vision_config=vision, scale_factor=2, pad_token_id=256)


def _gemma3():
    """Returns a processor and a config in which a tile's 9 tokens exceed the sliding window."""
    own = processors.gemma3()
    processor = hf.Gemma3Processor(own.image_processor, own.tokenizer, image_seq_length=9)
    text = {**_TEXT, "head_dim": 8, "sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
    vision = {**_VISION, "image_size": 48, "patch_size": 8, "vision_use_head": False}
    return processor, hf.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=9)


def _llava():
    vision = hf.CLIPVisionConfig(**_VISION, image_size=32, patch_size=16)
    return processors.llava(), hf.LlavaConfig(vision_config=vision, text_config=hf.LlamaConfig(**_TEXT))


def _internvl():
    processor = processors.internvl()
    processor.image_seq_length = 4
    vision = {**_VISION, "image_size": 32, "patch_size": 8}
    return processor, hf.InternVLConfig(vision_config=vision, text_config=hf.Qwen2Config(**_TEXT))


FAMILIES = {"idefics3": _idefics3, "gemma3": _gemma3, "llava": _llava, "internvl": _internvl}


def save_checkpoint(folder, family):
    """Returns the model and its processor."""
    torch.manual_seed(0)
    processor, config = FAMILIES[family]()
    processor.chat_template = _TEMPLATE.replace("PLACEHOLDER", str(processor.image_token))
    token = getattr(processor.tokenizer, "image_token", processor.image_token)
    config.image_token_id = processor.tokenizer.convert_tokens_to_ids(str(token))
    model = hf.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").requires_grad_(False)
    for weight in model.parameters():
        weight += torch.randn_like(weight) * 0.2
    # With large embeddings, a reply would only repeat the prompt's last token.
    model.get_input_embeddings().weight /= 8
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor


def photo(seed, width=70, height=45):
    colours = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)


def message(role, *parts):
    content = [
        {"type": "text", "text": own} if isinstance(own, str) else {"type": "image", "image": own} for own in parts
    ]
    return {"role": role, "content": content}


def inputs_for(processor, chat):
    return processor.apply_chat_template(
        chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
