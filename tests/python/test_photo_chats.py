"""Photos among a chat's messages, compared with `transformers`."""

import functools
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import photo_models as made
from devices import JAVA_LIBRARY, ROOT, built, compile_java, output_of, run_java
from dragonet import CompileWarning, Error, llm
from dragonet.tasks.llm import conversation
from pages import blocks, run_commands, run_python
from photo_models import message, photo
from support import sqnr

BOTH = ["idefics3", "gemma3"]
GREEDY = {"max_new_tokens": 12, "temperature": 0}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    @functools.cache
    def compile_family(family):
        folder = tmp_path_factory.mktemp(family)
        reference, processor = made.save_checkpoint(folder, family)
        with warnings.catch_warnings():
            warnings.simplefilter("error", CompileWarning)
            return reference, processor, llm.compile(folder, precision="fp32")

    return compile_family


def true_logits(reference, processor, chat):
    with torch.no_grad():
        return reference(**made.inputs_for(processor, chat)).logits[0].numpy()


def true_reply(reference, processor, chat):
    given = made.inputs_for(processor, chat)
    ids = reference.generate(**given, max_new_tokens=12, do_sample=False)[0, given["input_ids"].shape[1] :]
    return processor.decode(ids, skip_special_tokens=True)


def reply(talk, chat, **options):
    return "".join(talk.generate(chat, **GREEDY | options))


@pytest.mark.parametrize(
    "family", [own if own in BOTH else pytest.param(own, marks=pytest.mark.sweep) for own in made.FAMILIES]
)
def test_a_family_gives_the_tokens_logits_and_replies_of_transformers(family, compiled):
    reference, processor, model = compiled(family)
    assert model.takes_photos
    chats = [
        [message("user", photo(1), "What is it?")],
        [
            message("user", "Compare", photo(2, 20, 90), "with", photo(3)),
            message("assistant", "No"),
            message("user", "Do"),
        ],
        [message("user", "Hello")],
    ]
    for chat in chats:
        assert model.tokenize(chat) == made.inputs_for(processor, chat)["input_ids"][0].tolist()
        assert sqnr(true_logits(reference, processor, chat), model.logits(chat)) > 70
        for speculate in (False, True):
            assert reply(model.conversation(), chat, speculate=speculate) == true_reply(reference, processor, chat)
    assert model.tokenize([{"role": "user", "content": "Hello"}]) == model.tokenize(chats[2])


@pytest.mark.parametrize("family", BOTH)
def test_a_photo_is_encoded_once_and_never_mistaken_for_another(family, compiled):
    reference, processor, model = compiled(family)
    talk, first = model.conversation(), [message("user", photo(1), "What is it? Tell me all that you can.")]
    reply(talk, first)
    assert talk.last_reply.encoded_photos == 1
    opening = talk.last_reply.prompt_tokens
    later = [*first, message("assistant", "A cat"), message("user", "Sure?")]
    assert reply(talk, later) == true_reply(reference, processor, later)
    assert talk.last_reply.encoded_photos == 0
    assert talk.last_reply.reused_tokens >= opening - 16
    # A different first message invalidates the KV cache, but the photo's embeddings are still reused.
    moved = [message("system", "Be brief"), *later]
    assert reply(talk, moved, repetition_penalty=1.0001) == true_reply(reference, processor, moved)
    assert (talk.last_reply.encoded_photos, talk.last_reply.reused_tokens) == (0, 0)
    other = [moved[0], message("user", photo(5), first[0]["content"][1]["text"]), *moved[2:]]
    assert talk.tokenize(other) == talk.tokenize(moved)
    assert reply(talk, other) == true_reply(reference, processor, other) != true_reply(reference, processor, moved)
    assert talk.last_reply.encoded_photos == 1


@pytest.mark.parametrize("family", BOTH)
def test_a_saved_conversation_needs_no_pixels(family, compiled, tmp_path):
    reference, processor, model = compiled(family)
    talk, first = model.conversation(), [message("user", photo(1), "What is it?")]
    # Nothing of this reply is read, so the photo has not been encoded yet.
    talk.generate(first)
    talk.save(tmp_path / "talk")
    again = model.conversation(tmp_path / "talk")
    question = again.messages[0]
    assert question["content"][0].keys() == {"type", "id", "width", "height"}
    assert reply(again, [question]) == true_reply(reference, processor, first)
    assert again.last_reply.encoded_photos == 0
    with pytest.raises(Error, match="only the id of a photo, which this conversation does not hold"):
        model.conversation().generate([question])
    (tmp_path / "short").write_bytes((tmp_path / "talk").read_bytes()[:-4])
    with pytest.raises(Error, match="damaged"):
        model.conversation(tmp_path / "short")


