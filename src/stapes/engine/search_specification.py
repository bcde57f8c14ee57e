"""The specification of the ops of ops/search.py, in NumPy."""

from __future__ import annotations

from math import inf, log

import numpy as np

from stapes.engine.automaton import Automaton, Match
from stapes.engine.ops import search
from stapes.engine.program import Instruction
from stapes.engine.storage import Array, Floats, Ints

_REACH = 10.0  # in nats below the best: a keyword promotes no token from further down
_MOST_SYMBOLS = 10  # on one frame, as in NeMo
_PATIENCE = 15  # frames that a detour waits for its next token


def rank(op: Instruction, logits: Floats, bias: Floats, spans: Ints) -> tuple[Array, ...]:
    count = op.results[0].width
    ids = np.full((len(spans), count), -1, np.int32)
    scores = np.full((len(spans), count), -np.inf, np.float32)
    totals = np.empty((len(spans), 1), np.float32)
    for index, (row, first, end) in enumerate(spans):
        biased = (logits[row] + bias[0])[first:end]
        best = np.argsort(-biased, kind="stable")[:count]
        best = best[biased[best] > -np.inf]
        ids[index, : len(best)], scores[index, : len(best)] = first + best, biased[best]
        totals[index] = np.logaddexp.reduce(biased.astype(np.float64))
    return ids, scores, totals


def extend_beams(
    op: Instruction,
    ids: Ints,
    scores: Floats,
    totals: Floats,
    old: Ints,
    sums: Floats,
    *texts: Ints,
) -> tuple[Array, ...]:
    (end, heat), width = op.ints, op.results[0].count({}) // 2
    keywords, offers = Automaton(texts[0], texts[1], op.real), []
    for parent, row in enumerate(_offers(ids, scores, totals)):
        (length, *match), (so_far, boost, _) = old[parent, 2:].tolist(), sums[parent].tolist()
        for place, (token, odds) in enumerate(row):
            if not np.isfinite(odds) or (place > width and odds < row[0][1] - _REACH):
                break
            before = Match(*match)
            after, gain, _ = (
                keywords.close(before) if token == end else keywords.step(before, token)
            )
            worth = 1000 * odds / heat + _gumbel(heat, length, place) if heat else odds + gain
            beam, new = (token, parent, length + 1, *after), (so_far + odds, boost + gain, odds)
            offers.append((-(so_far + boost + worth), parent, beam, new))

    beams = np.zeros((2 * width, search.BEAM_WIDTH), np.int32)
    beams[:, 0], new_sums = -1, np.zeros((2 * width, search.SUMS_WIDTH), np.float32)
    rows = [0, width]  # the next for a beam that goes on, and for one that ends
    for _, _, beam, new in sorted(offers):
        if rows[0] == width or rows[1] == 2 * width:
            break
        ends = beam[0] == end
        beams[rows[ends]], new_sums[rows[ends]] = beam, new
        rows[ends] += 1
    return beams, new_sums


def advance_transducer(
    op: Instruction,
    ids: Ints,
    scores: Floats,
    totals: Floats,
    old: Ints,
    odds: Floats,
    phrases: Ints,
    spellings: Ints,
    durations: Ints | None,
) -> tuple[Array, ...]:
    step = _TransducerStep(old[0].copy(), odds[0].copy(), Automaton(phrases, spellings, op.real))
    lengths = [0] * len(ids) if durations is None else durations[:, 0].tolist()
    step.run(_offers(ids, scores, totals), lengths, op.ints[0])
    return step.state[None], step.odds[None]


