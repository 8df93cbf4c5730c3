"""The OpenAPI description of the routes, and a page of it that fetches nothing from elsewhere."""

import inspect
import re
from html import escape
from importlib.metadata import version
from typing import Any

import msgspec

from worlddb.surfaces.http.verbs import ROUTES, Route

STATUSES = {
    400: "InvalidInput: the body is wrong.",
    401: "Rejected: the token is missing or unknown.",
    403: "Rejected: the token, or the page that sent this, may not do it.",
    404: "NotFound",
    409: "Rejected: a handler or a reused key refused the write.",
    413: "InvalidInput: the body is too large.",
    415: "InvalidInput: the body is not sent as JSON.",
    429: "Unavailable: too many calls wait. Nothing was done.",
    500: "OutcomeUnknown or StoreCorrupt",
    503: "Unavailable: a model or the disk cannot be used.",
}
_ERROR = {"type": "object", "properties": {name: {"type": "string"} for name in ("error", "message")}}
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
    bodies, schemas = msgspec.json.schema_components(
        [route.body for route in ROUTES], ref_template="#/components/schemas/{name}"
    )
    errors = {str(status): {"description": text, "content": _json(_ERROR)} for status, text in STATUSES.items()}
    paths = {
        route.path: {
            "post": {
                "operationId": route.body.__name__,
                "description": inspect.getdoc(route.method.function) or "",
                "parameters": [_ONCE],
                "requestBody": {"content": _json(body)},
                "responses": {"200": {"description": _returns(route), "content": _json({})}} | errors,
            }
        }
        for route, body in zip(ROUTES, bodies, strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "WorldDB", "version": version("worlddb")},
        "paths": paths | {"/health": {"get": {"responses": {"200": {"description": "The store is open."}}}}},
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
    }


def page() -> str:
    described = openapi()
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>WorldDB</title><style>{_STYLE}</style>',
        '<h1>WorldDB over HTTP</h1><p>Each route takes a JSON object. <a href="openapi.json">openapi.json</a> has the '
        "same for programs. Times are ISO 8601.</p>",
    ]
    for route in ROUTES:
        schema = described["components"]["schemas"][route.body.__name__]
        about = f"{inspect.getdoc(route.method.function) or ''} Returns {_returns(route)}."
        parts.append(f"<h2>POST {route.path}</h2><p>{escape(about)}<table>")
        for name, field in schema.get("properties", {}).items():
            default = "required" if name in schema["required"] else msgspec.json.encode(field.get("default")).decode()
            parts.append(f"<tr><td>{name}<td>{escape(_type(field))}<td>{escape(default)}")
        parts.append("</table>")
    return "\n".join(parts)


def _json(schema: object) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _returns(route: Route) -> str:
    return re.sub(r"[\w.]+\.", "", inspect.formatannotation(route.method.reply))


def _type(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    return (
        f"[{_type(items)}]"
        if (items := schema.get("items"))
        else schema.get("type") or schema.get("$ref", "any").split("/")[-1]
    )
