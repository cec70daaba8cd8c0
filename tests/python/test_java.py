"""Runs the JUnit tests in tests/java, of the Java library and of the app's logic."""

import pytest

import dragonet
import language_models
import photo_models
from devices import APP, JAVA_LIBRARY, ROOT, SAVED, compile_java, run_java
from test_tool_calls import template_of

TESTS = ROOT / "tests/java"
CLASSES = sorted(".".join(path.relative_to(TESTS).with_suffix("").parts) for path in TESTS.rglob("*Test.java"))


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return compile_java(tmp_path_factory.mktemp("classes"), JAVA_LIBRARY, APP / "java/dev/dragonet/app/logic", TESTS)


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """Returns the file of a model whose template has tool calls."""
    folder = tmp_path_factory.mktemp("caller")
    language_models.save_checkpoint(folder, "llama3", num_hidden_layers=1, max_position_embeddings=1024)
    template = "{{ tools | length if tools }}" + template_of("json")
    dragonet.llm.compile(folder, precision="fp32", check=False, chat_template=template).save(folder / "m.dgn")
    return folder / "m.dgn"


def save_seer(folder):
    """Writes a model that takes photos, a photo's pixels, and what `transformers` answers about it."""
    reference, processor = photo_models.save_checkpoint(folder, "idefics3")
    dragonet.llm.compile(folder, precision="fp32", check=False).save(folder / "see.dgn")
    (folder / "photo.rgb").write_bytes(photo_models.photo(1).tobytes())
    given = photo_models.inputs_for(processor, [photo_models.message("user", photo_models.photo(1), "What?")])
    ids = reference.generate(**given, max_new_tokens=8, do_sample=False)[0, given["input_ids"].shape[1] :]
    (folder / "answer.txt").write_bytes(processor.decode(ids, skip_special_tokens=True).encode())
    return folder


@pytest.mark.parametrize("name", CLASSES)
def test_junit(classes, llama, caller, name, request):
    files = [f"-Dsaved={SAVED}", f"-Dllama={llama.path}", f"-Dcaller={caller}"]
    if name.endswith("EmbedderTest"):
        path = request.getfixturevalue("embedder")
        vector = dragonet.embedding.load(path).embed("the\0 caf\u00e9 \U0001f409", prompt_name="query")
        files += [f"-Dembedder={path}", f"-Dvector={','.join(map(str, vector))}"]
    if name.endswith("AppTest"):
        files.append(f"-Dseer={save_seer(request.getfixturevalue('tmp_path'))}")
    if "Speech" in name or "Dictation" in name:
        files.append(f"-Dwhisper={request.getfixturevalue('whisper').path.parent}")
    assert "\nOK (" in run_java(classes, *files, "org.junit.runner.JUnitCore", name, ANSWER=llama.answer)
