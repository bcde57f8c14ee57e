"""transcribe.cpp, as an outside implementation of Nemotron."""

import os
import subprocess
import sys

import numpy as np

from support import needs


def session(path):
    """On one thread, since its threads spin, and would starve tests that run beside them."""
    return needs.module("transcribe_cpp").Model(str(path), backend="cpu").session(n_threads=1)


def transcribe(opened, samples, lookahead=None):
    if lookahead is None:
        return opened.run(samples, timestamps="token")
    options = needs.module("transcribe_cpp").ParakeetStreamOptions(att_context_right=lookahead)
    with opened.stream(family=options) as stream:
        for start in range(0, len(samples), 1280):
            stream.feed(samples[start : start + 1280])
        stream.finalize()
        return stream.snapshot()


def dump(path, samples, folder, lookahead=None):
    """Fill a folder with its tensors. It reads that setting on import, hence the new process."""
    needs.module("transcribe_cpp")
    folder.mkdir()
    code = (
        "import sys, numpy; from support import peer;"
        "samples = numpy.frombuffer(sys.stdin.buffer.read(), 'f4');"
        f"peer.transcribe(peer.session(sys.argv[1]), samples, {lookahead})"
    )
    settings = {"TRANSCRIBE_DUMP_DIR": str(folder), "PYTHONPATH": str(needs.ROOT / "tests")}
    command = [sys.executable, "-c", code, path]
    subprocess.run(command, input=samples.tobytes(), env=os.environ | settings, check=True)
    return folder


def encode(path, samples, folder, width):
    return np.fromfile(dump(path, samples, folder) / "enc.final.f32", "<f4").reshape(-1, width)
