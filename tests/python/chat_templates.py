"""Seeded chats and Jinja templates, and functions that render them with `transformers` and with Dragonet."""

import warnings

import transformers as hf

import language_models
from dragonet import Error, _core
from dragonet.tasks.llm.chat_template import convert_template

# This template has the features of real ones: a recursive macro, a backward search, thoughts, tools and tool calls.
ASSISTANT = """\
{%- macro shape(schema, depth=0) -%}
    {%- if schema.enum %}{{ schema.enum | map('tojson') | join(' | ') }}
    {%- elif schema.type == 'array' %}{{ shape(schema['items'], depth) }}[]
    {%- elif schema.properties is mapping %}{
        {% for name, own in schema.properties | dictsort %}
{{ '  ' * depth }}{{ name }}{{ '' if name in schema.get('required', []) else '?' }}: {{ shape(own, depth + 1) }},
        {% endfor %}}
    {%- else %}{{ schema.type | default('any') | upper }}{% endif %}
{%- endmacro %}
{%- macro text_of(content) %}
    {%- if content is string %}{{ content | trim }}
    {%- else %}{{ content | selectattr('type', 'equalto', 'text') | map(attribute='text') | join('\\n') }}{% endif %}
{%- endmacro %}
{{- bos_token }}
{%- for tool in tools or [] %}
<|user|>tool {{ loop.index }} of {{ loop.length }}: {{ tool.function.description }}
{{ tool.function.name }}({{ shape(tool.function.parameters) }})
{{ tool | tojson(indent=2) if loop.first else tool }}<|end|>
{%- endfor %}
{%- set last = namespace(question=-1) %}
{%- for message in messages[::-1] %}
    {%- if message.role != 'user' %}{% continue %}{% endif %}
    {%- set last.question = loop.revindex0 %}{% break %}
{%- endfor %}
{%- for message in messages %}
    {%- if message.role not in ('system', 'user', 'assistant', 'tool') %}
        {{- raise_exception('There is no role ' ~ message.role) }}
    {%- endif %}
    {{- '<|' + message.role + '|>' if message.role == 'user' else '<|user|>%s\\n' % message.role.title() }}
    {%- set said = text_of(message.content) %}
    {%- if message.reasoning_content and loop.index0 > last.question %}<think>{{ message.thinking }}</think>{% endif %}
    {%- generation %}
        {{- said.split('</think>')[-1].lstrip() if loop.index0 < last.question else said }}
    {%- endgeneration %}
    {%- for call in message.tool_calls %}{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}
    {{- '<|end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}<|user|>Assistant
{{ '<think></think>' if enable_thinking is false }}{% endif %}"""

_TEXTS = [text for text in language_models.texts(300) if "<" not in text]


def _tool(rng):
    fields = {
        "city": {"type": "string", "description": rng.choice(_TEXTS)},
        "Unit": {"type": "string", "enum": ["c", "f'"], "default": None},
        "days": {"type": "array", "items": {"type": "number", "minimum": rng.choice([0, 0.5, 1e-7])}},
        "at": {"type": "object", "properties": {"x": {"type": "integer"}}, "additionalProperties": False},
    }
    chosen = dict(rng.sample(list(fields.items()), rng.randint(0, 4)))
    parameters = {"type": "object", "properties": chosen, "required": list(chosen)[:1]}
    function = {"name": rng.choice(["weather", "f"]), "description": rng.choice(_TEXTS), "parameters": parameters}
    return {"type": "function", "function": function}


def random_chat(rng):
    """Returns the messages, the tools and the template's variables."""

    def text():
        return rng.choice(["", "", " ", "<think>so\n</think>\n\n"]) + rng.choice(_TEXTS)

    def message(role):
        own = {"role": role, "content": [{"type": "text", "text": text()}] if rng.random() < 0.05 else text()}
        if role == "assistant" and rng.random() < 0.3:
            own[rng.choice(["reasoning_content", "thinking", "reasoning"])] = rng.choice([text(), None])
        return own

    roles = ["system"] * rng.choice([0, 0, 1, 1, 2]) + ["assistant"] * (rng.random() < 0.1)
    messages = [message(role) for role in [*roles, *["user", "assistant"] * rng.randint(0, 2), "user"]]
    if rng.random() < 0.4:
        arguments = rng.choice([{}, {"city": text(), "days": [1, 2.5], "at": {"x": None, "y": True}}, '{"a": 1}'])
        calls = [{"type": "function", "function": {"name": "weather", "arguments": arguments}}] * rng.randint(1, 2)
        messages.append({**message("assistant"), "content": rng.choice([None, "", text()]), "tool_calls": calls})
        messages += [{**message("tool"), "name": "weather"} for _ in calls]
    messages += [message("assistant")] * (rng.random() < 0.25)
    tools = rng.choice([None, None, [], [_tool(rng)], [_tool(rng), _tool(rng)]])
    return messages, tools, rng.choice([{}, {"enable_thinking": False}, {"enable_thinking": True}])


