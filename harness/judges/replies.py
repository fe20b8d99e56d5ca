"""What an OpenAI-compatible server's response means."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from harness.model.thinking import split_thinking

_MODERATION = re.compile(
    r"moderation|flagged|content.?(filter|policy|management|exists risk)|data_inspection_failed", re.I
)
_GATEWAY_STATUSES = (502, 503, 504, *range(520, 531))


class Fault(Enum):
    RATE_LIMIT = auto()
    OUTAGE = auto()  # the server says that it is down, or nothing listens
    ERROR = auto()  # such as HTTP 500, which may be an outage or this request's own
    REQUEST = auto()  # the same request would fail again until a setting changes
    DECLINED = auto()  # the server will never take this text
    FORBIDDEN = auto()  # this text or the whole account; the server does not say which
    KEY = auto()
    FATAL = auto()  # every request would fail


@dataclass(frozen=True)
class Reply:
    text: str = ""
    thinking: str = ""
    cut_off: bool = False
    fault: Fault | None = None
    reason: str = ""  # the fault, in words


def read_response(status: int, text: str, options: Mapping[str, Any]) -> Reply:
    """`options` are the fields that every request holds beside its messages."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    if status != 200:
        error = body.get("error", body) if isinstance(body, dict) else text
        return _read_error(status, error, options)
    if body is None:
        return Reply(fault=Fault.REQUEST, reason="the reply is not JSON")
    try:
        # A gateway that has already sent its status line reports a failure in the body.
        if error := body.get("error") or body["choices"][0].get("error"):
            code = str(error.get("code") if isinstance(error, dict) else "")
            return _read_error(int(code) if re.fullmatch(r"[45]\d\d", code) else 500, error, options)
        return _read_choice(body["choices"][0])
    except (LookupError, TypeError, AttributeError):
        return Reply(fault=Fault.REQUEST, reason=f"the reply is not a chat completion: {text:.200}")


def _read_choice(choice: dict[str, Any]) -> Reply:
    message, finish = choice["message"], choice.get("finish_reason")
    if finish == "error":
        return Reply(fault=Fault.ERROR, reason="the server broke off its reply")
    if finish == "content_filter" or message.get("refusal"):
        return Reply(fault=Fault.DECLINED, reason=f"{message.get('refusal') or 'its content filter'!s:.300}")
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    text, inline = split_thinking(_text(content))
    thinking = message.get("reasoning") or message.get("reasoning_content") or inline
    thoughts = [_text(part.get("thinking")) for part in parts if isinstance(part, dict)]
    return Reply(text=text, thinking=_text(thinking) or "".join(thoughts), cut_off=finish == "length")


def _text(content: Any) -> str:
    """Content is a text, or a list of parts of which some are text."""
    if isinstance(content, list):
        content = "".join(
            part if isinstance(part, str) else part["text"]
            for part in content
            if isinstance(part, str) or part.get("type", "text") == "text"
        )
    return (content or "").encode(errors="replace").decode()


def _read_error(status: int, error: Any, options: Mapping[str, Any]) -> Reply:
    fields = error if isinstance(error, dict) else {}
    detail = " ".join(str(fields.get("message", error)).split()).encode(errors="replace").decode()
    reason = f"HTTP {status}: {detail:.300}"
    parameter = str(fields.get("param"))
    if status == 401:  # its text may quote part of the key
        return Reply(fault=Fault.KEY, reason="the server wants a valid key (HTTP 401)")
    if status in (402, 404, 405) or "insufficient_quota" in (fields.get("code"), fields.get("type")):
        return Reply(fault=Fault.FATAL, reason=f"{reason} (check `url`, `model` and the account)")
    if status in (400, 403, 422, 451) and _MODERATION.search(str(error)):
        return Reply(fault=Fault.DECLINED, reason=reason)
    if status == 400 and parameter in options:
        advice = "reasoning models need `temperature: null` and `max_tokens_field: max_completion_tokens`"
        return Reply(fault=Fault.FATAL, reason=f"the server refuses `{parameter}`. {reason} ({advice})")
    if status == 403:
        return Reply(fault=Fault.FORBIDDEN, reason=reason)
    if status == 429 and not detail.startswith("Request too large"):  # that one would never fit
        return Reply(fault=Fault.RATE_LIMIT, reason=reason)
    if status in _GATEWAY_STATUSES:
        return Reply(fault=Fault.OUTAGE, reason=reason)
    is_passing = status >= 500 or status in (408, 409)
    return Reply(fault=Fault.ERROR if is_passing else Fault.REQUEST, reason=reason)


def retry_after(headers: Mapping[str, str]) -> tuple[float, float] | None:
    """The seconds that a server asks this request to wait, and those that all the others should."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value):
            seconds = float(value) * unit
        elif date := parsedate_tz(value):
            seconds = max(math.ceil(mktime_tz(date) - time.time()), 0)
        else:
            continue
        # Whole seconds are rounded up, so there may be room for others up to a second sooner.
        return seconds, max(seconds - unit, 0)
    return None
