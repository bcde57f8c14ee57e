import json

import pytest

from support import coffee, digits
from support.server import serving


@pytest.fixture(scope="session")
def server(tiny, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools") / "tools.json"
    tools.write_text(json.dumps([coffee.TOOL]))
    models = ["-m", "whisper-tiny", "-m", digits.NEMOTRON, "-m", coffee.NEEDLE]
    with serving(*models, "--tools", tools) as running:
        yield running


@pytest.fixture(scope="session")
def strict():
    """With a key and small limits."""
    limits = ["--max-upload-mib", 1, "--max-audio-seconds", 20, "--idle-seconds", 3]
    slots = ["--max-streams", 2, "--max-requests", 2]
    with serving("-m", digits.NEMOTRON, *limits, *slots, key="sesame") as running:
        yield running