_STRINGS = [
    *("", " ", "a", "A", "b", ",", "a,b,,c", " a  b\n", "\n", "x\r\ny\n\nz", "it's", "'\"", "<&>", "aaa", "aa", "role"),
    *(
        "12",
        "-3.50",
        " +007 ",
        "1_0",
        ".5",
        "1e3",
        "Ab-cD e'f",
        "\u00df\u0149\u01c6",
        "\u0391\u03a3 \u0391\u03a3'\u0391",
    ),
    *("\u0130", "\u00a0\u200d\x7f\x1c", "\U0001f409\U000e0001", "\u00b2", "\u00bd"),
]
# Each letter after a $ stands for a value of that kind: Text, Integer, Number, List, Dict or Any.
_FORMS = {
    "T": """
        $T + $T; $A ~ $A ~ $A; $T * $I; $T[$I:$I]; $T[$I::$I]; $T[:$I]; $T.strip(); $T.lstrip($T); $T.rstrip($T);
        $T.replace($T, $T); $T.replace($T, $T, $I); $T.upper(); $T.lower(); $T.title(); $T.capitalize();
        $T.join($T.split()); $T.removeprefix($T); $T.removesuffix($T); '%s-%r%%' % ($A, $A); '%d' | format($I);
        '{}{{{}}}'.format($A, $A); '{1}{0}{n}'.format($A, $A, n=$A); $A | string; $A | trim; $T | trim($T);
        $A | upper; $A | lower; $A | title; $A | capitalize; $A | replace($T, $A); $T | indent;
        $T | indent($I, true, blank=$A); $T | reverse; $A | tojson; $A | tojson(indent=$I);
        $A | tojson(ensure_ascii=true, sort_keys=true); $A | tojson(separators=(',', ':'), indent=$T);
        $L | join($T); $L | join; ($T + ($A | safe) + $T) ~ ''; ($A | e) ~ '';
        messages | join(', ', attribute='role'); messages[-1].role; m($A); m($A, $A); m(q=$A); m(*$L);
        m($A, **{'q': $A}); $T if $A else $T""",
    "I": """
        $I + $I; $I - $I * $I; $I // $I; $I % $I; -$I; $I ** 2; $I | abs; $A | int; $T | int(7); $A | length;
        $L | count; $T.find($T); $T.rfind($T); $T.find($T, $I, $I); $T.count($T); $T.index($T); $L.count($A);
        range($I) | sum; ns.n""",
    "N": "$I; $N + $N; $N - $N; $N * $N; $N / $N; $N // $N; $N % $N; -$N; +$N; 2 ** $I; $A | float; $N | abs",
    "L": """
        [$A, $A]; [$T, $T, $T]; [$N, $N, $N]; [$D, $D]; $L + $L; $L * $I; $L[$I:]; $L[$I:$I:$I]; $L[::-1];
        $A | list; $T.split(); $T.split($T); $T.split($T, $I); $T.split(none, maxsplit=$I); $T.rsplit($T, $I);
        $T.rsplit(none, $I); $T.splitlines(); $T.splitlines(true); $T.partition($T) | list;
        $T.rpartition($T) | list; range($I, $I, $I) | list; $D.items() | list; $D.keys() | list; $D.values() | list;
        $D | items | list; $D | dictsort; $D | dictsort(true, reverse=true); $D | dictsort(by='value'); $L | sort;
        $L | sort(true, true); messages | sort(attribute='role,content'); $L | unique | list; $L | reverse | list;
        $L | select | list; $L | reject('string') | list; $L | select('in', $L) | list; $L | select('>', $N) | list;
        $L | selectattr('a') | list; $L | rejectattr('a', 'defined') | list; $L | map('string') | list;
        $L | map('replace', $T, $T) | list; $L | map(attribute='a.0', default=$A) | list; messages[$I:]""",
    "D": """
        {'a': $A, 'B': $A}; {$T: $A, $T: $A, 'items': 1}; {$I: $A}; dict(a=$A); dict($D, b=$A); dict(b=1, **$D);
        messages[0]; $D.copy()""",
    "A": """
        $T; $T; $I; $N; $L; $L; $D; $D; ($A,); ($A, $A); $A == $A; $A != $A; $N < $N <= $N; $T >= $T; $L > $L;
        $A in $L; $T in $T; $T not in $D; $A in $A; not $A; $A and $A; $A or $A or $A; $A if $A; $A + $A; $A[$I];
        $A.a; $D[$T]; $D.get($T); $D.get('a', $A); $D.items is callable; $D['items'] is defined;
        $D.update is defined; $A | default($A); $A | d($A, true); $L | first; $L | last; $T | last; $L | min;
        $L | max; $L | select | first; true if $L | select else false; $T.startswith($T); $T.endswith(($T, $T));
        $T.startswith($T, $I); $T.isdigit(); $T.isalpha(); $T.isalnum(); $T.isspace(); $T.islower(); $T is upper;
        $A is defined; $A is undefined; $A is none; $A is string; $A is number; $A is integer; $A is float;
        $A is boolean; $A is true; $A is false; $A is mapping; $A is iterable; $A is sequence; $I is odd;
        $I is even; $I is divisibleby($I); $A is eq($A); $A is sameas none; ns.v""",
}
_FORMS = {kind: [form.strip() for form in forms.split(";")] for kind, forms in _FORMS.items()}
_LEAVES = {
    "T": [f'"{own.encode("unicode_escape").decode().replace(chr(34), chr(92) + chr(34))}"' for own in _STRINGS],
    "I": ["0", "1", "1", "2", "3", "(-1)", "(-2)", "7"],
    "N": ["0.5", "2.0", "(-1.25)", "0.1", "1e-5", "3", "true"],
    "L": ["[]", "messages", "[1, 'a', none]", "['b', 'A', 'a', 'B']", "[3, 1.5, 2, 3]"],
    "D": ["{}", "{'a': [1], 'b': 2}"],
    "A": ["x", "y", "z", "x", "y", "none", "true", "false", "nothing", "1", "'a'", "tools"],
}
# $B is a body, and $R is the body of a loop.
_STATEMENTS = [
    *["{{ $A }}|", "{{ $T }}|", "{{ [$A] }}"] * 4,
    *(
        "{% set x = $A %}",
        "{% set y = $A %}",
        "{% set y, z = $A, $A %}",
        "{% set ns.v = $A %}",
        "{{ x }}{{ y }}{{ z }}",
    ),
    *("{% set ns.n = ns.n + 1 %}", " a \n  {# note #}\n {{- ' b ' -}} \n", "{% set z | upper | trim %}$B{% endset %}"),
    *(
        "{% if $A %}$B{% endif %}",
        "  {% if $A %}\n$B{% elif $A %}$B{% else %}$B{% endif %}\n",
        "{% set x %}$B{% endset %}",
    ),
    *("{% for x in $L %}$R{% endfor %}", "{% for y in $A if $A %}$R{% else %}$B{% endfor %}"),
    *(
        "{% for y, z in $D.items() %}$R{% endfor %}",
        "{% for z in $L if ns.n < 2 %}$R{% set ns.n = ns.n + 1 %}{% endfor %}",
    ),
    *(
        "{% with x = $A, y = x %}$B{% endwith %}",
        "{% filter trim %}$B{% endfilter %}",
        "{% call(y) w($A) %}$B{% endcall %}",
    ),
    *("{% generation %}$B{% endgeneration %}", "{% macro k(x, z=y) %}$B{% endmacro %}{{ k($A) }}"),
]
_IN_A_LOOP = [
    *(
        f"{{{{ loop.{name} }}}}"
        for name in ("index", "index0", "first", "last", "length", "revindex", "revindex0", "previtem", "nextitem")
    ),
    *("{{ loop.cycle('a', 'b') }}", "{% if $A %}{% break %}{% endif %}", "{% if $A %}{% continue %}{% endif %}"),
]
_OPENING = (
    "{% set ns = namespace(n=0, v='') %}{% macro m(p, q=x) %}({{ p }},{{ q }}){% endmacro %}"
    "{% macro w(p) %}<{{ caller(p) }}>{% endmacro %}"
)