def test_dropping_the_oldest_messages_drops_their_photos(compiled):
    reference, processor, model = compiled("idefics3")
    turns = [[message("user", photo(seed), "And this?"), message("assistant", "A cat")] for seed in range(8)]
    chat, talk = [own for turn in turns for own in turn][:-1], model.conversation()
    with pytest.raises(Error, match="but the context holds 256"):
        talk.generate(chat)
    text = reply(talk, chat, when_full="drop_oldest")
    kept = chat[talk.last_reply.dropped_messages :]
    assert text == true_reply(reference, processor, kept)
    assert 0 < talk.last_reply.encoded_photos == (len(kept) + 1) // 2 < 8
    # This reply outgrows the context, so more photos are dropped while it is written.
    reply(talk, chat, when_full="drop_oldest", min_new_tokens=130, max_new_tokens=130)
    assert (talk.last_reply.new_tokens, talk.last_reply.encoded_photos) == (130, 0)
    assert talk.last_reply.dropped_messages == len(chat) - 1


def test_a_part_with_no_number_takes_the_photo_after_the_previous_parts(compiled, monkeypatch):
    reference, processor, model = compiled("gemma3")
    # Python numbers every part, so this passes the parts on as a caller of the C API would write them.
    parts = [{"type": "image", "image": 1}, {"type": "image"}, {"type": "image", "image": 0}]
    pixels = [np.asarray(photo(seed)) for seed in (0, 1, 2)]
    monkeypatch.setattr(conversation, "take_photos", lambda _: ([{"role": "user", "content": parts}], pixels))
    chat = [message("user", photo(1), photo(2), photo(0))]
    assert sqnr(true_logits(reference, processor, chat), model.logits(chat)) > 70


def test_a_photo_may_be_an_image_an_array_or_a_path(compiled, tmp_path):
    _, _, model = compiled("idefics3")
    photo(1).save(tmp_path / "a.png")
    expected = model.logits([message("user", photo(1))])
    for part in ({"image": np.asarray(photo(1))}, {"image": tmp_path / "a.png"}, {"path": str(tmp_path / "a.png")}):
        assert np.array_equal(model.logits([{"role": "user", "content": [{"type": "image", **part}]}]), expected)
    typed = model.tokenize([message("user", photo(1), "<image>")])
    assert len(typed) == len(expected) + len("<image>")
    with pytest.raises(Error, match="needs its photo"):
        model.generate([{"role": "user", "content": [{"type": "image"}]}])


@pytest.fixture
def answer(compiled, dragonet):
    """Writes see.dgn and a photo's files, and gives what `transformers` answers to "What?" about that photo."""
    reference, processor, model = compiled("idefics3")
    model.save("see.dgn")
    for name in ("cat.png", "cat.ppm", "cat.jpg"):
        photo(1).save(name)
    Path("cat.rgb").write_bytes(photo(1).tobytes())
    return true_reply(reference, processor, [message("user", photo(1), "What?")])


def test_both_commands_take_a_photo(answer, dragonet):
    arguments = ["chat", "see.dgn", "What?", "Why?", "--max-new-tokens=12", "--json"]
    runner = json.loads(output_of(built("release/dragonet-run"), *arguments, "--image=cat.ppm"))
    for first, second in (dragonet(*arguments, "--image=cat.png")["replies"], runner["replies"]):
        assert (first["text"], first["encoded_photos"], second["encoded_photos"]) == (answer, 1, 0)
    assert "missing.png" in dragonet(*arguments, "--image=missing.png", status=1)["error"]


def test_the_photo_pages_examples_run(answer, dragonet):
    *_, chat = blocks("photos.md", "sh")[0].splitlines()
    assert run_commands(dragonet, chat)[0].strip()
    last = run_python(*blocks("photos.md", "python"))["model"].last_reply
    assert last.reused_tokens > 0 == last.encoded_photos


