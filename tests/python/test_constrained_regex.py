"""Replies that a regex constrains, against Python's `re`."""

import itertools
import random
import re
import time

import numpy as np
import pytest

from constrained_replies import Vocabulary
from dragonet import Error

BYTES, SPACED = Vocabulary.of_bytes(), Vocabulary.of_bytes(drops_space=True)
WRITTEN_ATOMS = r"\d \w \s \D \W \S \n \. \x61 \u00e9 [ab] [^a] [^\d] [a-c1] [\s\S] [^\W_] []a] [é-世] ^ $"
ATOMS = [*"aab1 é世😀.", *WRITTEN_ATOMS.split()]
REPEATS = [*[""] * 8, "?", "*", "+", "{2}", "{1,3}", "{,2}", "{2,}", "*?", "??"]
SHORT_TEXTS = ["".join(text) for length in range(4) for text in itertools.product("abA1 ", repeat=length)]


def random_regex(rng, depth=2, is_in_loop=False):
    def part():
        repeat = rng.choice(REPEATS)
        if depth == 0 or rng.random() < 0.7:
            atom = rng.choice(ATOMS)
            return atom if atom in "^$" else atom + repeat
        looped = is_in_loop or repeat[:1] in ("*", "+") or repeat == "{2,}"
        opening = rng.choice(["(", "(?:", "(?i:", "(?s:", *([] if looped else ["(?=", "(?!"])])
        return f"{opening}{random_regex(rng, depth - 1, looped)}){repeat}"

    return "|".join("".join(part() for _ in range(rng.randint(0, 3))) for _ in range(rng.choice([1, 1, 2])))


def check_random_regexes(seeds):
    finished = too_complex = 0
    for seed in seeds:
        rng = random.Random(seed)
        pattern, vocabulary = random_regex(rng), (BYTES, SPACED)[seed % 2]
        matching = [text for text in SHORT_TEXTS if re.fullmatch(pattern, text)]
        try:
            matcher = vocabulary.regex(pattern)
        except Error as error:
            too_complex += "too complex" in str(error)
            assert "too complex" in str(error) or ("no reply can satisfy" in str(error) and not matching), pattern
            continue
        for reply in vocabulary.replies(matcher, 5, seed, steps=8, checks_mask=seed % 25 == 0):
            assert re.fullmatch(pattern, reply), (pattern, reply)
            finished += 1
        for text in [*rng.sample(SHORT_TEXTS, 5), *rng.sample(matching, min(5, len(matching)))]:
            assert vocabulary.allows(matcher, text, rng) == (text in matching), (pattern, text)
    assert finished > 2 * len(seeds) and too_complex < len(seeds) / 100


def test_random_regexes_agree_with_re():
    check_random_regexes(range(400))


@pytest.mark.sweep
def test_many_random_regexes_agree_with_re():
    check_random_regexes(range(400, 20_000))


@pytest.mark.parametrize(
    ("pattern", "texts"),
    [
        (r"(?i)(?P<word>yes|no)\.?", ["YES", "No.", "maybe", "yes.."]),
        (r"a{,}b{}c{1,x}\{", ["aab{}c{1,x}{", "abc{"]),
        (r"[-a][a-][\]\\\-][\b]\0\t\U0001F600", ["--]\b\0\t😀", "aa\\\b\0\t😀", "ab]\b\0\t😀"]),
        (r"^(?=.*\d)(?=.*[A-Z])(?!.*aa).{4,8}$", ["aB1c", "ab1c", "aaB1", "aB1cdefgh"]),
        (r".{0,40}", ["a" * 40, "a" * 41, "é" * 40, "", "\n"]),
        (r"  a| b", ["  a", " b", " a", "b"]),
    ],
)
@pytest.mark.parametrize("vocabulary", [BYTES, SPACED], ids=["bytes", "spaced"])
def test_regex_syntax_agrees_with_re(vocabulary, pattern, texts):
    matcher = vocabulary.regex(pattern)
    assert [vocabulary.allows(matcher, text) for text in texts] == [bool(re.fullmatch(pattern, text)) for text in texts]
    replies = vocabulary.replies(matcher, 3, checks_mask=True)
    assert replies and all(re.fullmatch(pattern, reply) for reply in replies)


