"""Conversations: their own caches, their files, and chats that outgrow the context."""

import json
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import dragonet
import language_models as made
from support import NPU, sqnr
from test_llm_adapters import save_all
from test_llm_integer_attention import ONE_LAYER, calm_checkpoint

RUNNER = Path(dragonet.get_prefix(), "bin/dragonet-run")
SYSTEM = {"role": "system", "content": "S"}
# The bias forbids the tokenizer's special tokens, some of which would end a reply.
ENDLESS = {"temperature": 0, "logit_bias": dict.fromkeys(range(5), float("-inf"))}
TEMPLATE = (
    "{% for m in messages %}<|user|>{{ m.role[0] }}{{ m.content }}"
    "{{ 'call ' + m.tool_calls[0].function.name if m.tool_calls }}<|end|>{% endfor %}<|user|>a"
)


def user(text):
    return {"role": "user", "content": text}


def reply(talk, prompt, count=12, **options):
    return list(talk.generate(prompt, max_new_tokens=count, **ENDLESS, **options)), talk.last_reply


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("brief")
    made.save_checkpoint(folder, "llama3", num_hidden_layers=1)
    return dragonet.llm.compile(folder, precision="fp32", check=False, context=128, chat_template=TEMPLATE)


def assert_goes_on_as_it_would_have(model, path, lengths):
    """Checks that a restored chat continues alike, also if a prompt makes a ring or recurrent state roll back."""
    for length in lengths:
        ids = [5 + 7 * i % 490 for i in range(length)]
        for later in ([*ids, 6, 7], [*ids[:-3], 9, 9]):
            talk = model.conversation()
            reply(talk, ids, 1)
            talk.save(path)
            restored = model.conversation(path)
            assert reply(restored, later, 5) == reply(talk, later, 5)
            assert restored.last_reply.reused_tokens >= (length if later[-1] == 7 else length - 80)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gemma3", {"precision": "fp32"}),
        ("lfm2", {"precision": "fp32"}),
        ("llama3", {"precision": "w8a8", "kv_cache": "int8", "quick": True}),
        pytest.param("qwen3_5", {"precision": "fp32"}, marks=pytest.mark.sweep),
        pytest.param("gemma4", {"precision": "fp32"}, marks=pytest.mark.sweep),
        pytest.param("gemma3", {"target": NPU, "quick": True}, marks=pytest.mark.sweep),
    ],
)
def test_each_kind_of_state_is_restored(family, options, tmp_path):
    made.save_checkpoint(tmp_path, family)
    model = dragonet.llm.compile(tmp_path, check=False, **options)
    assert_goes_on_as_it_would_have(model, tmp_path / "talk", [5, 40, 230])


@pytest.mark.parametrize(
    ("size", "layouts"),
    [(8, ["pages", "pages"]), pytest.param(128, ["key_tiles", "value_tiles"], marks=pytest.mark.sweep)],
)
def test_a_paged_cache_is_restored_only_by_its_own_variant(size, layouts, tmp_path):
    calm_checkpoint(tmp_path, "llama3", head_dim=size, **ONE_LAYER)
    context = 600 if size > 8 else 64
    dragonet.llm.compile(tmp_path, target=[NPU, "cpu"], context=context, quick=True, check=False).save(
        tmp_path / "model.dgn"
    )
    model = dragonet.llm.load(tmp_path / "model.dgn", target=NPU)
    variant = next(own for own in model.program.executable.description.variants if own["target"] == NPU)
    assert {write["layout"] for plan in variant["plans"] for write in plan["state_writes"]} == set(layouts)
    assert_goes_on_as_it_would_have(model, tmp_path / "talk", [context - 40])
    assert (tmp_path / "talk").stat().st_size == 88 + (context - 40) * (4 + 2 * size) + 2
    with pytest.raises(dragonet.Error, match="another variant"):
        dragonet.llm.load(tmp_path / "model.dgn", target="cpu").conversation(tmp_path / "talk")


