"""Requests and results in, checked replies out."""

from __future__ import annotations

import json
import re
import threading
from datetime import date, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from stapes.engine.executor import create_executor
from stapes.engine.memory import peak_memory
from stapes.errors import OptionError
from stapes.tools.chat import Answer, Chat, ChatModel
from stapes.tools.grammar import Grammar
from stapes.tools.grounding import Evidence, is_negated
from stapes.tools.schemas import Schema, compact
from stapes.tools.toolbox import Toolbox

_DATED = re.compile(r"\bdate\s*:|\d{4}-\d\d-\d\d|^\{", re.IGNORECASE)
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")  # whatever the locale


class Conversation:
    def __init__(
        self, model: ChatModel, toolbox: Toolbox, facts: str, auto_date: bool, min_confidence: float
    ) -> None:
        self._model, self._toolbox, self._facts = model, toolbox, facts
        self._dates, self._min_confidence = auto_date and not _DATED.search(facts), min_confidence
        self._day: date | None = None
        self.reset()  # first, since it refuses too many tools sooner than the grammar would
        self._grammar = Grammar(toolbox, model.vocabulary)

    def reset(self) -> None:
        if self._is_stale(now := datetime.now()):
            today = f"date: {now:%Y-%m-%d} {_WEEKDAYS[now.weekday()]} {now:%H:%M}"
            facts = "; ".join(filter(None, [today * self._dates, self._facts]))
            self._chat, self._day = Chat(self._model, facts, self._toolbox.json), now.date()
        self._chat.reset()
        self._evidence, self._request, self._awaits_results = Evidence(), "", False
        self._evidence.add(self._facts)

    def ask(self, request: str, forced: bool, most: int) -> dict[str, Any]:
        if not request:  # a model would invent something to do
            return self._reply(Answer()) | {"reason": "The request is empty."}
        if not self._chat.goes_on_with(request, most) or self._is_stale(datetime.now()):
            self.reset()
        required = self._toolbox.triggered(request) or tuple(self._toolbox.offers) * forced
        answer = self._chat.ask(request, self._grammar.start(required), bool(required), most)
        self._request = request
        self._evidence.add(request)
        return self._reply(answer)

    def tell(self, results: object, most: int) -> dict[str, Any]:
        if not self._awaits_results:
            raise OptionError("The last reply had no calls, so there can be no results.")
        answer = self._chat.tell(text := _as_json(results), self._grammar.start(()), most)
        if not answer.error:
            self._evidence.add(text)
        reply = self._reply(answer)
        self._awaits_results |= bool(answer.error)  # the chat is as it was, so they may come again
        return reply

    def ungrounded(self, call: Schema) -> list[str]:
        return self._evidence.ungrounded(call, self._toolbox.tools[call["name"]].parameters)

    def _is_stale(self, now: datetime) -> bool:
        return self._day is None or (self._dates and self._day != now.date())

    def _reply(self, answer: Answer) -> dict[str, Any]:
        calls = [self._toolbox.translate(call) for call in json.loads(answer.calls or "[]")]
        code, error = answer.error or (None, None)
        if fault := next(filter(None, map(self._toolbox.fault, calls)), None):
            code, error, calls = "invalid", fault, []
        confidence = answer.confidence
        doubted = bool(calls) and confidence is not None and confidence < self._min_confidence
        self._awaits_results = bool(calls) and not doubted
        reply: dict[str, Any] = {
            "type": "respond" if answer.calls is None else "call",
            "success": error is None,
            "error": error,
            "error_code": code,
            "reason": f"The confidence is under {self._min_confidence}." if doubted else None,
            "function_calls": [] if doubted else calls,
            "suppressed_calls": calls if doubted else [],
            "reasoning": answer.reasoning,
            "confidence": confidence and round(confidence, 3),
            "prefill_tps": round(answer.prefill_tps, 1),
            "decode_tps": round(answer.decode_tps, 1),
            "peak_ram_mb": round(peak_memory() / 1e6, 1),
        }
        if calls:
            ungrounded = [field for call in calls for field in self.ungrounded(call)]
            reply["validation"] = {"ungrounded": ungrounded, "negation": is_negated(self._request)}
        return reply


def _as_json(results: object) -> str:
    """Functions may return anything."""
    try:
        return compact(json.loads(to_json(results, inf_nan_mode="strings", fallback=str)))
    except ValueError:  # it holds itself, or bytes that are not text
        return compact(ascii(results))


_loading = threading.Lock()


def shared_model(
    path: Path, exact: bool, depth: int | None, backend: str, threads: int | None
) -> ChatModel:
    """Agents share the last two models that were loaded."""
    with _loading:
        return _load(path.resolve(), path.stat().st_mtime_ns, exact, depth, backend, threads)


@lru_cache(2, typed=True)
def _load(
    path: Path, version: int, exact: bool, depth: int | None, backend: str, threads: int | None
) -> ChatModel:
    return ChatModel(path, create_executor(backend, threads), exact, depth)
