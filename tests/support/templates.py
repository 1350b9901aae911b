"""Chat templates in the styles that public repos use. Each is written for these tests, and named after its model."""

from tests.support import tiny

SPECIAL = ["<|open|>", "<|close|>", "[ASK]", "[/ASK]", "<|channel|>", "<|message|>", "<|end|>", "<|start|>"]

_CUE = "{% if add_generation_prompt %}<|open|>assistant\n{% endif %}"
_TURN = "<|open|>{{ m.role }}\n{{ m.content }}<|close|>{{ '\n' }}"
_ALTERNATE = """{% for m in turns %}{% if (m.role == 'user') != (loop.index is odd) %}
{{- raise_exception('The user and the assistant must take turns') }}{% endif %}{% endfor %}"""
_SPLIT = """{% set system = messages[0].content if messages[0].role == 'system' else none %}
{%- set turns = messages[1:] if system is not none else messages %}"""


def _each(turn, over="messages"):
    return "{% for m in " + over + " %}" + turn + "{% endfor %}"


def _with_tools(call, cue=_CUE, before="", between="", after=""):
    """`call` writes `c`, which has a name and arguments."""
    tools = "{% if tools %}<|open|>tools\n{{ tools | tojson }}<|close|>{% endif %}"
    calls = (
        "{% for c in m.tool_calls | map(attribute='function') %}" + call + "{{ '" + between + "' if not loop.last }}"
    )
    calls = "{% if m.tool_calls %}" + before + calls + "{% endfor %}" + after + "{% endif %}"
    return tools + _each("<|open|>{{ m.role }}\n{{ m.content or '' }}" + calls + "<|close|>") + cue


def _arguments(pair, between=""):
    return "{% for k, v in c.arguments.items() %}" + pair + "{{ '" + between + "' if not loop.last }}{% endfor %}"


_BARE = "{{ v if v is string else v | tojson }}"
_GEMMAS = """{{ k }}:{{ '<|"|>' ~ v ~ '<|"|>' if v is string else v | tojson }}"""

TOOLS = {
    "hermes": _with_tools("<tool_call>\n{{ c | tojson }}\n</tool_call>"),
    "llama 3": _with_tools('{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}'),
    "mistral": _with_tools("{{ c | tojson }}", before="[TOOL_CALLS][", between=", ", after="]"),
    "mistral small": _with_tools("[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}"),
    "deepseek": _with_tools("<call>function<sep>{{ c.name }}\n```json\n{{ c.arguments | tojson }}\n```</call>"),
    "qwen3 coder": _with_tools(
        "<tool_call>\n<function={{ c.name }}>\n"
        + _arguments("<parameter={{ k }}>\n" + _BARE + "\n</parameter>\n")
        + "</function>\n</tool_call>"
    ),
    "glm": _with_tools(
        "<tool_call>{{ c.name }}\n"
        + _arguments("<arg_key>{{ k }}</arg_key>\n<arg_value>" + _BARE + "</arg_value>\n")
        + "</tool_call>"
    ),
    "llama 4": _with_tools(
        "{{ c.name }}(" + _arguments("{{ k }}={{ v | tojson }}", ", ") + ")", before="[", between=", ", after="]"
    ),
    "deepseek v3.1": _with_tools(
        "<call>{{ c.name }}<sep>{{ c.arguments | tojson }}</call>", before="<calls>", after="</calls>"
    ),
    "kimi": _with_tools(
        "<|call_begin|>functions.{{ c.name }}:{{ loop.index0 }}<|arguments|>{{ c.arguments | tojson }}<|call_end|>",
        before="<|section_begin|>",
        after="<|section_end|>",
    ),
    "functionary": _with_tools("<function={{ c.name }}>{{ c.arguments | tojson }}</function>"),
    "minimax": _with_tools(
        '<invoke name="{{ c.name }}">\n'
        + _arguments('<parameter name="{{ k }}">' + _BARE + "</parameter>\n")
        + "</invoke>\n",
        before="<minimax:tool_call>\n",
        after="</minimax:tool_call>",
    ),
    "gemma 4": _with_tools("<|tool_call>call:{{ c.name }}{{ '{' }}" + _arguments(_GEMMAS, ",") + "}<tool_call|>"),
}

