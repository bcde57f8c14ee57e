"""Requests that cannot be served, in OpenAI's error envelope."""

from __future__ import annotations

import logging

from starlette.responses import JSONResponse

from stapes.errors import AudioError, OptionError

log = logging.getLogger("stapes")

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="stapes", charset="UTF-8"'},  # so a browser asks
    429: {"Retry-After": "1"},
}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @classmethod
    def of(cls, error: Exception) -> Refusal:
        """Any other error is the server's own, and only its log gets the details."""
        if isinstance(error, Refusal):
            return error
        if isinstance(error, AudioError):
            return cls(400, "invalid_audio", str(error), "file")
        if isinstance(error, OptionError):
            return invalid(None, str(error))
        log.error("A request failed: %r", error)
        return cls(500, "server_error", "The server failed. Its log has the cause.")

    @property
    def fields(self) -> dict[str, str | None]:
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        message = str(self)[:2000].encode(errors="replace").decode()
        kind = _TYPES.get(self.status, usual)
        return {"message": message, "type": kind, "param": self.param, "code": self.code}

    def response(self) -> JSONResponse:
        return JSONResponse({"error": self.fields}, self.status, _HEADERS.get(self.status))


def invalid(param: str | None, message: str) -> Refusal:
    return Refusal(400, "invalid_value", message, param)


def too_large(subject: str, limit: str) -> Refusal:
    return Refusal(413, "too_large", f"{subject} is over the limit of {limit}.")