def test_conversations_keep_their_own_caches_and_outlive_their_model(llama):
    model = dragonet.llm.load(llama.path)
    first, second = model.conversation(), model.conversation()
    expected = [reply(model, text)[0] for text in ("the dragon", "it's 7")]
    del model
    both = [
        talk.generate(text, max_new_tokens=12, **ENDLESS) for talk, text in [(first, "the dragon"), (second, "it's 7")]
    ]
    pairs = [(next(both[0], ""), next(both[1], "")) for _ in range(14)]
    assert ["".join(own) for own in zip(*pairs, strict=True)] == ["".join(own) for own in expected]
    assert reply(first, "the dragon")[1].reused_tokens == first.last_reply.prompt_tokens - 1


def test_a_file_holds_the_messages_and_only_the_rows_of_its_tokens(model, tmp_path):
    talk, path = model.conversation(), tmp_path / "talk"
    talk.save(path)
    assert (model.conversation(path).messages, path.stat().st_size) == ([], 90)
    reply(talk, list(range(5, 100)))
    reply(talk, list(range(5, 15)), 1)
    talk.save(path)
    # A token has its id, and a key and a value of 8 floats for each of 2 heads.
    assert path.stat().st_size == 90 + 10 * (4 + 2 * 8 * 4 * 2)
    text = "".join(reply(talk, [SYSTEM, user("hi")])[0])
    talk.save(path)
    assert model.conversation(path).messages == [SYSTEM, user("hi"), {"role": "assistant", "content": text}]


@pytest.mark.parametrize(
    "options", [{"precision": "fp32"}, pytest.param({"target": NPU, "quick": True}, marks=pytest.mark.sweep)]
)
def test_a_ring_cache_saves_nothing_of_rolled_back_tokens(options, tmp_path):
    made.save_checkpoint(tmp_path, "mistral", num_hidden_layers=1)
    model = dragonet.llm.compile(tmp_path, check=False, **options)
    ids, files = [5 + 7 * i % 490 for i in range(200)], set()
    for secret in (9, 10):
        talk = model.conversation()
        reply(talk, [*ids, *[secret] * 20], 1)
        assert reply(talk, [*ids[:-1], 6], 1)[1].reused_tokens == 199
        talk.save(tmp_path / "talk")
        files.add((tmp_path / "talk").read_bytes())
        later = [*ids[:-1], 6, 7]
        assert reply(model.conversation(tmp_path / "talk"), later, 40) == reply(talk, later, 40)
    assert len(files) == 1


