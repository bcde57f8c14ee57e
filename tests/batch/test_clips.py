"""Finding recordings in manifests, folders and globs."""

import json

import pytest

from stapes import OptionError
from stapes.batch.clips import Clip, find_clips, read_manifest
from stapes.cli.common import read_lines
from support.sound import tone, wav

LINES = ['{"audio": "é 1.wav", "text": "one"}', '{"id": 2, "audio": "in/2.wav", "ref_text": "two"}']
SAVED = {
    "clean": lambda lines: "\n".join(lines) + "\n",
    "no last newline": "\n".join,
    "windows": lambda lines: "\ufeff" + "\r\n".join(lines) + "\r\n",
    "blank lines": lambda lines: "\n \n" + " \n\n\t".join(lines) + "\n\n",
    "joined": lambda lines: "".join(f"\ufeff{line}\n" for line in lines),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_lists_read_the_same_however_they_are_saved(tmp_path, save):
    (path := tmp_path / "list").write_bytes(save(LINES).encode())
    assert read_lines(path) == LINES
    assert read_manifest(path) == [
        Clip(str(tmp_path / "é 1.wav"), None, "one"),
        Clip(str(tmp_path / "in" / "2.wav"), "2", "two"),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"audio": "a.wav",}', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'"a.wav"', "not a JSON object"),
        (b'{"path": "a.wav"}', 'no "audio"'),
        (b'{"audio": 7}', "must be a string"),
        (b'{"audio": "a.wav", "start_sample": -1}', "from 0 up"),
        (b'{"audio": "a.wav", "id": "2"}', "line 1 has the same id"),
        ('{"audio": "é.wav"}'.encode("cp1252"), "not UTF-8"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_line_is_named_by_number(tmp_path, line, cause):
    (path := tmp_path / "list").write_bytes(LINES[1].encode() + b"\r\n\r\n" + line)
    with pytest.raises(OptionError, match=f"line 3 .*{cause}"):
        read_manifest(path)


def test_folders_and_globs_give_each_recording_once(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.MP3", "in/b[1].wav", "in/._b.wav", "notes.txt"):
        (tmp_path / name).touch()
    inputs = tmp_path, tmp_path / "**" / "*.wav", tmp_path / "in" / "b[1].wav"
    found = find_clips([*map(str, inputs)])
    assert [clip.file for clip in found] == [str(tmp_path / x) for x in ("a.MP3", "in/b[1].wav")]
    with pytest.raises(OptionError, match="no recordings at"):
        find_clips([str(tmp_path / "*.ogg")])


def test_a_clip_is_cut_by_samples_at_the_file_s_own_rate(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(tone(8000), 8000))
    record = {"audio": "a.wav", "start_sample": 9001, "num_samples": 500}
    (path := tmp_path / "list").write_text(json.dumps(record))
    assert read_manifest(path)[0].audio() == pytest.approx(tone(16000)[18002:19002], abs=1e-3)
