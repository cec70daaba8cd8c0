"""Photos for vision-language models, compared with the processors of `transformers`."""

import io

import numpy as np
import pytest
import skimage.data
import torch
import transformers as hf
from PIL import Image

import processors
from dragonet import Error, _core
from dragonet.frontends.transformers.processor import read_tiling
from dragonet.photos import rgb_pixels

CAT = Image.fromarray(skimage.data.chelsea())
FAMILIES = {
    "tiles": processors.idefics3,
    "tiles by Pillow": lambda: processors.idefics3("Idefics3ImageProcessorPil"),
    "tiles beyond the edge": lambda: processors.idefics3(edge=75),
    "no splitting": lambda: processors.idefics3(do_image_splitting=False),
    "stretched": processors.gemma3,
    "cropped": processors.llava,
    "cropped by Pillow": lambda: processors.llava("CLIPImageProcessorPil"),
    "crop beyond the photo": lambda: processors.llava(edge=27),
    "not normalised": lambda: processors.llava(do_normalize=False, rescale_factor=1 / 127.5, resample=0),
    "padded": lambda: processors.llava("LlavaImageProcessor", do_pad=True),
    "nearest ratio": processors.internvl,
}


def assert_follows(processor, sizes):
    tiling = read_tiling(processor)
    for size in sizes:
        photo = CAT.resize(size)
        expected = processor(images=[[photo]], text=[f"a{processor.image_token}b"])
        tiles, text = _core.cut_tiles(tiling, rgb_pixels(photo))
        wanted = np.asarray(expected["pixel_values"])
        # One of a pixel's 255 levels is at least 0.004, so this tolerance demands the same bytes.
        np.testing.assert_allclose(tiles, wanted.reshape(-1, *wanted.shape[-3:]), atol=1e-5, err_msg=str(size))
        assert processor.tokenizer(f"a{text}b")["input_ids"] == list(expected["input_ids"][0])


@pytest.mark.parametrize("family", FAMILIES)
def test_tiles_and_tokens_are_the_processors_own(family):
    sizes = [
        (1, 1),
        (32, 32),
        (64, 64),
        (500, 2),
        (5, 400),
        *np.random.default_rng(0).integers(5, 300, (25, 2)).tolist(),
    ]
    assert_follows(FAMILIES[family](), map(tuple, sizes))


@pytest.mark.sweep
def test_tiles_match_the_processor_at_real_sizes():
    sizes = [(4032, 3024), (1080, 1920), (640, 480), (3000, 200)]
    assert_follows(processors.idefics3(edge=2048, tile=512), sizes)
    assert_follows(processors.internvl(most=40), sizes + [(90 + i, 90 + i) for i in range(0, 120, 7)])


def test_a_processor_with_unsupported_steps_is_refused():
    class Sharper(hf.CLIPImageProcessor):
        def resize(self, image, size, resample=None, **options):
            return super().resize(image, size, resample, antialias=False)

    sharper, scanning = processors.llava(), processors.gemma3()
    sharper.image_processor = Sharper(**sharper.image_processor.to_dict())
    scanning.images_kwargs = {**scanning.images_kwargs, "do_pan_and_scan": True, "pan_and_scan_min_crop_size": 16}
    tokenizer = processors.tokenizer_with(image_token="<image>", video_token="<video>")
    for processor, cause in [
        (sharper, "pixels of a photo of 301x187 differ"),
        (scanning, r"becomes \[3, 3, 48, 48\]"),
        (processors.llava(do_center_crop=False), "becomes"),
        (hf.LlavaNextProcessor(hf.LlavaNextImageProcessor(), tokenizer, patch_size=14), "rearranges"),
        (hf.Qwen2VLProcessor(hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor()), "not RGB tiles"),
        (tokenizer, "no image processor"),
    ]:
        with pytest.raises(Error, match=f"cannot prepare photos as {type(processor).__name__} does: .*{cause}"):
            read_tiling(processor)


def test_every_form_of_a_photo_gives_the_same_pixels(tmp_path):
    clean = np.asarray(CAT)
    exif = Image.Exif()
    exif[0x0112] = 6
    for suffix in ("png", "tif"):
        CAT.transpose(Image.Transpose.ROTATE_90).save(tmp_path / f"turned.{suffix}", exif=exif)
    forms = [CAT, CAT.convert("RGBA"), tmp_path / "turned.png", str(tmp_path / "turned.tif")]
    forms += [Image.open(tmp_path / "turned.png"), Image.open(io.BytesIO((tmp_path / "turned.tif").read_bytes()))]
    forms += [clean, clean / 255, clean.astype(np.uint16) * 257, clean.astype(np.int64), np.asfortranarray(clean)]
    forms += [torch.tensor(clean).permute(2, 0, 1), torch.tensor(clean).permute(2, 0, 1)[None] / 255]
    for index, form in enumerate(forms):
        assert np.array_equal(rgb_pixels(form), clean), index
    assert np.array_equal(rgb_pixels(clean[..., 0]), clean[..., [0, 0, 0]])
    assert (rgb_pixels(np.zeros((5, 6, 4), np.uint8)) == 255).all()
    for wrong, cause in [
        (clean / 127.5 - 1, "from 0 to 1"),
        (np.zeros((5, 6, 7)), "must be"),
        (np.zeros((0, 6, 3)), "must be"),
        (None, "not NoneType"),
        (tmp_path / "missing.jpg", "No such file"),
        ("data:image/png;base64,", "not a URL"),
    ]:
        with pytest.raises(Error, match=cause):
            rgb_pixels(wrong)


def test_the_hash_is_of_the_size_and_every_pixel():
    photo = np.random.default_rng(0).integers(0, 256, (1100, 1000, 3), np.uint8)
    changed = photo.copy()
    changed[-1, -1, 2] ^= 1
    assert _core.content_hash(photo[:, 7:]) == _core.content_hash(photo[:, 7:].copy())
    black = np.zeros((4, 6, 3), np.uint8)
    assert len({_core.content_hash(own) for own in (photo, changed, black, black.reshape(6, 4, 3))}) == 4