STYLES = {
    "chatml": _each(_TURN) + _CUE,
    "smollm: a system message of its own": (
        "{% if messages[0].role != 'system' %}<|open|>system\nBe of use.<|close|>{% endif %}" + _each(_TURN) + _CUE
    ),
    "llama 3: BOS, and trimmed texts": "{{ bos_token }}" + _each(_TURN.replace("content", "content | trim")) + _CUE,
    "gemma 2: no system, and turns alternate": (
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
        "{% set turns = messages %}" + _ALTERNATE + _each(_TURN) + _CUE
    ),
    "llama 2: the system within the first turn": _SPLIT
    + _ALTERNATE
    + _each(
        "{% if m.role == 'user' %}{{ bos_token }}[ASK] {{ '<<' ~ system ~ '>>' if loop.first and system }}"
        "{{ m.content }} [/ASK]{% elif m.role == 'assistant' %} {{ m.content }}{{ eos_token }}{% endif %}",
        "turns",
    ),
    "nemo: the system within the last turn": _SPLIT
    + _ALTERNATE
    + _each(
        "{% if m.role == 'user' %}[ASK]{{ system ~ '\n\n' if loop.last and system }}{{ m.content }}[/ASK]"
        "{% else %}{{ m.content }}{{ eos_token }}{% endif %}",
        "turns",
    ),
    "phi 3: other roles are passed over": _each(_TURN, "messages if m.role in ('user', 'assistant')") + _CUE,
    "deepseek: only the last system message": (
        "{{ (messages | selectattr('role', '==', 'system') | map(attribute='content') | list or [''])[-1] }}"
        + _each(_TURN, "messages if m.role != 'system'")
        + _CUE
    ),
    "smolvlm: only parts": _each("{{ m.role }}: {% for p in m.content %}{{ p['text'] }}{% endfor %}<|close|>") + _CUE,
    "zephyr: texts are added": _each("{{ '<' + m.role + '>' + m.content + eos_token }}") + _CUE,
    "vicuna: no special token": (
        _each("{{ m.role | upper }}: {{ m.content }}\n\n") + "{{ 'ASSISTANT:' if add_generation_prompt }}"
    ),
    "names": _each(_TURN.replace("m.role", "m.role ~ (' ' ~ m.name if m.name else '')")) + _CUE,
    "qwen3: thinking can be turned off": _each(_TURN.replace("content", "content.split('</think>')[-1]"))
    + _CUE
    + "{{ '<think></think>' if add_generation_prompt and enable_thinking is false }}",
    "r1: always thinking": _each(_TURN) + _CUE + "{{ '<think>\n' if add_generation_prompt }}",
    "gpt-oss: channels": _each(
        "<|start|>{{ m.role }}{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
        "{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>{{ m.content }}"
        "{{ '<|close|>' if loop.last and m.role == 'assistant' else '<|end|>' }}"
    )
    + "{{ '<|start|>assistant' if add_generation_prompt }}",
    "training marks": _each("<|open|>{{ m.role }}\n{% generation %}{{ m.content }}<|close|>{% endgeneration %}") + _CUE,
    "cohere: one for tools": {"default": _each(_TURN) + _CUE, "tool_use": TOOLS["hermes"]},
    "hermes": TOOLS["hermes"],
}


def tokenizer_with(template):
    tokenizer = tiny.tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": SPECIAL})
    tokenizer.chat_template = template
    return tokenizer


def model_with(folder, template, **changes):
    tiny.causal_lm(folder, vocab_size=272, **changes)
    tokenizer_with(template).save_pretrained(folder)
    return folder
