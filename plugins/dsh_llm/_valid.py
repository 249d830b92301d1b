"""Text and JSON in the form that every provider, log and terminal accepts."""

from pydantic_core import from_json


def encodable(text: str) -> str:
    """*text* with surrogate pairs joined and lone surrogates replaced; the same object if it has neither."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def json_fault(text: str) -> str:
    """Why *text* is not JSON, or nothing if it is."""
    try:
        from_json(text, allow_inf_nan=False)
    except ValueError as error:
        return str(error)
    return ""
