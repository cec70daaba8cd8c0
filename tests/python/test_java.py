"""Runs the JUnit tests in tests/java, of the Java library and of the app's logic."""

import pytest

import dragonet
import language_models
from devices import APP, JAVA_LIBRARY, ROOT, SAVED, compile_java, run_java
from test_tool_calls import template_of

TESTS = ROOT / "tests/java"
CLASSES = sorted(".".join(path.relative_to(TESTS).with_suffix("").parts) for path in TESTS.rglob("*Test.java"))


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return compile_java(tmp_path_factory.mktemp("classes"), JAVA_LIBRARY, APP / "java/dev/dragonet/app/logic", TESTS)


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """The file of a model whose template has tool calls."""
    folder = tmp_path_factory.mktemp("caller")
    language_models.save_checkpoint(folder, "llama3", num_hidden_layers=1)
    dragonet.llm.compile(folder, precision="fp32", check=False, chat_template=template_of("json")).save(
        folder / "m.dgn"
    )
    return folder / "m.dgn"


@pytest.mark.parametrize("name", CLASSES)
def test_junit(classes, llama, caller, name, request):
    files = [f"-Dsaved={SAVED}", f"-Dllama={llama.path}", f"-Dcaller={caller}"]
    if name.endswith("EmbedderTest"):
        path = request.getfixturevalue("embedder")
        vector = dragonet.embedding.load(path).embed("the\0 caf\u00e9 \U0001f409", prompt_name="query")
        files += [f"-Dembedder={path}", f"-Dvector={','.join(map(str, vector))}"]
    assert "\nOK (" in run_java(classes, *files, "org.junit.runner.JUnitCore", name, ANSWER=llama.answer)
