"""A server's request for input, as questions for the user."""

import math
from typing import Any

from dsh_approval.seam import Answerer, Question
from dsh_llm.seam import Json

_ATTEMPTS = 3
_YES_OR_NO = {"Yes": True, "No": False}


async def fill_in(server: str, params: Json, answerer: Answerer) -> Json:
    """The result of an elicitation. The user is first told who asks, and may decline."""
    schema = params.get("requestedSchema") or {}
    fields, required = dict(schema.get("properties") or {}), schema.get("required") or ()
    request = f"The MCP server {server} asks: {params.get('message', '')}"
    if params.get("mode") == "url":
        request += f"\nTo agree, open {params.get('url')} in your browser, then accept."
    consent = await answerer.ask([Question("consent", request, ("Accept", "Decline"))])
    if not consent:
        return {"action": "cancel"}
    if consent[0].strip().lower() not in ("accept", "yes", "y"):
        return {"action": "decline"}

    content: dict[str, Any] = {}
    faults = dict.fromkeys(fields, "")
    for _ in range(_ATTEMPTS):
        questions = [_question(name, fields[name], name in required, fault) for name, fault in faults.items()]
        answers = await answerer.ask(questions) if questions else ()
        if answers is None:
            break
        for question, answer in zip(questions, answers, strict=False):
            try:
                if (value := _value(fields[question.id], answer.strip(), question.id in required)) is not None:
                    content[question.id] = value
                del faults[question.id]
            except ValueError as error:
                faults[question.id] = str(error)
        if not faults:
            return {"action": "accept"} if params.get("mode") == "url" else {"action": "accept", "content": content}
    return {"action": "cancel"}


def _question(name: str, field: Json, required: bool, fault: str) -> Question:
    text = ": ".join(filter(None, (field.get("title") or name, field.get("description"))))
    if field.get("default") is not None:
        text += f" (default: {field['default']})"
    elif not required:
        text += " (optional)"
    return Question(name, f"{fault} {text}".strip(), tuple(_choices(field)), field.get("type") == "array")


def _choices(field: Json) -> dict[str, Any]:
    """The values that *field* allows, by label. It is empty for a field that is typed in."""
    if field.get("type") == "boolean":
        return _YES_OR_NO
    field = field.get("items") or field
    if titled := field.get("oneOf") or field.get("anyOf"):
        return {str(each.get("title") or each["const"]): each["const"] for each in titled if "const" in each}
    values = field.get("enum") or ()
    return dict(zip(map(str, field.get("enumNames") or values), values, strict=False))


def _value(field: Json, answer: str, required: bool) -> Any:
    """Raises `ValueError`, with words for the user."""
    if not answer:
        if required and field.get("default") is None:
            raise ValueError("This needs an answer.")
        return field.get("default")
    if choices := {label.lower(): value for label, value in _choices(field).items()}:
        several = field.get("type") == "array"
        labels = answer.lower().split(",") if several and answer.lower() not in choices else [answer.lower()]
        if any(label.strip() not in choices for label in labels):
            raise ValueError("Choose from the options.")
        picked = [choices[label.strip()] for label in labels]
        return picked if several else picked[0]
    if field.get("type") not in ("integer", "number"):
        return answer
    try:
        number = int(answer) if field["type"] == "integer" else float(answer)
    except ValueError:
        raise ValueError(f"That is not {'a whole' if field['type'] == 'integer' else 'a'} number.") from None
    least, most = field.get("minimum", -math.inf), field.get("maximum", math.inf)
    if not least <= number <= most:
        raise ValueError(f"It must be from {least} to {most}.")
    return number
