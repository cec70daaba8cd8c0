"""Small seeded WordPiece and Unigram tokenizers, with each normalizer and pre-tokenizer, and texts to try them on."""

import collections
import functools
import math
import random
import struct

import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, processors
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

import language_models

SPECIAL = ["<unk>", "<s>", "</s>", "<pad>", "<mask>"]
# Latin and its marks, Greek, Arabic, Devanagari, Hangul's letters, punctuation and symbols, compatibility forms, emoji.
_BLOCKS = [(0, 0x80), (0x80, 0x400), (0x300, 0x370), (0x600, 0x700), (0x900, 0x980), (0x1100, 0x1200), (0x1D00, 0x2200)]
_BLOCKS += [(0x3000, 0x3400), (0xF900, 0x10000), (0x1F1E6, 0x1F700), (0x10000, 0x30000), (0xE0000, 0x110000)]
_TRICKY = ["##", "##e", "<mask>", "<MASK>", "\uff1cs\uff1e", "<unk>", "Added", "added", "solo", "\u2122", "\u0301"]
_TRICKY += ["\u200d", "\u0600", "\u094d", "\u0958", "\u00a9", "\u0130", "\u03a3", "\uff21", "0000", "a" * 30, "``"]
_RULES = {"\uff21": "A", "\u2122": "TM", "e\u0301": "\u00e9", "\r": " ", "\n": " ", "\x1c": "", "\u0958": "k"}
_RULES |= {"\uff1c": "<", "\uff1e": ">", "\u00a0": " ", "\u1112\u1161": "\ud558", "\u1112": "h", "\u00a9": "(c)"}


def texts(count, seed=0):
    rng = random.Random(seed)

    def part(usual):
        return rng.choice([usual[: rng.randint(0, 20)], rng.choice(_TRICKY), chr(rng.randrange(*rng.choice(_BLOCKS)))])

    usual = language_models.texts(count, seed)
    return usual + ["".join(part(rng.choice(usual)) for _ in range(rng.randint(1, 12))) for _ in range(count)]


def _character_map(rules):
    """Returns `rules` in SentencePiece's compiled form: a double-array trie with 256 units for each node."""
    units, blocks, replacements = [256 << 10] + [0] * 511, {b"": 256}, b""
    for text, replacement in rules.items():
        key = text.encode()
        for end in range(1, len(key) + 1):
            place = blocks[key[: end - 1]] ^ key[end - 1]
            if key[:end] not in blocks:
                blocks[key[:end]] = len(units)
                units[place] = (place ^ len(units)) << 10 | key[end - 1]
                units += [0] * 256
        units[place] |= 0x100
        units[blocks[key]] = 1 << 31 | len(replacements)
        replacements += replacement.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + replacements


def _stages(kind):
    compiled, spaces = n.Precompiled(_character_map(_RULES)), n.Replace(Regex(" {2,}"), " ")
    return {
        "wordpiece uncased": ([n.BertNormalizer()], [p.BertPreTokenizer()]),
        "wordpiece cased": ([n.BertNormalizer(lowercase=False)], [p.BertPreTokenizer()]),
        "wordpiece nfd": ([n.NFD(), n.Lowercase(), n.StripAccents()], [p.Whitespace(), p.Digits(True)]),
        "wordpiece nfkc": ([n.NFKC()], [p.WhitespaceSplit(), p.Split("a", "merged_with_previous")]),
        "unigram t5": ([compiled], [p.WhitespaceSplit(), p.Metaspace()]),
        "unigram stripped": ([compiled, n.Strip(), spaces], [p.Metaspace()]),
        "unigram albert": ([n.Replace("``", '"'), n.NFKD(), n.Nmt()], [p.Punctuation("contiguous"), p.Metaspace()]),
        "unigram bytes": ([n.NFC()], [p.Metaspace(prepend_scheme="first", split=False)]),
    }[kind]


KINDS = [f"wordpiece {name}" for name in ("uncased", "cased", "nfd", "nfkc")]
KINDS += [f"unigram {name}" for name in ("t5", "stripped", "albert", "bytes")]


@functools.cache
def tokenizer(kind):
    normalizer, pre_tokenizer = n.Sequence(_stages(kind)[0]), p.Sequence(_stages(kind)[1])
    words = [
        word for text in texts(150, 1) for word, _ in pre_tokenizer.pre_tokenize_str(normalizer.normalize_str(text))
    ]
    mark = "##" if kind.startswith("wordpiece") else ""
    counts = collections.Counter(
        (mark if start else "") + word[start : start + length]
        for word in words
        for start in range(len(word))
        for length in range(1, min(5, len(word) - start) + 1)
    )
    common = [(piece, count) for piece, count in counts.most_common(900) if piece not in SPECIAL]
    if mark:
        vocabulary = {piece: index for index, piece in enumerate(SPECIAL + [piece for piece, _ in common])}
        made = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>", max_input_chars_per_word=25))
        made.decoder = decoders.WordPiece()
        made.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    else:
        has_bytes = kind.endswith("bytes")
        fixed = SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)] * has_bytes
        scored = [(piece, 0.0) for piece in fixed] + [(piece, math.log(count / 1e4)) for piece, count in common]
        made = tokenizers.Tokenizer(models.Unigram(scored, 0, has_bytes))
        with_bytes = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        made.decoder = decoders.Sequence(with_bytes) if has_bytes else decoders.Metaspace()
        made.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    made.normalizer, made.pre_tokenizer = normalizer, pre_tokenizer
    made.add_special_tokens([*SPECIAL[:-1], AddedToken("<mask>", lstrip=True, normalized=True, special=True)])
    made.add_tokens([AddedToken("added", normalized=True), AddedToken("solo", single_word=True, normalized=False)])
    return made
