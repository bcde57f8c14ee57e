"""The JavaScript module and its page, in headless Chromium."""

import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stapes.api import Model
from stapes.audio.source import read_all
from stapes.engine.cpu import CpuExecutor
from stapes.registry.store import fetch
from support import digits, needs
from support.browser import chromium
from support.runner import assert_same, expected
from support.sound import encoded, wav

pytestmark = pytest.mark.toolchain


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(digits.held_out()[0][1], tmp_path_factory.mktemp("page")) as running:
        yield running


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on(
        "request",
        lambda x: x.url.startswith(("file:", "data:", "http://127.0.0.1:")) or faults.append(x.url),
    )
    yield page
    page.context.close()
    assert faults == []


class Host(SimpleHTTPRequestHandler):
    def end_headers(self):
        if Path(self.directory, "isolated").exists():
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


@pytest.fixture
def hosted(web, tmp_path):
    """The address of a static host for `tmp_path`, which starts with the build's files.

    Its pages are cross-origin isolated if it has a file called "isolated".
    """
    shutil.copytree(web, tmp_path, dirs_exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=tmp_path)) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def with_model(page, hosted, export, place, tmp_path):
    """Opens the page beside a model, and runs a script on `model` and `samples`."""

    def run(name, samples, script, options='{ wasm: await bytes("stapes.wasm") }'):
        shutil.copy(place / export(name)[0], tmp_path / "model.stapes")
        samples.tofile(tmp_path / "clip")
        page.goto(hosted)
        page.wait_for_selector("#status:has-text('is ready, from model.stapes')")
        return page.evaluate(f"""async () => {{
            const {{ load }} = await import("./stapes.js");
            const bytes = (name) => fetch(name).then((response) => response.arrayBuffer());
            const model = await load(await bytes("model.stapes"), {options});
            const samples = new Float32Array(await bytes("clip"));
            {script}
        }}""")

    return run


def in_python(export, name):
    return Model(fetch(export(name)[1]), CpuExecutor(None, "portable"))


@pytest.mark.parametrize(
    "name", ["whistle", "nemotron", pytest.param("whisper-tiny", marks=pytest.mark.hub)]
)
def test_the_module_gives_the_transcript_of_python(with_model, export, name):
    is_real = name == "whisper-tiny"
    samples = (
        read_all(needs.shared("speech", "long", "audio", "jfk.wav"))
        if is_real
        else digits.held_out()[1][1]
    )
    keywords = ["Americans", "seven", "four five"]
    got = with_model(
        name,
        samples,
        f"return model.transcribe(samples, {{ keywords: {keywords}, wordTimestamps: true }})",
    )
    assert got["words"]
    assert_same(
        [got], expected(in_python(export, name), [samples], keywords=keywords, word_timestamps=True)
    )


def test_it_streams_embeds_and_names_its_errors(with_model, export):
    samples, model = digits.held_out()[1][1], in_python(export, "nemotron")
    script = """
        const stream = model.stream({ chunkMs: 160 }), results = [], errors = [];
        for (let i = 0; i < samples.length; i += 1600) {
            results.push(stream.feed(samples.subarray(i, i + 1600)));
        }
        results.push(stream.finish());
        const { width, values } = model.embed(samples);
        for (const fail of [
            () => stream.feed(samples), () => model.transcribe([0]), () => load(samples),
            () => model.transcribe(samples, { beam_size: 1 }),
            () => model.stream({ language: "xx" }), () => (model.free(), model.describe()),
        ]) await (async () => fail())().catch((error) => errors.push(String(error)));
        return [results, width, [...values], errors];
    """
    results, width, values, errors = with_model("nemotron", samples, script)
    assert_same(results, expected(model, [samples], 100, att_context_right=1))
    assert_allclose(np.reshape(values, (-1, width)), model.embed(samples), rtol=0, atol=0)
    causes = ["finished", "Float32Array", "not an export", "no option beam_size", "'xx'", "freed"]
    for error, cause in zip(errors, causes, strict=True):
        assert (error.startswith("StapesError: "), cause in error) == (True, True), error


