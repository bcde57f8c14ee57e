"""The page, in headless Chromium with a fake microphone."""

import json
from pathlib import Path

import pytest

from support import needs
from support.browser import chromium
from support.server import ENDING, SPEECH, serving
from support.text import words

pytestmark = pytest.mark.hub


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(SPEECH, tmp_path_factory.mktemp("page")) as running:
        yield running


@pytest.fixture(scope="module")
def keyed(tiny):
    with serving("-m", "whisper-tiny", key="sesame") as running:
        yield running


@pytest.fixture
def page(browser, keyed):
    page, faults = browser.new_page(http_credentials={"username": "", "password": "sesame"}), []
    page.set_default_timeout(30_000)
    page.on("pageerror", faults.append)
    page.on("request", lambda x: x.url.startswith((keyed.url, "blob:")) or faults.append(x.url))
    page.goto(keyed.url)
    page.wait_for_selector("#language option[value=de]", state="attached")
    yield page
    page.context.close()
    assert faults == []


def saved(page, form):
    with page.expect_download() as download:
        page.click(f"[data-save={form}]")
    return download.value.suggested_filename, Path(download.value.path()).read_text("utf-8")


def hear(page, word):
    """Where the player went, and where the word is."""
    element = page.locator(".word", has_text=word)
    page.evaluate("""() => {
        window.played = new Promise((done) => (player.onplaying = () => done(player.currentTime)));
    }""")
    element.click()
    return page.evaluate("played"), float(element.get_attribute("title").split()[0])


def test_speaking(page):
    page.click("#speak")
    page.wait_for_selector(".pending:not(:empty)")
    page.wait_for_selector(".word:has-text('nerves')")
    page.click("#speak")
    page.wait_for_selector("#status:has-text('Done')")
    assert ENDING in words(page.inner_text("#transcript"))
    played, start = hear(page, "passes")
    assert played == pytest.approx(start - 0.1, abs=0.3)
    assert "passes" in saved(page, "vtt")[1]


def test_dropping_a_file(page, tiny, run):
    drop = """([bytes, name]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.evaluate(drop, [[*needs.SAMPLE.read_bytes()], "ear.wav"])
    page.wait_for_selector("#status:has-text('Done')")
    own = tiny.transcribe(needs.SAMPLE, word_timestamps=True)
    assert page.inner_text("#transcript") == own.text
    shaded = page.locator(".word.doubtful").all_inner_texts()
    assert shaded == [word.word for word in own.words if word.probability < 0.5]
    played, start = hear(page, "sound")
    assert played == pytest.approx(start - 0.1, abs=0.3)
    assert saved(page, "srt") == (
        "ear.srt",
        run(needs.SAMPLE, "-m", tiny.path, "--format", "srt")[1],
    )
    assert saved(page, "txt") == ("ear.txt", own.text + "\n")


def test_a_bad_file_says_why_and_text_stays_text(page):
    page.set_input_files(
        "#file", {"name": "<b>.wav", "mimeType": "audio/wav", "buffer": b"no" * 99}
    )
    page.wait_for_selector("#status.failed:has-text('Cannot read the upload')")
    word = {"word": "<b>x</b>", "start": 0, "end": 1, "probability": 0.1}
    event = json.dumps({"type": "transcript.text.delta", "delta": "<b>x</b>", "words": [word]})
    page.route("**/transcriptions", lambda route: route.fulfill(body=f"data: {event}\n\n"))
    page.set_input_files("#file", needs.SAMPLE)
    page.wait_for_selector("#status.failed:has-text('connection was lost')")
    assert (page.inner_text(".word.doubtful"), page.locator("b").count()) == ("<b>x</b>", 0)
