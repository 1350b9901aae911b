"""Loads a suite's YAML, and refuses an unquoted text that YAML would silently shorten or convert."""

import json
import re
from typing import Any

import yaml

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.userfiles.documents import TextLoader
from seatrial_common.userfiles.rows import field_name
from seatrial_evals.fields import TEXT_CHECKS, field_for

_TEXT = "tag:yaml.org,2002:str"
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?")
_TAKES_A_NUMBER = re.compile(r"(?:min|max|exclusiveM|multipleOf)\w*")
_CHARACTER_CLASS = re.compile(r"\^\S+|(?:\\?[a-zA-Z0-9]-[a-zA-Z0-9])+\W*|\\[dws]")


class SuiteLoader(TextLoader):
    """Loads a suite. Scalars in `json_schema` get JSON's types, so `no`, `007` and `12:30` are texts in an `enum`."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text = text
        self._schema_keys: dict[yaml.Node, str | None] = {}
        """For each node within a schema, the key whose value it is, or None for an item of a list."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node in self._schema_keys and _is_plain(node):
            key = self._schema_keys[node]
            word = node.value.lower()
            if _JSON_NUMBER.fullmatch(word):
                return json.loads(word)
            if node.tag.endswith((":int", ":float")) and _TAKES_A_NUMBER.fullmatch(key or ""):
                return float(word)
            if word in ("true", "false") or (node.tag.endswith(":bool") and key not in (None, "const", "pattern")):
                return self.bool_values[word]
        return super().construct_object(node, deep)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        for key, value in ((key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)):
            if (
                node.flow_style
                and value.value == ""
                and ":" not in self._text[key.end_mark.index : value.end_mark.index]
            ):
                raise _needs_quotes(key, "a comma between braces ends the text before it")
            field = field_for(field_name(key.value))
            if field == "json_schema":
                self._mark_schema(value, None)
            elif field in (*TEXT_CHECKS, "prompt", "system", "rubric") or key.value == "content":
                self._keep_as_typed(field, value)
        return node

    def _mark_schema(self, node: yaml.Node, key: str | None) -> None:
        if node in self._schema_keys:
            return
        self._schema_keys[node] = key
        for child in node.value if isinstance(node, yaml.SequenceNode) else ():
            if key == "type" and child.value == "null":
                child.tag = _TEXT
            self._mark_schema(child, None)
        for name, child in node.value if isinstance(node, yaml.MappingNode) else ():
            if name.value == "type" and child.value == "null":
                child.tag = _TEXT
            self._mark_schema(child, str(name.value))

    def _keep_as_typed(self, field: str | None, value: yaml.Node) -> None:
        """Keep a prompt or check as it was typed, and refuse an unquoted one that YAML would read otherwise."""
        is_list = isinstance(value, yaml.SequenceNode)
        for node in value.value if is_list else [value]:
            if isinstance(node, yaml.ScalarNode) and node.style in ("|", ">"):
                node.value = node.value.removesuffix("\n")
            if not _is_plain(node):
                continue
            if re.match(r" #[^\s#]", self._text[node.end_mark.index : node.end_mark.index + 3]):
                raise _needs_quotes(node, "# begins a comment, which cuts the text short")
            if is_list:
                node.tag = _TEXT
            elif field in TEXT_CHECKS and node.value and node.tag.endswith(":null"):
                raise _needs_quotes(node, f"{field}: {node.value} is no check at all, so remove it if none is meant")
            is_alone_in_brackets = is_list and len(value.value) == 1 and self._text[value.start_mark.index] == "["
            if field == "regex" and is_alone_in_brackets and _CHARACTER_CLASS.fullmatch(node.value):
                raise _needs_quotes(node, "brackets begin a list")


def _is_plain(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None


def _needs_quotes(node: yaml.Node, cause: str) -> InvalidInputError:
    return InvalidInputError(f"line {node.start_mark.line + 1}: in YAML, {cause}; put a text in quotes")
