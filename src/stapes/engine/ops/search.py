"""One step of each search, so that Python and the C library only have to loop over it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stapes.engine.ops.recorder import Recorder
from stapes.engine.program import Instruction, Rows, Tensor
from stapes.engine.storage import DType, Ints

# A beam: its last token, or -1 for no beam; its parent's row; its length; its match of keywords.
# Its sums: its log probability, its boost, and its last token's log probability.
BEAM_WIDTH, SUMS_WIDTH = 6, 3

# A transducer's state: these four, then its place, the place where its detour left, and the token
# that was likeliest there, and the durations of the two tokens. A place is a frame, the tokens
# emitted on it, and a match. Its odds are the log probabilities of the two tokens.
TOKEN, TOKEN_FRAME, VERDICT, ON_DETOUR = range(4)
PLACE, FORK, FORK_TOKEN, TOKEN_DURATION, FORK_DURATION, STATE_WIDTH = 4, 9, 14, 15, 16, 17
GOES_ON, WENT_BACK, NOT_NUMBERS = range(3)


def pack_texts(texts: Sequence[bytes]) -> Ints:
    """One column of words: their count, where each starts and the last ends, then the bytes."""
    edges, joined = np.cumsum([0, *map(len, texts)]), b"".join(texts)
    words = np.frombuffer(joined + bytes(-len(joined) % 4), np.int32)
    return np.concatenate([[len(texts)], edges, words], dtype=np.int32)[:, None]


@dataclass(frozen=True)
class Boosts:
    """Keywords, in two results of `pack_texts`. Both are empty if there are none."""

    phrases: Tensor  # sorted
    spellings: Tensor  # of each token, written as the phrases are
    nats: float  # for each letter


class SearchOps(Recorder):
    def boosts(self, nats: float) -> Boosts:
        """Declare the next two arguments."""
        return Boosts(
            self.input("phrases", 1, DType.I32), self.input("spellings", 1, DType.I32), nats
        )

    def rank(self, logits: Tensor, bias: Tensor, spans: Tensor, count: int) -> tuple[Tensor, ...]:
        """For each span (row, first, end) of logits + bias: its best ids, their scores, its total.

        The total is the log of the sum of exponentials. Missing ids are -1, with a score of -inf.
        """
        self._expect(logits, logits.rows, logits.width)
        self._expect(bias, 1, logits.width)
        self._expect(spans, spans.rows, 3, DType.I32)
        rows = spans.rows
        results = (Tensor(rows, count, DType.I32), Tensor(rows, count), Tensor(rows, 1))
        self._instructions.append(Instruction("rank", results, (logits, bias, spans)))
        return results

    def extend_beams(
        self,
        ranked: Sequence[Tensor],
        old: tuple[Tensor, Tensor],
        boosts: Boosts,
        *,
        width: int,
        end: int,
        temperature: float = 0.0,
    ) -> tuple[Tensor, Tensor]:
        """The (beams, sums) that follow the `old` ones, each of which has a row of `ranked`.

        The first `width` rows go on, the best first. The next `width` have reached the token `end`.
        A temperature adds noise, which depends only on it and on the position.
        """
        shapes, ints = (BEAM_WIDTH, SUMS_WIDTH), (end, round(1000 * temperature))
        return self._step(
            "extend_beams", ranked, old, boosts, ints, shapes, ranked[0].rows, 2 * width
        )

    def advance_transducer(
        self,
        ranked: Sequence[Tensor],
        old: tuple[Tensor, Tensor],
        boosts: Boosts,
        *,
        blank: int,
        durations: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The (state, odds) after the next token, or after all of `ranked` if none comes.

        Its rows are the next frames. With no rows at all, a detour ends. A TDT gives
        `durations`: for each row, the frames that its token or its blank moves the search on by.
        """
        self._expect(durations, ranked[0].rows, 1, DType.I32)
        results = self._step(
            "advance_transducer", ranked, old, boosts, (blank,), (STATE_WIDTH, 2), 1, 1
        )
        step = self._instructions.pop()
        self._instructions.append(replace(step, operands=(*step.operands, durations)))
        return results

    def best_path(self, scores: Tensor, frames: Tensor, *, relative: bool) -> Tensor:
        """Dynamic time warping: the column at which the best monotonic path enters each row.

        The path ends after `frames` columns. If `relative`, a score counts from its column's best.
        """
        self._expect(scores, scores.rows, scores.width)
        self._expect(frames, 1, 1, DType.I32)
        return self._record(
            "best_path", Tensor(scores.rows, 1, DType.I32), (scores, frames), (relative,)
        )

    def _step(
        self,
        op: str,
        ranked: Sequence[Tensor],
        old: tuple[Tensor, Tensor],
        boosts: Boosts,
        ints: tuple[int, ...],
        widths: tuple[int, int],
        old_rows: int | Rows,
        new_rows: int,
    ) -> tuple[Tensor, Tensor]:
        self._expect(old[0], old_rows, widths[0], DType.I32)
        self._expect(old[1], old_rows, widths[1])
        results = Tensor(new_rows, widths[0], DType.I32), Tensor(new_rows, widths[1])
        operands = (*ranked, *old, boosts.phrases, boosts.spellings)
        self._instructions.append(Instruction(op, results, operands, ints, boosts.nats))
        return results
