"""From a provider's status and words to an error code."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from typing import Any

from dsh_llm.seam import LlmError

_OVERFLOW = (
    r"(prompt|input) (is )?too long|request_too_large|context[ _](length|window|size|limit|overflow)"
    r"|reduce the length|exceeds the limit of|exceeded model token limit|range of input length"
    r"|too_many_prompt_tokens|input token count|input tokens exceed|too many input tokens"
    r"|prompt exceeds max length|decoded body exceeds|maximum allowed input length|too many tokens|token limit exceeded"
    r"|more than (the )?max(imum)? tokens|\b(prompt|input|messages?)\b[^.]{0,40}exceed[^.]{0,40}(token|length)"
    r"|maximum model length|max_model_len|max_prompt_tokens|`inputs` tokens \+"
    r"|(message|request|conversation) (is )?too long|maximum prompt length|max_seq_len"
    r"|total tokens[^.]{0,40}exceed|maximum number of input tokens|max_tokens must be at least 1, got -"
    r"|(prompt|输入|上下文).{0,12}(超长|过长|超过|超出)"
)
_OUTPUT_LIMIT = r"max_?(new_|completion_|output_?)?tokens|maximum tokens you requested"
_OUTPUT_CAP = (
    r"(?:at most|less than or equal to|<=|\[1,|model limit of) ?`?(\d{1,3}(?:,\d{3})+|\d{4,})"
    r"|> (\d{4,}), which is the maximum"
)
_NOT_OVERFLOW = r"rate[ _]limit|too many requests|throttl|per minute"
_WINDOW = (
    r"(?:maximum (?:context|model|prompt) length(?: is| of)?|available context size|context size is"
    r"|context length of only|model's context length(?: is only)?|max_seq_len|max_model_len|max_total_tokens"
    r"|`max_new_tokens` must be <=|\+ \d+ >)"
    r"[ =]\(?(\d[\d,]{3,})|(\d{4,}) maximum"
)
_QUOTA = (
    r"insufficient[ _](quota|balance|credits)|billing_error|credit balance|billing_hard_limit"
    r"|exceeded_current_quota|key limit exceeded|arrearage|余额不足"
)
_BAD_KEY = r"api_key_invalid|(invalid|incorrect)[ _]api[ _]key|api key (not valid|expired)"
_NO_MODEL = (
    r"model_not_found|(invalid|unknown|unsupported|no such|not a valid)[ _]model"
    r"|model identifier is invalid|model_decommissioned"
    r"|model not exist|supported (api )?model names|\bmodel\b[^,;:]{0,100}(does not exist|not found)"
)
# What stands for the status when an error arrives inside a 200 stream.
_IMPLIED = {
    429: r"rate_limit|throttling|resource_exhausted",
    401: r"authentication_error|permission_error|accessdenied",
    408: r"timeout_error|modeltimeout",
    404: r"not_found",
    400: r"invalid_request|invalid_prompt|validationexception|context_length|exceed_context",
}
_WORDS = ("message", "Message", "detail", "msg", "error_description", "reason", "status_msg")
_REQUEST_IDS = ("request-id", "x-request-id", "x-amzn-requestid", "x-deepseek-request-id", "apim-request-id")


def request_id(headers: Mapping[str, str]) -> str | None:
    return next((headers[name] for name in _REQUEST_IDS if name in headers), None)


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> LlmError:
    """The error for a response that is not a stream. The content type is not trusted."""
    text = body.decode("utf-8-sig", "replace")
    try:
        payload = json.loads(text)
    except (ValueError, RecursionError):
        payload = re.sub(r"(?is)<(style|script)\b.*?(</\1>|$)|<[^<>]*>", " ", text)
    error = from_payload(payload, status)
    error.request_id = request_id(headers) or error.request_id
    if (wait := _retry_after(headers)) is not None:
        error.retry_after = wait
    elif error.code == "RATE_LIMIT" and error.retry_after is None:
        error.retry_after = _until_reset(headers)
    error.retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), error.retryable)
    return error


def is_error(event: Mapping[str, Any]) -> bool:
    """Whether what came with a status of success is an error. `object` is vLLM's, and `base_resp` MiniMax's."""
    outcome = event.get("base_resp")
    failed = isinstance(outcome, dict) and outcome.get("status_code")
    return bool(event.get("error") or event.get("object") == "error" or failed)


def from_payload(payload: Any, status: int | None = None) -> LlmError:
    """The error for a decoded body or, without *status*, for an event inside a stream."""
    if isinstance(payload, list) and payload:
        payload = payload[0]
    outer = payload if isinstance(payload, dict) else {"message": payload}
    inner = outer.get("error") or outer.get("errors") or outer.get("base_resp")
    inner = inner[0] if isinstance(inner, list) and inner else inner
    fields = inner if isinstance(inner, dict) else outer
    labels = [fields[key] for key in ("status_code", "code", "type", "status") if fields.get(key)]
    words = " ".join((_words(fields) or ", ".join(map(str, labels)) or _as_written(fields)).split())
    evidence = f"{labels} {words}".lower()
    implied = [label for label in labels if isinstance(label, int) and 400 <= label < 600]
    implied += [code for code, pattern in _IMPLIED.items() if re.search(pattern, str(labels).lower())]
    delay = re.search(r"(?:'retrydelay': '|try again in )([\d.hms]+)", f"{fields.get('details')} {words}".lower())
    return LlmError(
        _code(status or (implied[0] if implied else 500), evidence, bool(words)),
        f"HTTP {status}: {words or 'no explanation given'}" if status else words or "The stream reported an error.",
        status=status,
        request_id=outer.get("request_id"),
        retry_after=_seconds(delay[1]) if delay else None,
        retryable=True if "tool_use_failed" in labels else None,  # Groq: the model fumbled a call
    )


def _words(fields: Mapping[str, Any]) -> str:
    """The explanation, with a title before it and what a gateway has from its upstream after it."""
    title, upstream, param = fields.get("error"), fields.get("metadata"), fields.get("param")
    parts = (
        title if isinstance(title, str) else None,
        next(filter(None, map(fields.get, _WORDS)), None),
        upstream.get("raw") if isinstance(upstream, dict) else None,
        param if isinstance(param, str) and " " in param else None,  # a sentence, and not a parameter's name
    )
    return ": ".join(dict.fromkeys(map(str, filter(None, parts))))


def _as_written(fields: Mapping[str, Any]) -> str:
    return json.dumps(fields, ensure_ascii=False) if any(fields.values()) else ""


def stated_output_cap(words: str) -> int | None:
    """The highest output limit that the server takes, if it has refused ours and not a sum with the prompt."""
    found = re.search(_OUTPUT_CAP, words) if re.search(_OUTPUT_LIMIT, words, re.IGNORECASE) else None
    return _number(found) if found and " + " not in words else None


def counts_output(error: LlmError) -> bool:
    """Whether an overflow is of the prompt and the output limit together."""
    return bool(re.search(rf"(?i){_OUTPUT_LIMIT}|(in|for) the (completion|output)|output tokens", str(error)))


def stated_window(error: LlmError) -> int | None:
    """The context window that an overflow names, if it names one."""
    found = re.search(_WINDOW, str(error).lower()) if error.code == "CONTEXT_WINDOW_EXCEEDED" else None
    return _number(found) if found else None


def _number(found: re.Match[str]) -> int:
    return int((found[1] or found[2]).replace(",", ""))


def _code(status: int, evidence: str, explained: bool) -> str:
    if status == 402 or re.search(_QUOTA, evidence):
        return "QUOTA_EXCEEDED"
    if status in (401, 403, 407) or re.search(_BAD_KEY, evidence):
        return "AUTH"
    if status == 429:
        return "RATE_LIMIT"
    overflows = re.search(_OVERFLOW, evidence) and not (
        re.search(_NOT_OVERFLOW, evidence) or stated_output_cap(evidence)
    )
    if status == 413 or overflows or (status == 400 and not explained):  # the last: Cerebras
        return "CONTEXT_WINDOW_EXCEEDED"
    if status in (408, 504):
        return "TIMEOUT"
    if status >= 500 or status == 424:
        return "SERVER"
    if re.search(_NO_MODEL, evidence) or (status == 404 and "model" in evidence) or "deploymentnotfound" in evidence:
        return "UNKNOWN_MODEL"
    return "INVALID_REQUEST"


def _seconds(duration: str) -> float | None:
    """`90.5` for `1m30.5s`."""
    parts = re.findall(r"(\d+(?:\.\d+)?)(ms|h|m|s)", duration)
    units = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
    return sum(float(number) * units[unit] for number, unit in parts) if parts else None


def _until_reset(headers: Mapping[str, str]) -> float | None:
    """The wait for each allowance that is used up, in OpenAI's headers, which others have copied."""
    spent = [kind for kind in ("requests", "tokens") if headers.get(f"x-ratelimit-remaining-{kind}") == "0"]
    return max(filter(None, (_seconds(headers.get(f"x-ratelimit-reset-{kind}", "")) for kind in spent)), default=None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) / per_second
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return None