def test_a_new_file_is_private_and_an_old_one_keeps_its_permissions(model, tmp_path):
    talk, path = model.conversation(), tmp_path / "talk"
    talk.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    talk.save(path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_save_never_replaces_a_model(model, tmp_path):
    model.save(tmp_path / "model.dgn")
    (tmp_path / "link").symlink_to("model.dgn")
    for name in ("model.dgn", "link"):
        with pytest.raises(dragonet.Error, match=r"cannot save .* compiled model"):
            model.conversation().save(tmp_path / name)
    assert dragonet.llm.load(tmp_path / "model.dgn").context == model.context


def test_a_damaged_or_foreign_file_is_refused(model, llama, tmp_path):
    talk, path = model.conversation(), tmp_path / "talk"
    reply(talk, [user("hi")], 2)
    talk.save(path)
    whole = path.read_bytes()
    with pytest.raises(dragonet.Error, match="another model"):
        dragonet.llm.load(llama.path).conversation(path)
    with pytest.raises(dragonet.Error, match="not a saved conversation"):
        model.conversation(llama.path)
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in [*range(88), *range(88, len(whole), 37)]]
    for damaged in [*flipped, b"", whole[:50], whole[:-1], whole + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(dragonet.Error, match=r"cannot restore .*(damaged|truncated)"):
            model.conversation(path)
    path.write_bytes(whole[:8] + struct.pack("<I", 2) + whole[12:])
    with pytest.raises(dragonet.Error, match="upgrade Dragonet"):
        model.conversation(path)
    for wrong in (tmp_path / "missing", tmp_path, 3, "a\0b"):
        with pytest.raises(dragonet.Error, match=r"cannot restore|not a path"):
            model.conversation(wrong)


def test_a_save_replaces_the_file_and_never_writes_into_it(model, tmp_path):
    talk, path = model.conversation(), tmp_path / "talk"
    talk.save(path)
    os.link(path, tmp_path / "old")
    reply(talk, "a")
    talk.save(path)
    assert {own.name: own.stat().st_size > 90 for own in tmp_path.iterdir()} == {"talk": True, "old": False}
    with pytest.raises(dragonet.Error, match="cannot save"):
        talk.save(tmp_path / "missing/talk")


def test_drop_oldest_keeps_the_system_message_and_mostly_reuses_the_cache(model):
    talk, chat, reuses = model.conversation(), [SYSTEM], 0
    for turn in range(100):
        chat.append(user(str(turn)))
        pieces, last = reply(talk, chat, 3, when_full="drop_oldest")
        kept = [SYSTEM, *chat[1 + last.dropped_messages :]]
        assert talk.messages[:-1] == kept and kept[1]["role"] == "user" and len(kept) >= min(len(chat), 6)
        assert (pieces, last.stop_reason) == (reply(model, kept, 3)[0], "max_new_tokens")
        chat.append({"role": "assistant", "content": "7"})
        reuses += last.reused_tokens > last.prompt_tokens / 2
    assert reuses > 60
    with pytest.raises(dragonet.Error, match=r"context holds 128.*drop_oldest"):
        talk.generate(chat)
    start = time.perf_counter()
    assert reply(talk, [*chat, *chat[1:] * 200, user("a")], when_full="drop_oldest")[1].dropped_messages > 40_000
    assert time.perf_counter() - start < 10


def test_a_tool_call_and_its_results_are_dropped_together(model):
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    for role in ("tool", "user"):
        chat = [SYSTEM]
        for step in range(40):
            # After the first few questions, the last question gets more tool calls than the context holds.
            chat += [{"role": "assistant", "content": "b"}, user(f"q{step}")] if step < 8 else []
            chat += [call, {"role": role, "content": "7" * (step % 5)}]
            reply(model, chat, 1, when_full="drop_oldest")
            kept = model.messages[:-1]
            assert kept[0] == SYSTEM and kept[-2:] == chat[-2:] and user(f"q{min(step, 7)}") in kept
            assert sum(own == call for own in kept) == sum(not own["content"].strip("7") for own in kept) / 2
        assert model.last_reply.dropped_messages > 60


def test_a_reply_that_fills_the_context_drops_more_messages(model):
    chat = [SYSTEM, *[user("the dragon"), {"role": "assistant", "content": "it's"}] * 20, user("7")]
    # Each of these tokens is one letter, so the text gives the ids back.
    letters = {letter: model.tokenize(letter)[-1] for letter in "abcdefghijklmnop"}
    options = {"temperature": 0, "logit_bias": dict.fromkeys(letters.values(), 99)}
    ids = [letters[own] for own in model.generate(chat, when_full="drop_oldest", **options)]
    last = model.last_reply
    assert model.messages[:-1] == [SYSTEM, user("7")] and last.dropped_messages == 40
    assert (last.stop_reason, last.prompt_tokens + last.new_tokens) == ("context_full", 128)
    rest = model.conversation().generate(model.tokenize([SYSTEM, user("7")]) + ids[:-9], **options)
    assert [letters[own] for own in rest] == ids[-9:]


def test_a_full_context_ends_the_reply_if_dropping_messages_frees_nothing(tmp_path):
    made.save_checkpoint(tmp_path, "llama3", num_hidden_layers=1)
    last_only = "<|user|>{{ messages[-1].content }}<|end|>"
    model = dragonet.llm.compile(tmp_path, precision="fp32", check=False, context=32, chat_template=last_only)
    chat = [user("a"), {"role": "assistant", "content": "b"}, user("7")]
    last = reply(model, chat, 99, when_full="drop_oldest")[1]
    assert (last.stop_reason, last.dropped_messages, last.prompt_tokens + last.new_tokens) == ("context_full", 0, 32)


@pytest.mark.parametrize(
    ("prompt", "when_full", "words"),
    [
        ([SYSTEM, user("a"), user("7" * 900)], "drop_oldest", "context holds 128"),
        ("a", "drop_oldest", "list of messages"),
        ([], "drop_oldest", "list of messages"),
        ([{"content": "a"}], "drop_oldest", "list of messages"),
        ([user("a")], "drop", "drop_oldest"),
    ],
)
def test_a_prompt_that_dropping_messages_cannot_fit_is_refused(model, prompt, when_full, words):
    with pytest.raises(dragonet.Error, match=words):
        model.generate(prompt, when_full=when_full)


def test_each_command_continues_a_conversation_that_the_other_saved(model, tmp_path):
    model.save(tmp_path / "model.dgn")
    words = ["chat", tmp_path / "model.dgn", "--conversation", tmp_path / "talk", "--system=S", "--json"]
    words += ["--when-full=drop_oldest", "--regex=7"]
    replies = []
    for command in ([sys.executable, "-m", "dragonet"], [RUNNER]) * 2:
        replies.append(json.loads(subprocess.check_output([*command, *words], input=b"a\n" * 6))["replies"])
    assert replies[1][0]["reused_tokens"] >= replies[0][-1]["prompt_tokens"]
    assert any(own["dropped_messages"] for own in replies[2] + replies[3])
    messages = model.conversation(tmp_path / "talk").messages
    assert messages[:3] == [SYSTEM, user("a"), {"role": "assistant", "content": "7"}]


@pytest.mark.filterwarnings("ignore:.*(_pattern keys|save_embedding_layers)")
@pytest.mark.parametrize("family", ["llama2", "lfm2"])
def test_a_reply_uses_its_adapter_and_never_another_adapters_cache(family, tmp_path):
    references, adapters = save_all(tmp_path, family)
    model = dragonet.llm.compile(tmp_path / "base", adapters=adapters, precision="fp32", context=64, check=False)
    ids, talk = list(range(5, 35)), model.conversation()
    assert model.adapters == list(adapters)
    for name, reference in zip([None, *adapters], references, strict=True):
        expected = model.detokenize(made.continued(reference, ids, 6, suppress_tokens=[*range(5), *range(500, 512)]))
        options = {**ENDLESS, "logit_bias": dict.fromkeys([*range(5), *range(500, 512)], -1e9), "max_new_tokens": 6}
        for own in (talk, model.conversation(tmp_path / "talk") if name else model):
            assert ("".join(own.generate(ids, adapter=name, **options)), own.last_reply.reused_tokens) == (expected, 0)
        talk.save(tmp_path / "talk")
        restored = model.conversation(tmp_path / "talk")
        assert "".join(restored.generate(ids, adapter=name, **options)) == expected
        assert restored.last_reply.reused_tokens > 0
        assert sqnr(reference(torch.tensor([ids])).logits[0].detach(), model.logits(ids, adapter=name)) > 70
    with pytest.raises(dragonet.Error, match="no adapter 'other'; the model has all"):
        talk.generate(ids, adapter="other")
    model.save(tmp_path / "model.dgn")
    texts = ["".join(reply(model, [user("a")], adapter=name)[0]) for name in (None, "all")]
    words = ["chat", tmp_path / "model.dgn", "a", "--adapter=all", "--max-new-tokens=12", "--temperature=0", "--json"]
    words.append(f"--logit-bias={json.dumps(dict.fromkeys(range(5), -1e99))}")
    for command in ([sys.executable, "-m", "dragonet"], [RUNNER]):
        assert json.loads(subprocess.check_output([*command, *words]))["replies"][0]["text"] == texts[1] != texts[0]