def test_the_pages_cpp_example_answers_about_a_photo(answer):
    Path("see.cpp").write_text(f"""
        #include <fstream>
        #include <iostream>
        #include <dragonet/dragonet.hpp>
        int main() {{
          std::string pixels(70 * 45 * 3, 0);
          std::ifstream("cat.rgb").read(pixels.data(), pixels.size());
          auto frame = dragonet::api::sized<dragonet_frame>();
          frame.format = DRAGONET_PIXELS_RGB, frame.width = 70, frame.height = 45;
          frame.planes[0] = {{pixels.data(), pixels.size()}};
          {blocks("photos.md", "cpp")[0]}
        }}""")
    library = built("release/libdragonet.so").parent
    output_of("g++", "-std=c++17", "see.cpp", f"-I{ROOT}/include", f"-L{library}", "-ldragonet", "-o", "see")
    assert output_of("./see", env={"LD_LIBRARY_PATH": str(library)}).splitlines() == answer.splitlines()


def test_the_pages_java_example_answers_about_a_photo(answer):
    Path("Snippet.java").write_text(f"""
        import dev.dragonet.*; import java.io.*; import java.nio.*; import java.nio.file.*; import java.util.*;
        public class Snippet {{
          public static void main(String[] arguments) throws IOException {{
            ByteBuffer pixels = ByteBuffer.allocateDirect(70 * 45 * 3).put(Files.readAllBytes(Paths.get("cat.rgb")));
            ((Buffer) pixels).rewind();
            Frame frame = Frame.of(Frame.Format.RGB, pixels, 70, 45, 70 * 3);
            {blocks("photos.md", "java")[0]}
            try (LanguageModel model = LanguageModel.load(new File("see.dgn"))) {{
              List<Message> chat = Arrays.asList(Message.ofParts("user", "Is", frame, "a cat?"));
              Reply first = model.generate(chat, new Sampling().maxNewTokens(2), text -> {{}});
              List<Message> later = model.getMessages();
              later.add(Message.user("Why?"));
              Reply second = model.generate(later, new Sampling().maxNewTokens(2), text -> {{}});
              System.out.print("|" + later.get(0).getContent() + first.getEncodedPhotos() + second.getEncodedPhotos()
                  + (model.tokenize(chat).length == first.getPromptTokens()));
            }}
          }}
        }}""")
    printed = run_java(compile_java(Path("classes"), JAVA_LIBRARY, Path("Snippet.java")), "Snippet")
    assert printed.splitlines() == f"{answer}|Isa cat?10true".splitlines()


def test_without_photos_the_text_still_compiles(tmp_path):
    reference, _ = made.save_checkpoint(tmp_path, "gemma3")
    with pytest.warns(CompileWarning, match="takes no photos: a tile has 9 tokens"):
        model = llm.compile(tmp_path, precision="fp32", context=7, check=False)
    assert model.program.methods == ["embed", "layers", "head"]
    assert sqnr(reference(torch.tensor([[5, 6, 7]])).logits[0], model.logits([5, 6, 7])) > 80
    with pytest.raises(Error, match="this model takes no photos: a tile has 9 tokens"):
        model.generate([message("user", photo(1))])


@pytest.mark.sweep
@pytest.mark.parametrize("family", BOTH)
@pytest.mark.parametrize(
    ("target", "precision", "cache", "least"),
    [
        ("cpu", "w8a8", None, 20),
        ("SM8650", "fp16", None, 35),
        ("SM8650", "w8a16", None, 17),
        ("SM8650", "w8a16", "int8", 17),
    ],
)
def test_lower_precisions_are_close(family, target, precision, cache, least, tmp_path):
    reference, processor = made.save_checkpoint(tmp_path, family)
    with warnings.catch_warnings():
        warnings.simplefilter("error", CompileWarning)
        if (family, precision, cache) == ("gemma3", "w8a16", None):
            # Qualcomm's library miscomputes the norms of this model's queries and keys, so those run on the CPU.
            warnings.filterwarnings("ignore", r"For SM8650, .*\n  rms_norm")
        model = llm.compile(tmp_path, target=target, precision=precision, kv_cache=cache, context=160)
    assert model.program.target == target
    layers = [own for own in model.program.placement if own.op == "linear"]
    assert target == "cpu" or {own.backend for own in layers} == {"htp"}
    chat = [message("user", "Look at", photo(2), "now")]
    assert sqnr(true_logits(reference, processor, chat), model.logits(chat)) > least
