"""The tokenizer at the end of a .cact file: SentencePiece's BPE, with markers and bytes."""

from __future__ import annotations

import re
import struct
from functools import cached_property

from stapes.formats.cact import CactFile
from stapes.models.pieces import Pieces

_HEADER, _PIECE = struct.Struct("<5I2B2x"), struct.Struct("<fBH")
_NORMAL, _UNKNOWN, _CONTROL, _MARKER, _BYTE = range(5)
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}".encode()


class CactTokens:
    def __init__(self, file: CactFile) -> None:
        blob, self.count = file.tokenizer(), file.size("vocabulary")
        self._entries: list[tuple[bytes, int, float]] = []  # piece, kind, score
        try:
            count, _, self.end, self.start, _, self._prefix_space, _ = _HEADER.unpack_from(blob)
            end, unpack, append = _HEADER.size, _PIECE.unpack_from, self._entries.append
            for _ in range(min(count, self.count)):
                score, kind, length = unpack(blob, end)
                end += 7 + length
                append((blob[end - length : end], kind, score))
            spellings = [
                piece.replace(_SPACE, b" ") if kind == _NORMAL else _special(piece, kind)
                for piece, kind, _ in self._entries
            ]
        except (struct.error, ValueError):
            raise file.damaged("its tokenizer cannot be read") from None
        if end > len(blob) or count > self.count or max(self.end, self.start) >= count:
            raise file.damaged("its tokenizer does not match its vocabulary")
        self.pieces = Pieces(spellings + [b""] * (self.count - count))

    def encode(self, text: str) -> list[int]:
        spelled = (" " * bool(self._prefix_space and text) + text).replace(" ", _SPACE.decode())
        ids = []
        for index, part in enumerate(self._markers.split(spelled)):
            for piece in [part.encode()] if index % 2 else self._merge(part):
                found = self._ids.get(piece)
                ids += [found] if found is not None else [self._ids[b"<0x%02X>" % b] for b in piece]
        return ids

    def _merge(self, text: str) -> list[bytes]:
        """Keep joining the neighbours whose union is the best piece, the leftmost on a tie."""
        pieces = [character.encode() for character in text]
        while joins := [
            (-self._entries[found][2], i)
            for i in range(len(pieces) - 1)
            if (found := self._ids.get(pieces[i] + pieces[i + 1])) is not None
            and self._entries[found][1] == _NORMAL
        ]:
            i = min(joins)[1]
            pieces[i : i + 2] = [pieces[i] + pieces[i + 1]]
        return pieces

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        return {piece: token for token, (piece, _, _) in enumerate(self._entries)}

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        markers = [p.decode(errors="replace") for p, kind, _ in self._entries if kind == _MARKER]
        longest_first = sorted(filter(None, markers), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _special(piece: bytes, kind: int) -> bytes:
    if kind == _BYTE:
        return bytes([int(piece[3:5], 16)])
    return piece.replace(_SPACE, b" ") if kind == _MARKER else b""
