"""Synthetic recordings, a small seeded Whisper checkpoint, and reference transcripts from `transformers`."""

import functools
import subprocess

import av
import numpy as np
import scipy.signal
import tokenizers
import torch
import transformers as hf

TINY = "openai/whisper-tiny"
RATE = 16000
_SPECIAL = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe", "nospeech", "notimestamps"]
IDS = {name: 256 + index for index, name in enumerate(_SPECIAL)}
_POSITIONS = 150  # This makes the seeded model's window 3 seconds long.


@functools.cache
def speak(text, voice="en-us"):
    wav = subprocess.run(["espeak-ng", "--stdout", "-s", "150", "-v", voice, text], capture_output=True, check=True)
    samples = np.frombuffer(wav.stdout[44:], "<i2") / 32768
    return scipy.signal.resample_poly(samples, RATE, 22050).astype(np.float32)


def write_audio(path, samples, codec="pcm_s16le", rate=RATE, channels=1):
    """Encodes `samples`, which are mono at RATE, into an audio file and returns its path."""
    frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = RATE, 0
    with path.open("wb") as file, av.open(file, "w") as output:
        stream = output.add_stream(codec, rate=rate, layout={1: "mono", 2: "stereo", 6: "5.1"}[channels])
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def save_checkpoint(folder, bands=80, **generation):
    torch.manual_seed(0)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    own = tokenizers.Tokenizer(tokenizers.models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    own.pre_tokenizer, own.decoder = tokenizers.pre_tokenizers.ByteLevel(False), tokenizers.decoders.ByteLevel()
    own.add_special_tokens([f"<|{name}|>" for name in _SPECIAL])
    hf.PreTrainedTokenizerFast(tokenizer_object=own, eos_token="<|endoftext|>").save_pretrained(folder)
    hf.WhisperFeatureExtractor(feature_size=bands, chunk_length=3).save_pretrained(folder)

    ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), IDS["endoftext"])
    common = {**ends, "decoder_start_token_id": IDS["startoftranscript"]}
    sizes = {"attention_heads": 2, "ffn_dim": 32, "layers": 1}
    config = hf.WhisperConfig(
        **{f"{side}coder_{name}": size for side in ("en", "de") for name, size in sizes.items()},
        vocab_size=IDS["notimestamps"] + 2 + _POSITIONS,
        num_mel_bins=bands,
        d_model=32,
        max_source_positions=_POSITIONS,
        max_target_positions=32,
        begin_suppress_tokens=None,
        **common,
    )
    model = hf.WhisperForConditionalGeneration(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.copy_(torch.randn_like(weight) * (0.1 if "embed_tokens" in name else 0.3) + ("norm.weight" in name))
    decoder = model.model.decoder
    # These weights make the model write about a dozen letters and stop. It writes a timestamp only when forced to.
    decoder.embed_positions.weight[:] *= 2
    decoder.embed_tokens.weight[IDS["en"] : IDS["nospeech"]] *= 20
    decoder.embed_positions.weight[15:] += 1000 * decoder.embed_tokens.weight[IDS["endoftext"]]
    decoder.layer_norm.weight[0], decoder.layer_norm.bias[0] = 0, 10
    decoder.embed_tokens.weight[:, 0] = 0
    decoder.embed_tokens.weight[IDS["endoftext"], 0] = -0.1
    decoder.embed_tokens.weight[IDS["notimestamps"] + 1 :, 0] = -2
    letters = {index for index, letter in enumerate(alphabet) if letter.isascii() and letter.isalpha()}
    usual = {
        "max_length": 32,
        "suppress_tokens": sorted(set(range(IDS["notimestamps"])) - letters - {IDS["endoftext"]}),
        "begin_suppress_tokens": [IDS["endoftext"]],
        "no_timestamps_token_id": IDS["notimestamps"],
        "is_multilingual": True,
        "lang_to_id": {f"<|{code}|>": IDS[code] for code in ("en", "de")},
        "task_to_id": {task: IDS[task] for task in ("transcribe", "translate")},
        "forced_decoder_ids": [[1, None], [2, IDS["transcribe"]]],
    }
    chosen = {name: value for name, value in (usual | generation).items() if value is not None}
    model.generation_config = hf.GenerationConfig(**common, **chosen)
    model.save_pretrained(folder)
    return folder


class Reference:
    def __init__(self, checkpoint):
        self.extractor = hf.WhisperFeatureExtractor.from_pretrained(checkpoint)
        self.tokenizer = hf.AutoTokenizer.from_pretrained(checkpoint)
        self.model = hf.WhisperForConditionalGeneration.from_pretrained(checkpoint)

    def generate(self, samples, **options):
        padding = {"truncation": False, "padding": "longest"} if len(samples) > self.extractor.n_samples else {}
        features = self.extractor(samples, sampling_rate=RATE, return_tensors="pt", **padding).input_features
        return self.model.generate(features, **options)

    def decode(self, tokens):
        return self.tokenizer.decode(tokens, skip_special_tokens=True).strip()

    def text(self, samples, **options):
        return self.decode(self.generate(samples, **options)[0])
