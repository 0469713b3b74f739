"""proto/openapi.json, from the protos of roadstead.v1."""

import json
import re
from pathlib import Path

import protos
from openapi_rules import ERROR, ERRORS, FIELDS, MESSAGES, PARAMETERS, Schema

SCALARS: dict[str, Schema] = {
    "string": {"type": "string"},
    "bool": {"type": "boolean"},
    "int32": {"type": "integer", "format": "int32"},
    "uint32": {"type": "integer", "minimum": 0, "maximum": 2**32 - 1},
    "int64": {"type": "string", "format": "int64", "pattern": "^-?[0-9]+$"},
    "uint64": {"type": "string", "pattern": "^[0-9]+$"},
    "double": {"type": "number"},
    "google.protobuf.Duration": {"type": "string", "pattern": "^[0-9]+(\\.[0-9]{1,9})?s$"},
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Struct": {"type": "object"},
}


def reference(kind: str, name: str) -> Schema:
    return {"$ref": f"#/components/{kind}/{name}"}


def as_json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


class Schemas:
    """The messages that the calls reach. No message is both sent and received."""

    def __init__(self, blocks: dict[str, protos.Block]) -> None:
        self.blocks = blocks
        self.described: dict[str, Schema] = {"Error": ERROR}

    def of_type(self, name: str, in_request: bool) -> Schema:
        if name in SCALARS:
            # A request may have any number with or without quotes.
            either = {"type": ["integer", "string"], "pattern": "^-?[0-9]+$"}
            return SCALARS[name] | (either if in_request and "int" in name else {})
        block = self.blocks[name]
        if block.kind == "enum":
            return {"type": "string", "enum": [constant.name for constant in block.fields[1:]]}
        self.described[name] = {
            "description": block.comment,
            "type": "object",
            "properties": {field.name: self.of_field(name, field, in_request) for field in block.fields},
            # A request's unknown field is an error, but a later version may add to a reply.
            **({"additionalProperties": False} if in_request else {}),
            **MESSAGES.get(name, {}),
        }
        return reference("schemas", name)

    def of_field(self, message: str, field: protos.Field, in_request: bool) -> Schema:
        schema = self.of_type(field.type, in_request)
        if field.shape == "repeated":
            schema = {"type": "array", "items": schema}
        elif field.shape == "map":
            schema = {"type": "object", "additionalProperties": schema}
        if in_request and "$ref" in schema:
            schema = {"anyOf": [schema, {"type": "null"}]}
        elif in_request:
            kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
            schema = schema | {"type": [*kinds, "null"]}
        return {"description": field.comment} | schema | FIELDS.get(f"{message}.{field.name}", {})


def operation(rpc: protos.Rpc, method: str, path: str, schemas: Schemas) -> Schema:
    variables = re.findall(r"\{(\w+)\}", path)
    # Of a call's routes, the one with a namespace is the narrower.
    suffix = "InNamespace" if len(rpc.routes) > 1 and "namespace" in variables else ""
    described: Schema = {
        "operationId": rpc.name + suffix,
        "description": rpc.comment,
        "parameters": [reference("parameters", name) for name in variables],
        "responses": {
            "200": {"description": "Success.", "content": as_json(schemas.of_type(rpc.reply, False))},
            **{status: reference("responses", status) for status in ERRORS},
        },
    }
    if rpc.streams:
        lines = {"application/x-ndjson": {"schema": schemas.of_type(rpc.reply, False)}}
        described["responses"]["200"] = {"description": "One object on each line.", "content": lines}
    if method == "GET" and "namespace" in variables:
        described["parameters"] += [
            {
                "name": field.name,
                "in": "query",
                "description": field.comment,
                "schema": SCALARS[field.type] | FIELDS.get(f"{rpc.request}.{field.name}", {}),
            }
            for field in schemas.blocks[rpc.request].fields
            if field.name not in variables
        ]
    if method == "POST":
        described["requestBody"] = {"required": True, "content": as_json(schemas.of_type(rpc.request, True))}
        # The path has these, and the body need not repeat them.
        for name in variables:
            schemas.described[rpc.request]["properties"][name]["description"] = "Leave it out: the path has it."
    return described


def refusal(status: str, reasons: list[str]) -> Schema:
    described: Schema = {"description": " or ".join(reasons), "content": as_json(reference("schemas", "Error"))}
    if status in ("429", "503"):
        seconds = {"description": "Seconds to wait.", "required": True, "schema": {"type": "integer"}}
        described["headers"] = {"Retry-After": seconds}
    return described


def description(root: Path) -> str:
    rpcs, blocks = protos.read(sorted((root / "proto/roadstead/v1").glob("*.proto")))
    known = {*blocks, *(f"{name}.{field.name}" for name, block in blocks.items() for field in block.fields)}
    if unknown := {*FIELDS, *MESSAGES} - known:
        raise SystemExit(f"openapi_rules.py names what no proto has: {sorted(unknown)}")
    schemas = Schemas(blocks)
    paths: dict[str, Schema] = {}
    for rpc in rpcs:
        if not rpc.routes:
            raise SystemExit(f'the comment of {rpc.name} has no line "REST: METHOD PATH"')
        for method, spelling in rpc.routes:
            path = protos.camel_case(spelling)
            paths.setdefault(path, {})[method.lower()] = operation(rpc, method, path, schemas)
    document = {
        "openapi": "3.1.0",
        "info": {
            "title": "Roadstead",
            "version": "v1",
            "description": "Allocates dedicated game servers. In a request, null means unset, and a field "
            "may have its proto name instead. In a reply, a field that is empty is left out.",
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "security": [{"token": []}, {"certificate": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "token": {"description": "A Kubernetes token.", "type": "http", "scheme": "bearer"},
                "certificate": {"description": "A client certificate.", "type": "mutualTLS"},
            },
            "parameters": {
                name: {"name": name, "in": "path", "required": True, "schema": schema}
                for name, schema in PARAMETERS.items()
            },
            "responses": {status: refusal(status, reasons) for status, reasons in ERRORS.items()},
            "schemas": dict(sorted(schemas.described.items())),
        },
    }
    return json.dumps(document, indent=1) + "\n"
