"""Small vocabularies, and random walks through what a constraint allows."""

import itertools
import json
import random
from dataclasses import dataclass

import numpy as np

from dragonet import _core

WORDS = [
    *[
        '{"',
        '":',
        '":"',
        '": "',
        '","',
        '", "',
        '"}',
        '"]',
        '"},{"',
        '"}}',
        '":{"',
        '":[',
        "[[",
        "]]",
        "{}",
        "[]",
        '""',
    ],
    *[
        'a"',
        'b":',
        'a","a',
        'a":1,"a":',
        '"a"',
        '"a","a"',
        ',"',
        "1,",
        "1,1",
        "0}",
        "1]",
        ".5",
        "e-",
        "-1",
        "10",
        "999",
    ],
    *[
        "true",
        "false",
        "null",
        "tr",
        "ue,",
        "aa",
        "ab",
        "abc",
        "ba",
        "name",
        " a",
        " b",
        "  ",
        ' "',
        " {",
        " 1",
        "\n  ",
    ],
    *[
        "\\n",
        '\\"',
        "\\\\",
        "\\u",
        "\\u00",
        "\\ud83d",
        "\\ude00",
        "d8",
        "dc",
        "é",
        "éa",
        "世",
        "世界",
        "😀",
        "٣",
        "\u2003",
    ],
    *["a" * 15, "a" * 16, "a" * 17, "ab" * 12, "a" * 20 + '"', " " * 20, "\n" + " " * 18, "é" * 17, "1" * 18],
]
# These tokens start or end within a character, or are not UTF-8 at all.
FRAGMENTS = [b"\xe4\xb8", b"\xb8\x96", b'\xa9"', b"a\xc3", b"\xf0\x9f", b"\x98\x80a", b"\xed\xa0", b"\xc0\xaf"]
SPECIAL = ["<stop>", "<call>"]
# Tokens that close a string, array or object are favoured, so that a random walk ends.
CLOSERS = set(b'"]},')


@dataclass
class Vocabulary:
    pieces: list[bytes]
    drops_space: bool = False

    def __post_init__(self):
        self.stop, self.call = len(self.pieces), len(self.pieces) + 1
        names = [*(piece.decode(errors="surrogateescape") for piece in self.pieces), *SPECIAL]
        self.ids = {piece: token for token, piece in enumerate(self.pieces)}
        self.tokenizer = _core.Tokenizer.create(
            {
                "pieces": names,
                "bytes": [self.ids.get(bytes([byte]), -1) for byte in range(256)],
                "added": [{"id": token, "special": True} for token in (self.stop, self.call)],
                "from_characters": self.drops_space,
                "leading_space": "each" if self.drops_space else "none",
            }
        )
        # A model may have more logits than its tokenizer has tokens.
        self.size = len(names) + 3
        self.constraints = _core.Constraints(self.tokenizer, self.size, [self.stop])
        self.weights = np.ones(self.size)
        for token, piece in enumerate(self.pieces):
            self.weights[token] = 25 if piece[0] in CLOSERS else 6 if len(piece) > 1 or piece in b"ab01\\\n " else 1
        self.weights[self.stop] = 40

    @classmethod
    def of_bytes(cls, without=b"", drops_space=False):
        singles = [bytes([byte]) for byte in range(256) if byte not in without]
        return cls([*singles, *(word.encode() for word in WORDS), *FRAGMENTS], drops_space)

    def schema(self, schema):
        return self.constraints.json_schema(json.dumps(schema), self.drops_space)

    def regex(self, pattern):
        return self.constraints.regex(pattern, self.drops_space)

    def allowed(self, matcher):
        logits = np.zeros(self.size, np.float32)
        matcher.mask(logits)
        return np.flatnonzero(logits == 0)

    def takes(self, matcher, token):
        try:
            matcher.copy().accept(token)
        except _core.Error:
            return False
        return True

    def walk(self, matcher, rng: random.Random, steps=150, checks_mask=False):
        """Returns a reply's tokens, or None if it did not end. Every step must have a choice."""
        tokens = []
        for _ in range(steps):
            allowed = self.allowed(matcher)
            assert len(allowed) > 0, f"a dead end after {self.tokenizer.decode(tokens)!r}"
            assert (self.stop in allowed) == matcher.may_end()
            assert matcher.must_end() == (allowed.tolist() == [self.stop])
            if checks_mask:
                taken = {token for token in range(self.size) if self.takes(matcher, token)}
                assert taken == set(allowed.tolist()) - {self.stop}, self.tokenizer.decode(tokens)
            totals = self.weights[allowed].cumsum()
            token = int(allowed[totals.searchsorted(rng.random() * totals[-1])])
            if token == self.stop:
                return tokens
            matcher.accept(token)
            tokens.append(token)
        return None

    def text(self, tokens):
        """Returns the decoded text, after checking that it is well formed and equals the tokens' bytes."""
        text = self.tokenizer.decode(tokens)
        exact = b"".join([*self.pieces, *map(str.encode, SPECIAL)][token] for token in tokens).decode()
        assert text == (exact.removeprefix(" ") if self.drops_space else exact)
        return text

    def replies(self, matcher, count, seed=0, **options):
        rng = random.Random(seed)
        walks = (self.walk(matcher.copy(), rng, **options) for _ in itertools.repeat(None, count))
        return [self.text(tokens) for tokens in walks if tokens is not None]

    def allows(self, matcher, text, rng=None):
        """Returns whether the masks allow `text`, when it is split into tokens of random lengths."""
        rng, matcher = rng or random.Random(0), matcher.copy()
        rest = (" " * self.drops_space + text).encode()
        while rest:
            piece = rng.choice([rest[:length] for length in range(1, 25) if rest[:length] in self.ids])
            if self.ids[piece] not in self.allowed(matcher):
                return False
            matcher.accept(self.ids[piece])
            rest = rest[len(piece) :]
        return matcher.may_end()
