"""Real processors of `transformers` for vision-language models, with small tiles and a tokenizer of bytes."""

import tokenizers
import transformers as hf
from tokenizers import decoders, models, pre_tokenizers


def tokenizer_with(**special):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    own = tokenizers.Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    own.pre_tokenizer, own.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(tokenizer_object=own, pad_token="<pad>", extra_special_tokens=special)


def idefics3(kind="Idefics3ImageProcessor", edge=128, tile=32, **settings):
    images = getattr(hf, kind)(size={"longest_edge": edge}, max_image_size={"longest_edge": tile}, **settings)
    return hf.Idefics3Processor(images, tokenizer_with(), image_seq_len=2)


def gemma3():
    images = hf.Gemma3ImageProcessor(size={"height": 48, "width": 48})
    tokenizer = tokenizer_with(boi_token="<boi>", eoi_token="<eoi>", image_token="<soft>")
    return hf.Gemma3Processor(images, tokenizer, image_seq_length=4)


def llava(kind="CLIPImageProcessor", edge=36, **settings):
    images = getattr(hf, kind)(size={"shortest_edge": edge}, crop_size={"height": 32, "width": 32}, **settings)
    return hf.LlavaProcessor(images, tokenizer_with(image_token="<image>"), patch_size=16)


def internvl(most=6):
    images = hf.GotOcr2ImageProcessor(size={"height": 32, "width": 32}, max_patches=most)
    tokens = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<ctx>"}
    tokenizer = tokenizer_with(**tokens, video_token="<video>")
    return hf.InternVLProcessor(images, tokenizer, hf.InternVLVideoProcessor(), image_seq_length=2)
