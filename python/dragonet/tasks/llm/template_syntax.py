"""A Jinja template as the syntax tree of text/chat/syntax.h, from Jinja's own parser."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import jinja2
import jinja2.ext
import jinja2.idtracking
import jinja2.parser
import jinja2.sandbox
from jinja2 import nodes

from ... import _core
from ..._core import Error

_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "lteq": "<=", "gt": ">", "gteq": ">=", "in": "in", "notin": "notin"}
_TAGS = {"FromImport": "from", "ScopedEvalContextModifier": "autoescape"}
# For each of these filters, the index of the argument that names a test.
_NAMES_A_TEST = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}
# The sandbox hides the methods that change their object, so calling one fails on the device as it does in Jinja.
_PYTHONS_METHODS = {
    name
    for sample in ("", 0, 0.0, [0], {0: 0})
    for name in dir(sample)
    if not name.startswith("_") and not jinja2.sandbox.modifies_known_mutable(sample, name)
} | {"changed"}


class _GenerationTag(jinja2.ext.Extension):
    """The {% generation %} tag, with which `transformers` marks the assistant's text.

    It writes its body, in a new scope.
    """

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _refused(node: nodes.Node, what: str) -> Error:
    return Error(f"uses {what} on line {node.lineno}, which Dragonet does not support")


class _Converter:
    def __init__(self, environment: jinja2.Environment, tree: nodes.Template) -> None:
        self._environment = environment
        self._builtins = _core.template_builtins()
        self._defined = {own.name for own in tree.find_all(nodes.Name) if own.ctx != "load"}
        self._defined |= {macro.name for macro in tree.find_all(nodes.Macro)}
        self._symbols: jinja2.idtracking.Symbols | None = None

    @contextlib.contextmanager
    def _scope(self, owner: nodes.Node, **branch: str) -> Iterator[list[Any]]:
        """Opens a scope, and yields the statements that must start it.

        If a scope sets a variable, Jinja hides the caller's variable of that name from the scope's start.
        """
        outer = self._symbols
        self._symbols = own = jinja2.idtracking.Symbols(outer)
        own.analyze_node(owner, **branch)
        hidden = (name for name, ref in own.refs.items() if own.loads[ref][0] == jinja2.idtracking.VAR_LOAD_UNDEFINED)
        yield [["set", ["name", name], ["undefined"]] for name in sorted(hidden)]
        self._symbols = outer

    def body(self, owner: nodes.Node, statements: Iterable[nodes.Node], **branch: str) -> list[Any]:
        with self._scope(owner, **branch) as opening:
            return ["write", *opening, *self._statements(statements)]

    def _statements(self, statements: Iterable[nodes.Node]) -> Iterator[Any]:
        for node in statements:
            yield from map(self._value, node.nodes) if isinstance(node, nodes.Output) else [self._statement(node)]

    def _statement(self, node: nodes.Node) -> Any:
        match node:
            case nodes.If():
                branches = (
                    (self._value(own.test), ["write", *self._statements(own.body)]) for own in [node, *node.elif_]
                )
                return ["if", *(part for own in branches for part in own), ["write", *self._statements(node.else_)]]
            case nodes.For(recursive=True):
                raise _refused(node, "a recursive loop")
            case nodes.For():
                head = [self._value(node.target), self._value(node.iter), self._value(node.test) if node.test else True]
                bodies = self.body(node, node.body, for_branch="body"), self.body(node, node.else_, for_branch="else")
                return ["for", *head, *bodies]
            case nodes.Assign():
                return ["set", self._value(node.target), self._value(node.node)]
            case nodes.AssignBlock():
                return ["set", self._value(node.target), self._filtered_block(node, node.filter)]
            case nodes.FilterBlock():
                return self._filtered_block(node, node.filter)
            case nodes.Macro():
                return ["set", ["name", node.name], self._macro(node)]
            case nodes.CallBlock():
                return [*self._value(node.call), ["keyword", "caller", self._macro(node)]]
            case nodes.With():
                sides = (["tuple", *map(self._value, side)] for side in (node.targets, node.values))
                return ["with", *sides, self.body(node, node.body)]
            case nodes.Scope():
                return ["capture", self.body(node, node.body)]
            case nodes.Break() | nodes.Continue():
                return [type(node).__name__.lower()]
        name = type(node).__name__
        raise _refused(node, f"the tag '{_TAGS.get(name, name.lower())}'")

    def _filtered_block(self, block: nodes.AssignBlock | nodes.FilterBlock, outermost: nodes.Expr | None) -> Any:
        if not isinstance(outermost, nodes.Filter):
            return ["capture", self.body(block, block.body)]
        return self._applied(outermost, self._filtered_block(block, outermost.node))

    def _macro(self, node: nodes.Macro | nodes.CallBlock) -> list[Any]:
        names = [own.name for own in node.args]
        used = {own.name for own in node.find_all(nodes.Name)} - set(names)
        for name in sorted(used & {"varargs", "kwargs"} - self._defined):
            raise _refused(node, f"a macro's '{name}'")
        needed = len(names) - len(node.defaults)
        defaults = (
            ["keyword", name, self._value(own)] for name, own in zip(names[needed:], node.defaults, strict=True)
        )
        return ["macro", self.body(node, node.body), *names[:needed], *defaults, *used & {"caller"}]

    def _value(self, node: nodes.Node) -> Any:
        match node:
            case nodes.Const():
                if isinstance(node.value, int | float) and not abs(node.value) < (
                    2**63 if isinstance(node.value, int) else float("inf")
                ):
                    raise _refused(node, "a number beyond 64 bits")
                return node.value
            case nodes.TemplateData():
                return node.data
            case nodes.Name():
                if node.name in {"lipsum", "cycler", "joiner"} - self._defined:
                    raise _refused(node, f"the function '{node.name}'")
                return ["name", node.name]
            case nodes.NSRef():
                return ["attribute", ["name", node.name], node.attr]
            case nodes.List() | nodes.Tuple():
                return [type(node).__name__.lower(), *map(self._value, node.items)]
            case nodes.Dict():
                return ["dict", *(self._value(part) for pair in node.items for part in (pair.key, pair.value))]
            case nodes.Getattr():
                return ["attribute", self._value(node.node), node.attr]
            case nodes.Getitem(arg=nodes.Slice() as part):
                bounds = (own and self._value(own) for own in (part.start, part.stop, part.step))
                return ["slice", self._value(node.node), *bounds]
            case nodes.Getitem():
                return ["item", self._value(node.node), self._value(node.arg)]
            case nodes.Call():
                return self._call(node)
            case nodes.Filter(node=nodes.Expr() as operand) | nodes.Test(node=operand):
                return self._applied(node, self._value(operand))
            case nodes.CondExpr():
                return ["if", *(self._value(own) for own in (node.test, node.expr1, node.expr2) if own)]
        return self._operation(node)

    def _operation(self, node: nodes.Node) -> Any:
        """A chain such as `a + b + c` becomes one node, so that a long one is not deep."""
        match node:
            case nodes.And() | nodes.Or():
                return [*_chain(node.operator, self._value(node.left)), self._value(node.right)]
            case nodes.BinExpr():
                return [*_chain("binary", self._value(node.left)), node.operator, self._value(node.right)]
            case nodes.Concat():
                first, *rest = map(self._value, node.nodes)
                return ["binary", first, *(part for own in rest for part in ("~", own))]
            case nodes.Compare():
                rest = [part for own in node.ops for part in (_SIGNS[own.op], self._value(own.expr))]
                return ["compare", self._value(node.expr), *rest]
            case nodes.Not():
                return ["not", self._value(node.node)]
            case nodes.Neg():
                return ["negative", self._value(node.node)]
            case nodes.Pos():
                return ["negative", ["negative", self._value(node.node)]]
        raise _refused(node, f"the expression '{type(node).__name__.lower()}'")

    def _arguments(self, node: nodes.Call | nodes.Filter | nodes.Test) -> list[Any]:
        spread = [
            ["spread", self._value(own), own is node.dyn_kwargs] for own in (node.dyn_args, node.dyn_kwargs) if own
        ]
        named = (["keyword", own.key, self._value(own.value)] for own in node.kwargs)
        return [*map(self._value, node.args), *named, *spread]

    def _call(self, node: nodes.Call) -> list[Any]:
        match node.node:
            case nodes.Getattr(node=nodes.Name(name="loop"), attr="cycle") if node.args:
                turn = ["binary", ["attribute", ["name", "loop"], "index0"], "%", len(node.args)]
                return ["item", ["tuple", *self._arguments(node)], turn]
            case nodes.Getattr(attr=name) if name in _PYTHONS_METHODS and name not in self._builtins["methods"]:
                raise _refused(node, f"the method '{name}'")
        return ["call", self._value(node.node), *self._arguments(node)]

    def _applied(self, node: nodes.Filter | nodes.Test, operand: Any) -> list[Any]:
        kind = "filter" if isinstance(node, nodes.Filter) else "test"
        self._expect_builtin(node, kind, node.name)
        place = 0 if node.name == "map" else _NAMES_A_TEST.get(node.name, len(node.args))
        if place < len(node.args) and isinstance(named := node.args[place], nodes.Const):
            self._expect_builtin(node, "filter" if node.name == "map" else "test", named.value)
        return [kind, node.name, operand, *self._arguments(node)]

    def _expect_builtin(self, node: nodes.Node, kind: str, name: object) -> None:
        """Refuses a filter or test that Jinja has and Dragonet lacks.

        One that Jinja lacks too passes, as it may be in a branch that never runs.
        """
        if name in getattr(self._environment, f"{kind}s") and name not in self._builtins[f"{kind}s"]:
            raise _refused(node, f"the {kind} '{name}'")


def _chain(form: str, left: Any) -> list[Any]:
    return left if isinstance(left, list) and left[0] == form else [form, left]


def template_code(source: str) -> str:
    """Returns the syntax tree as JSON. An error's message is worded to follow "the chat template"."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols], optimized=False
    )
    try:
        tree = environment.parse(source)
        code = _Converter(environment, tree).body(tree, tree.body)
        # Jinja finds some faults, such as an unknown filter or a stray `break`, only as it compiles.
        environment.compile(source)
    except jinja2.TemplateSyntaxError as error:
        raise Error(f"is not Jinja, on line {error.lineno}: {error.message}") from None
    except (SyntaxError, RecursionError) as error:
        raise Error(f"is not Jinja: {error}") from None
    return json.dumps(code, ensure_ascii=False, separators=(",", ":"))