class _TransducerStep:
    """A keyword's boost may turn the search away from the likeliest token. That starts a detour.

    If the keyword is completed, the detour's tokens stand. If its match breaks, the search goes
    back and takes the likeliest token after all, so an unfinished keyword leaves no trace.
    """

    def __init__(self, state: Ints, odds: Floats, keywords: Automaton) -> None:
        self.state, self.odds, self._keywords = state, odds, keywords
        self._place, self._fork = np.split(state[search.PLACE : search.FORK_TOKEN], 2)
        state[[search.TOKEN, search.VERDICT]] = -1, search.GOES_ON

    def run(self, frames: list[list[tuple[int, float]]], durations: list[int], blank: int) -> None:
        """Boosts play no part in passing a blank, so they add and lose no token."""
        row = 0
        while row < max(len(frames), 1):
            offers = frames[row] if frames else []
            waited = self._place[0] - self.state[search.TOKEN_FRAME]
            if not frames or (self.state[search.ON_DETOUR] and waited > _PATIENCE):
                self._settle(self._keywords.close(self._match).completed)
            elif not offers or np.isnan(offers[0][1]):
                self.state[search.VERDICT] = search.NOT_NUMBERS
            elif offers[0][0] != blank:
                self._choose([offer for offer in offers if offer[0] != blank], durations[row])
            else:
                skipped = max(durations[row], 1)
                self._place[:2], row = (self._place[0] + skipped, 0), row + skipped
                continue
            return

    @property
    def _match(self) -> Match:
        return Match(*self._place[2:].tolist())

    def _choose(self, offers: list[tuple[int, float]], duration: int) -> None:
        keywords, match, on_detour = self._keywords, self._match, self.state[search.ON_DETOUR]
        chosen = max(offers, key=lambda x: x[1] + max(keywords.step(match, x[0]).gain, 0))
        step = keywords.step(match, chosen[0])
        leaves = on_detour and (step.completed or not keywords.continues(match, chosen[0]))
        if leaves and step.completed and keywords.close(match).completed:
            self._settle(True)  # this token starts afresh, and is chosen anew
            return
        if chosen is not offers[0] and not on_detour:
            self.state[search.ON_DETOUR], self._fork[:] = True, self._place
            self.state[search.FORK_TOKEN], self.odds[1] = offers[0]
            self.state[search.FORK_DURATION] = duration
        self._emit(*chosen, duration)
        if leaves or not keywords.unpaid(step.match):
            self._settle(step.completed)

    def _settle(self, completed: bool) -> None:
        if self.state[search.ON_DETOUR] and not completed:
            self._place[:], self.state[search.VERDICT] = self._fork, search.WENT_BACK
            token, duration = self.state[[search.FORK_TOKEN, search.FORK_DURATION]]
            self._emit(token, self.odds[1], duration)
        self.state[search.ON_DETOUR] = False

    def _emit(self, token: int, odds: float, duration: int) -> None:
        frame, symbols = self._place[0], self._place[1] + 1
        self.state[[search.TOKEN, search.TOKEN_FRAME]], self.odds[0] = (token, frame), odds
        self.state[search.TOKEN_DURATION] = duration
        skipped = max(duration, 1) if symbols == _MOST_SYMBOLS else duration
        match = self._keywords.step(self._match, token).match
        self._place[:] = frame + skipped, 0 if skipped else symbols, *match


def best_path(op: Instruction, given: Floats, frames: Ints) -> Array:
    scores = np.nan_to_num(given[:, : frames[0, 0]].astype(np.float64), posinf=0, neginf=0)
    scores -= scores.max(0) * op.ints[0]
    sums = scores.cumsum(1)
    total, entries = sums[0], []
    for row, row_sums in zip(scores[1:], sums[1:], strict=True):
        # A row is entered from the one above, at the same frame or at the frame before.
        diagonal = np.concatenate([[-inf], total[:-1]])
        entering = np.maximum(total, diagonal) + row - row_sums
        entries.append((entering, diagonal >= total))
        total = np.maximum.accumulate(entering) + row_sums
    starts, frame = np.zeros((len(scores), 1), np.int32), scores.shape[1] - 1
    for index, (entering, moved_on) in reversed(list(enumerate(entries, 1))):
        starts[index] = frame = int(entering[: frame + 1].argmax())
        frame -= int(moved_on[frame])
    return starts


def _offers(ids: Ints, scores: Floats, totals: Floats) -> list[list[tuple[int, float]]]:
    """(token, log probability) of each row of the results of `rank`."""
    with np.errstate(invalid="ignore"):
        rows = zip(ids.tolist(), (scores - totals).tolist(), strict=True)
    return [[offer for offer in zip(*row, strict=True) if offer[0] >= 0] for row in rows]


def _gumbel(seed: int, position: int, place: int) -> float:
    bits = ((seed * 4099 + position) * 64 + place) % 2**32
    for _ in range(3):
        bits = ((bits ^ bits >> 16) * 0x45D9F3B + 1) % 2**32
    return -log(-log((bits + 0.5) / 2**32))
