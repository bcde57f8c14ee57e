import os
import shutil
from contextlib import contextmanager

import numpy as np

from support import needs
from support.sound import wav


@contextmanager
def chromium(speech, folder):
    """Headless, with a microphone that says `speech` after a second."""
    needs.programs("chromium")
    voice = folder / "voice.wav"
    voice.write_bytes(wav(np.pad(speech, (16000, 16000 * 60))))
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags += [f"--use-file-for-fake-audio-capture={voice}", "--disable-quic"]
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # who cannot have the sandbox
    with needs.module("playwright.sync_api").sync_playwright() as playwright:
        path = shutil.which("chromium")
        yield playwright.chromium.launch(
            executable_path=path, args=flags, chromium_sandbox=not is_root
        )
