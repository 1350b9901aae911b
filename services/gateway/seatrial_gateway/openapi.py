"""The OpenAPI document, made from the same operations that are served."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from seatrial_common.contract.base import Record
from seatrial_gateway.routing import Operation


class Fault(Record):
    code: str
    message: str
    remedy: str | None = None


class Error(Record):
    error: Fault


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    kinds = {kind for each in operations for kind in (each.body, each.returns) if kind and not isinstance(kind, str)}
    inputs: Any = [(kind, "validation", TypeAdapter(kind)) for kind in sorted({*kinds, Error}, key=str)]
    schemas, shared = TypeAdapter.json_schemas(inputs, ref_template="#/components/schemas/{model}")

    def content(kind: Any) -> dict[str, Any]:
        return {kind: {}} if isinstance(kind, str) else {"application/json": {"schema": schemas[kind, "validation"]}}

    paths: dict[str, dict[str, Any]] = {}
    for each in operations:
        paths.setdefault(each.path, {})[each.method.lower()] = {
            "operationId": "_".join(re.findall(r"[a-z0-9]+", f"{each.method.lower()} {each.path}")),
            "summary": each.handler.__doc__,
            "parameters": _parameters(each),
            **({"requestBody": {"required": True, "content": content(each.body)}} if each.body else {}),
            "responses": {
                "200": {"description": "Done.", "content": content(each.returns)},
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


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    query = operation.query.model_json_schema() if operation.query else {}
    parameters = [
        {"name": name, "in": "query", "required": name in query.get("required", []), "schema": schema}
        for name, schema in query.get("properties", {}).items()
    ]
    if "{id}" in operation.path:
        parameters.append({"name": "id", "in": "path", "required": True, "schema": {"type": "string"}})
    return parameters
