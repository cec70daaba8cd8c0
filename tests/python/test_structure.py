"""Dependencies point one way, and modules use each other only through their interfaces."""

import ast
import graphlib
import importlib.util
import re

from devices import ROOT


def test_no_folders_include_each_other():
    needs = {}
    for path in (ROOT / "src").rglob("*.[ch]*"):
        folder = str(path.parent.relative_to(ROOT / "src"))
        needs.setdefault(folder, set()).update(set(re.findall(r'#include "(.*)/', path.read_text())) - {folder})
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("base") < order.index("runtime") < order.index("compiler")


def test_the_compiler_includes_nothing_of_a_backend():
    paths = list((ROOT / "src/compiler").rglob("*.[ch]*"))
    assert paths
    assert [str(path.relative_to(ROOT)) for path in paths if '#include "backends/' in path.read_text()] == []


def imports_of(path, package):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, f"{module}.{alias.name}") for alias in node.names)


def test_no_modules_import_each_other_even_inside_a_function():
    paths = {path: path.relative_to(ROOT / "python") for path in (ROOT / "python/dragonet").rglob("*.py")}
    names = {path: ".".join(own.with_suffix("").parts).removesuffix(".__init__") for path, own in paths.items()}
    modules = {*names.values(), "dragonet._core"}
    needs = {
        names[path]: {
            item if item in modules else module for module, item in imports_of(path, ".".join(own.parent.parts))
        }
        for path, own in paths.items()
    }
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert (
        order.index("dragonet.runtime.program")
        < order.index("dragonet.compiler.compiling")
        < order.index("dragonet.cli")
    )


def private_members_in(tree):
    """Yields the private names that a module's classes define: methods, fields and attributes of `self`."""
    for kind in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        names = [node.name for node in kind.body if isinstance(node, ast.FunctionDef)]
        for node in ast.walk(kind):
            if isinstance(getattr(node, "ctx", None), ast.Store):
                if isinstance(node, ast.Name):
                    names.append(node.id)
                elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                    names.append(node.attr)
        yield from (name for name in names if re.match("_[a-z]", name))


def test_no_module_uses_the_private_members_of_another_modules_class():
    # Ruff's SLF001 would also flag PyTorch's private members, which the front ends cannot do without.
    trees = {path: ast.parse(path.read_text()) for path in (ROOT / "python/dragonet").rglob("*.py")}
    defined = {path: set(private_members_in(tree)) for path, tree in trees.items()}
    private = set().union(*defined.values())
    assert "_default_session" in private
    uses = [
        f"{path.relative_to(ROOT)}:{node.lineno}: {ast.unparse(node)}"
        for path, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr in private - defined[path]
        and ast.unparse(node.value) not in ("self", "cls", "super()", "torch")
    ]
    assert uses == []