def _filled(rng, form, depth):
    head, *rest = form.split("$")
    return head + "".join(_part(rng, own[0], depth) + own[1:] for own in rest)


def _part(rng, kind, depth):
    if kind in "BR":
        forms = (_STATEMENTS if depth > 1 else _STATEMENTS[:17]) + _IN_A_LOOP * 2 * (kind == "R")
        return "".join(_filled(rng, rng.choice(forms), depth - 1) for _ in range(rng.randint(1, 3)))
    if depth <= 0 or rng.random() < 0.25:
        return rng.choice(_LEAVES[kind])
    return f"({_filled(rng, rng.choice(_FORMS[kind]), depth - 1)})"


def random_template(rng):
    """Returns a template that may fail to render, because some of its values have the wrong type."""
    if rng.random() < 0.6:
        return _OPENING + _filled(rng, "{{ [$" + rng.choice("TTILLAA") + "] }}", rng.randint(1, 3))
    return _OPENING + _part(rng, "B", 3)


def working_template(rng, count):
    made = (random_template(rng) for _ in range(count))
    return "".join(own for own in made if of_transformers(own, [{"role": "user", "content": "a"}]) is not None)


_TOKENIZER = hf.PreTrainedTokenizerFast(
    tokenizer_object=language_models.tokenizer("llama3"), bos_token="<s>", eos_token="</s>"
)


def of_transformers(source, messages, tools=None, variables=None):
    """Returns the rendered prompt, or None if rendering fails."""
    continues = messages[-1]["role"] == "assistant"
    options = {"add_generation_prompt": not continues, "continue_final_message": continues, **(variables or {})}
    try:
        # Python warns of code such as `1[0]`, which Jinja has written.
        with warnings.catch_warnings(action="ignore"):
            return _TOKENIZER.apply_chat_template(messages, tools, chat_template=source, tokenize=False, **options)
    except Exception:
        return None


def compiled(source):
    return _core.ChatTemplate.create(convert_template(source, _TOKENIZER.special_tokens_map))


def of_dragonet(template, messages, tools=None, variables=None):
    """Returns the rendered prompt, or None if rendering fails."""
    try:
        return template.render({"messages": messages, "tools": tools, "template": variables})
    except Error:
        return None
