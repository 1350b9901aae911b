"""The OpenAPI document, made from the same operations that are served."""

import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from seatrial_common.contract.api import Error
from seatrial_gateway.routing import Operation

_REFERENCE = "#/components/schemas/{model}"


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    kinds = {kind for each in operations for kind in (each.body, each.returns) if kind and not isinstance(kind, str)}
    inputs: Any = [(kind, "validation", TypeAdapter(kind)) for kind in sorted({*kinds, Error}, key=str)]
    schemas, shared = TypeAdapter.json_schemas(inputs, ref_template=_REFERENCE)

    def content(kind: Any) -> dict[str, Any]:
        if isinstance(kind, str):
            return {kind: {}}
        return {"application/json": {"schema": schemas[kind, "validation"]}}

    for schema in shared["$defs"].values():
        _describe_defaults(schema)

    paths: dict[str, dict[str, Any]] = {}
    for each in operations:
        paths.setdefault(each.path, {})[each.method.lower()] = {
            "operationId": "_".join(re.findall(r"[a-z0-9]+", f"{each.method.lower()} {each.path}")),
            "summary": each.handler.__doc__,
            "parameters": _parameters(each),
            **({"requestBody": {"required": each.needs_body, "content": content(each.body)}} if each.body else {}),
            "responses": {
                str(each.status): {"description": "Done.", "content": content(each.returns)},
                "default": {"description": "Refused, with the cause.", "content": content(Error)},
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Seatrial", "version": version("seatrial")},
        "security": [{"key": []}],
        "paths": paths,
        "components": {"schemas": shared["$defs"], "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _describe_defaults(schema: dict[str, Any]) -> None:
    """Moves each default into its field's description.

    A generated client sends every `default` as if its user had set it, which would override a submission's own
    parameters. And openapi-python-client drops a whole route over a default that is an object.
    """
    for field in schema.get("properties", {}).values():
        if (default := field.pop("default", None)) not in (None, [], {}):
            field["description"] = f"{field.get('description', '')} By default `{json.dumps(default)}`.".strip()


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    query = operation.query.model_json_schema(ref_template=_REFERENCE) if operation.query else {}
    parameters = [
        {"name": name, "in": "query", "required": name in query.get("required", []), "schema": schema}
        for name, schema in query.get("properties", {}).items()
    ]
    for name in re.findall(r"\{(\w+)\}", operation.path):
        parameters.append({"name": name, "in": "path", "required": True, "schema": {"type": "string"}})
    return parameters