@pytest.mark.parametrize(
    ("is_isolated", "missing", "isa", "threads"),
    [
        (False, "none", "relaxed", 1),
        (True, "none", "relaxed", 3),
        (True, "thread.js", "relaxed", 1),
        (True, "stapes-threads*", "relaxed", 1),
        (True, "stapes-*", "simd128", 1),
        (True, "worker.js", "relaxed", 3),  # the page then uses the one that is built into it
    ],
)
def test_it_takes_the_fastest_module_that_it_can(
    with_model, tmp_path, is_isolated, missing, isa, threads
):
    text, samples, _ = digits.held_out()[1]
    if is_isolated:
        (tmp_path / "isolated").touch()
    for file in tmp_path.glob(missing):
        file.unlink()
    script = "return [model.describe(), model.transcribe(samples).text]"
    about, got = with_model("whistle", samples, script, "{ threads: 3 }")
    assert (about["isa"], about["threads"], got) == (isa, threads, text)


@pytest.mark.parametrize("suffix", ["", "-relaxed"])
def test_threads_change_no_bit_and_end_with_the_last_handle(with_model, tmp_path, suffix):
    (tmp_path / "isolated").touch()
    script = f"""
        const wasm = await bytes("stapes-threads{suffix}.wasm");
        const terminate = Worker.prototype.terminate;
        let ended = 0;
        Worker.prototype.terminate = function () {{ ended += 1; terminate.call(this); }};
        const other = await load(await bytes("model.stapes"), {{ wasm, threads: 3 }});
        const values = [model, other].map((each) => [...each.embed(samples).values]);
        await new Promise((resolve) => setTimeout(resolve, 50));  // so that the threads sleep
        const stream = other.stream(), counts = [];
        other.free();
        counts.push(ended);
        stream.feed(samples);
        const {{ text }} = stream.finish();
        stream.free();
        counts.push(ended);
        const error = await load(samples, {{ wasm, threads: 3 }}).catch(String);
        return [values, text, [...counts, ended], error];
    """
    text, samples, _ = digits.held_out()[1]
    options = f'{{ wasm: await bytes("stapes{suffix}.wasm") }}'
    (alone, together), got, ended, error = with_model("nemotron", samples, script, options)
    assert (together, got, ended, "not an export" in error) == (alone, text, [0, 2, 4], True)


@pytest.mark.hub
def test_relaxed_simd_gives_whispers_transcript(with_model, export):
    samples = read_all(needs.shared("speech", "long", "audio", "jfk.wav"))
    got = with_model("whisper-tiny", samples, "return model.transcribe(samples).text", "{}")
    assert words(got) == words(in_python(export, "whisper-tiny").transcribe(samples).text)


def words(text):
    return re.findall(r"\w+", text.lower())


def choose(page, name, file_name, data):
    page.wait_for_selector(f"#choose-{name}:enabled")
    page.set_input_files(f"#{name}", {"name": file_name, "mimeType": "audio/wav", "buffer": data})


@pytest.fixture
def from_a_disk(page, web, export, place):
    page.goto((web / "index.html").as_uri())
    choose(page, "model", "model", (place / export("whistle")[0]).read_bytes())
    return page


def shown(page, status):
    page.wait_for_selector(f"#status:has-text('{status}')")
    return " ".join(page.locator("#transcript span").all_inner_texts())


def test_the_page_transcribes_files_with_no_server(from_a_disk):
    page, (text, samples, _) = from_a_disk, digits.held_out()[0]
    choose(page, "audio", "<b>notes</b>.wav", b"not audio")
    assert shown(page, "<b>notes</b>.wav is not audio") == ""
    choose(page, "audio", "clip.flac", encoded(samples, "flac", "flac"))
    assert shown(page, "Transcribed") == text
    choose(page, "model", "clip.wav", wav(samples))
    shown(page, "not an export")
    assert page.is_disabled("#speak")


def test_the_page_hears_the_microphone(from_a_disk):
    page, (text, *_) = from_a_disk, digits.held_out()[0]
    page.click("#speak")
    page.wait_for_selector(f"#transcript span:first-child:has-text('{text.split()[-1]}')")
    page.click("#stop")
    assert shown(page, "Stopped") == text
