"""Keeps generated requests from waiting, and checks what the schema cannot say."""

from typing import Any

import schemathesis


@schemathesis.hook
def before_call(context: schemathesis.HookContext, case: schemathesis.Case, kwargs: dict[str, Any]) -> None:
    """A request that waits for capacity would take its whole timeout, of up to 300 s."""
    if isinstance(case.body, dict) and case.body.get("waitForCapacity") is True:
        case.body["waitForCapacity"] = False


@schemathesis.check
def refusal_names_its_field(
    context: schemathesis.CheckContext, response: schemathesis.Response, case: schemathesis.Case
) -> None:
    details = response.json()["details"] if response.status_code == 400 else [{}]
    if details[0].get("reason") == "INVALID_REQUEST":
        assert details[1]["fieldViolations"][0]["field"], "INVALID_REQUEST names no field"