@pytest.mark.parametrize("pattern", [r"\D", r"\S", r"\W", r"(?i)[^a-z]", r"(?i)[^é]"])
def test_a_negated_class_has_nothing_that_python_excludes(pattern):
    matcher, regex = BYTES.regex(pattern), re.compile(pattern)
    excluded = [chr(code) for code in range(0x20000) if not regex.fullmatch(chr(code))]
    assert BYTES.allows(matcher, "!")
    assert not any(BYTES.allows(matcher, text) for text in excluded[:: len(excluded) // 1000 + 1])


def test_only_characters_that_the_vocabulary_can_finish_are_begun():
    for missing in (b"b\xc3\xf0", b"\x96"):
        vocabulary = Vocabulary.of_bytes(without=missing)
        pattern = "(ab|cd|[è-ë]|[丐-丟]|[😀-😏]){4}"
        replies = vocabulary.replies(vocabulary.regex(pattern), 50)
        assert len(replies) == 50 and all(re.fullmatch(pattern, reply) for reply in replies)
        assert "é" in "".join(replies)
    with pytest.raises(Error, match="characters that the model cannot write"):
        Vocabulary.of_bytes(without=b"z").regex("az")


def test_special_tokens_never_match_as_text():
    assert set(BYTES.allowed(BYTES.regex("(?s).+"))).isdisjoint(range(BYTES.stop, BYTES.size))
    matcher = BYTES.regex("<call>")
    with pytest.raises(Error, match="does not allow token"):
        matcher.accept(BYTES.call)
    assert BYTES.allows(matcher, "<call>")


def test_the_mask_keeps_logits_and_always_leaves_a_choice():
    matcher, logits = BYTES.regex("[xy]"), np.arange(BYTES.size, dtype=np.float32)
    matcher.mask(logits)
    assert logits[np.isfinite(logits)].tolist() == [ord("x"), ord("y")]
    logits[:] = -np.inf
    matcher.mask(logits)
    assert np.flatnonzero(np.isfinite(logits)).tolist() == [ord("x"), ord("y")]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "backreference"),
        (r"(?P<a>a)(?P=a)", "backreference"),
        (r"(?<=a)b", "lookbehind"),
        (r"((?!a).)*", "lookahead within"),
        (r"a\b", "word boundary"),
        (r"\p{L}", r"\\p"),
        (r"a*+", "possessive"),
        (r"(?>a)", r"\(\?>"),
        (r"(?m)a", r"\(\?m"),
        (r"[[:alpha:]]", "POSIX"),
        *[(pattern, "near character") for pattern in ("(a", "a)", "[a", "a**", "[b-a]", "a{2,1}", "a\\", r"\x1")],
        ("a^", "no reply can satisfy"),
        (r"\ud800", "no reply can satisfy"),
        ("(a|b)*a(a|b){40}", "too complex"),
        ("((a{1000}){1000}){1000}", "too complex"),
        ("((){99999999999}){99999999999}", "too complex"),
        ("(.?){30000}", "too complex"),
        pytest.param("(?=a)" * 13000 + "a{5000}", "too complex", id="lookaheads"),
        pytest.param("(" * 10_000, "limit is 64", id="deep"),
        pytest.param("a" * 100_000, "limit is 65536", id="long"),
    ],
)
def test_refusals_are_quick_and_name_their_cause(pattern, message):
    start = time.process_time()
    with pytest.raises(Error, match=f"the regex: .*{message}"):
        BYTES.regex(pattern)
    assert time.process_time() - start < 5
