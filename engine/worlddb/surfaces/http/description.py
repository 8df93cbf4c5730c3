"""The OpenAPI description of the routes, and a page of it that fetches nothing from elsewhere."""

import json
from html import escape
from importlib.metadata import version
from typing import Any

import msgspec

from worlddb.results import Imported
from worlddb.surfaces.http import streams
from worlddb.surfaces.http.routes import JSON
from worlddb.surfaces.http.schemas import Schema, schemas_of
from worlddb.surfaces.http.verbs import ROUTES

STATUSES = {
    400: "InvalidInput: the body is wrong.",
    401: "Rejected: the token is missing or unknown.",
    403: "Rejected: the token, or the page that sent this, may not do it.",
    404: "NotFound",
    409: "Rejected: a handler, a reused key or a limit on bytes refused the write.",
    413: "InvalidInput: the body is too large.",
    415: "InvalidInput: the body has another Content-Type.",
    429: "Unavailable: too many calls wait, or the tenant is past a limit. Nothing was done.",
    500: "OutcomeUnknown or StoreCorrupt",
    503: "Unavailable: a model or the disk cannot be used.",
}
_Error = msgspec.defstruct("Error", [("error", str), ("message", str)])
_Health = msgspec.defstruct("Health", [("status", str)])
_PROBES = {"health": "Say whether the store can be read.", "ready": "Say whether calls should be sent here."}
_FILE = {"type": "string", "format": "binary"}
_INTO = {"name": "world", "in": "query", "schema": {"type": "string"}, "description": "By default, the token's own."}
_ONCE = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string"},
    "description": "A write that is sent again with the same key and body, within a day, is stored once.",
}
_STYLE = (
    "body{font:15px/1.5 system-ui;max-width:52rem;margin:2rem auto;padding:0 1rem}h2{font:600 1rem monospace;"
    "margin-top:2rem}td{padding:0 1.5rem 0 0;font-family:monospace;vertical-align:top}:root{color-scheme:light dark}"
)


def openapi() -> dict[str, Any]:
    bodies, replies, named = schemas_of(
        [streams.EXPORT_BODY, *(route.body for route in ROUTES)],
        [Imported, _Error, _Health, *(route.reply for route in ROUTES)],
    )
    (exported, *bodies), (imported, error, health, *replies) = bodies, replies
    errors = {str(status): _content(text, JSON, error) for status, text in STATUSES.items()}

    def post(path: str, about: str, body: Schema, reply: Schema, *parameters: Schema) -> dict[str, Any]:
        body_kind, reply_kind = (streams.BYTES if each is _FILE else JSON for each in (body, reply))
        operation = {
            "operationId": path.removeprefix("/v1/").replace("/", "_"),
            "description": about,
            "parameters": list(parameters),
            "requestBody": {"required": True, "content": {body_kind: {"schema": body}}},
            "responses": {"200": _content("It was done.", reply_kind, reply)} | errors,
        }
        return {path: {"post": operation}}

    paths: dict[str, Any] = {}
    for route, body, reply in zip(ROUTES, bodies, replies, strict=True):
        paths |= post(route.path, route.about, body, reply, *[_ONCE] * route.commits)
    paths |= post(streams.EXPORT, "Return this world as JSON Lines, as of one commit.", exported, _FILE)
    paths |= post(streams.IMPORT, "Restore an export. One that is damaged adds nothing.", _FILE, imported, _INTO)
    for name, about in _PROBES.items():
        answers = {"200": _content("Yes.", JSON, health), "503": _content("No, and `status` says why.", JSON, health)}
        paths[f"/{name}"] = {"get": {"operationId": name, "description": about, "security": [], "responses": answers}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "WorldDB", "version": version("worlddb")},
        "paths": paths,
        "components": {"schemas": named, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
    }


def page() -> str:
    described = openapi()
    named = described["components"]["schemas"]
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>WorldDB</title><style>{_STYLE}</style>',
        '<h1>WorldDB over HTTP</h1><p><a href="openapi.json">openapi.json</a> has the same for programs. Times are '
        "ISO 8601.</p>",
    ]
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            reply = _type(_schema_in(operation["responses"]["200"]))
            parts.append(f"<h2>{method.upper()} {path}</h2><p>{escape(operation['description'])} Returns {reply}.")
            if name := _schema_in(operation.get("requestBody", {})).get("$ref"):
                parts.append(_table(named.pop(name.split("/")[-1])))
            parts += [f"<p>{each['name']}: {escape(each['description'])}" for each in operation.get("parameters", ())]
    parts.append("<h1>Types</h1>")
    for name, schema in sorted(named.items()):
        parts.append(f'<h2 id="{name}">{name}</h2><p>{escape(schema.get("description", ""))}')
        parts.append(_table(schema) if "properties" in schema else f"<p>{_type(schema)}")
    return "\n".join(parts)


def _content(about: str, kind: str, schema: Schema) -> dict[str, Any]:
    return {"description": about, "content": {kind: {"schema": schema}}}


def _schema_in(part: dict[str, Any]) -> Schema:
    return next((each["schema"] for each in part.get("content", {}).values()), {})


def _table(schema: Schema) -> str:
    rows = (
        f"<tr><td>{name}<td>{_type(field)}<td>"
        + ("required" if name in schema["required"] else escape(field.get("description", "")))
        for name, field in schema["properties"].items()
    )
    return f"<table>{''.join(rows)}</table>"


def _type(schema: Schema) -> str:
    """As HTML."""
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    if schema.keys() & {"enum", "const"}:
        return " | ".join(escape(json.dumps(each)) for each in schema.get("enum") or [schema["const"]])
    if name := schema.get("$ref", "").split("/")[-1]:
        return f'<a href="#{name}">{name}</a>'
    if schema.get("type") == "array":
        return f"[{', '.join(map(_type, schema.get('prefixItems') or [schema['items']]))}]"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"{{name: {_type(values)}}}"
    return str(schema.get("contentEncoding") or schema.get("format") or schema.get("type", "any"))
