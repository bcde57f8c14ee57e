"""Measures the C library and its WebAssembly build beside Python. Needs Linux and Chromium.

    cmake -S native -B build/c && cmake --build build/c && python native/cross/build.py wasi
    python benchmarks/embedded.py AUDIO.wav MODEL.cact [--native build/c] [--wasi dist/wasi]

Random weights will do. For WebAssembly, a copy of the model is made whose decoder stops after 30
steps of 5 beams. Exits with 1 if a target is missed.
"""

import argparse
import ctypes
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path
from statistics import median

import numpy as np
from peers import read_wav
from targets import Targets

import stapes

SECONDS, STEPS = 10, 30
RUN_WASI = Path(__file__).parents[1] / "native" / "cross" / "run_wasi.py"
MODULES = ["stapes", "stapes-relaxed", "stapes-threads", "stapes-threads-relaxed"]
ISOLATED = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}
IN_CHROMIUM = """async ([names, threads, rounds]) => {
  const { load } = await import("./stapes.js");
  const bytes = (name) => fetch(name).then((response) => response.arrayBuffer());
  const [exported, clip, models] = [await bytes("short.stapes"), await bytes("clip.f32"), []];
  for (const name of names) {
    models.push(await load(exported, { wasm: await bytes(`${name}.wasm`), threads }));
  }
  const round = () => models.map((model) => model.transcribe(new Float32Array(clip)));
  return Array.from({ length: 2 + rounds }, round).slice(2); // once the compiler has warmed up
}"""


def write_wav(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.rint(samples * 32768).astype("<i2").tobytes())
    return path


def whole_process(command, folder):
    """Seconds and peak MB, by GNU time, since a child of Python starts at Python's peak."""
    began, timed = time.perf_counter(), ["/usr/bin/time", "-f", "%M", "-o", folder / "peak"]
    subprocess.run([*timed, *command], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, int((folder / "peak").read_text()) * 1024 / 1e6


def warm(args, export, samples):
    """Median seconds of one call in C and in Python, taken in turns."""
    library, pointer = ctypes.CDLL(str(args.native.resolve() / "libstapes.so")), ctypes.c_void_p
    library.stapes_load.restype, library.stapes_transcribe.restype = pointer, ctypes.c_char_p
    handle = pointer(library.stapes_load(bytes(export), args.threads))
    given, model = (
        (pointer(samples.ctypes.data), ctypes.c_size_t(len(samples))),
        stapes.load(args.model, threads=args.threads),
    )
    calls = (
        lambda: json.loads(library.stapes_transcribe(handle, *given, None))["text"],
        lambda: model.transcribe(samples).text,
    )
    seconds, texts = ([], []), set()
    for _ in range(args.rounds):
        for call, own in zip(calls, seconds, strict=True):
            time.sleep(0.02)  # lets the other's threads stop spinning
            began = time.perf_counter()
            texts.add(call())
            own.append(time.perf_counter() - began)
    if len(texts) > 1:
        sys.exit(f"The two gave different texts: {texts}")
    return [*map(median, seconds)]


def native(args, folder, samples, targets):
    export = stapes.export(args.model, folder / "model.stapes")
    targets.at_most(
        "Export, % over the .cact", 100 * export.stat().st_size / args.model.stat().st_size - 100, 5
    )
    subprocess.run(["strip", "-o", folder / "stripped", args.native / "libstapes.so"], check=True)
    targets.at_most("Stripped libstapes.so, MB", (folder / "stripped").stat().st_size / 1e6, 1.5)

    options = ["--threads", str(args.threads), "--word-timestamps"]
    for length in (SECONDS, 30):
        clip = write_wav(folder / "clip.wav", np.resize(samples, 16000 * length))
        commands = (
            [args.native / "stapes-run", export],
            [sys.executable, "-m", "stapes", "-m", args.model],
        )
        runs = [[whole_process([*x, clip, *options], folder) for x in commands] for _ in range(5)]
        (seconds, megabytes), (theirs, their_megabytes) = np.median(runs, 0)
        print(f"Whole process on {length} s: {seconds:.2f} s and {megabytes:.0f} MB", end=", ")
        print(f"against Python's {theirs:.2f} s and {their_megabytes:.0f} MB.")
        targets.at_most(f"Runner on {length} s, MB", megabytes, 50)
    ours, theirs = warm(args, export, samples)
    print(
        f"One call on {SECONDS} s: {1000 * ours:.0f} ms, against Python's {1000 * theirs:.0f} ms."
    )
    targets.at_least("Speed of a call, over Python's", theirs / ours, 1)


def in_chromium(folder, threads, rounds):
    """Each module's results, taken in turns on a page that is cross-origin isolated."""
    from playwright.sync_api import sync_playwright

    def serve(route):
        name = route.request.url.rpartition("/")[2]
        content = {"path": folder / name} if name else {"content_type": "text/html"}
        route.fulfill(headers=ISOLATED, **content)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page()
        page.context.route("**", serve)
        page.goto("http://localhost/")
        results = zip(*page.evaluate(IN_CHROMIUM, [MODULES, threads, rounds]), strict=True)
        return {f"Chromium, {name}.wasm": x for name, x in zip(MODULES, results, strict=True)}


def webassembly(args, folder, samples, targets):
    short = bytearray(args.model.read_bytes())
    struct.pack_into("<I", short, 52, STEPS + 3)  # the header's longest sequence
    (folder / "short.cact").write_bytes(short)
    stapes.export(folder / "short.cact", folder / "short.stapes")
    write_wav(folder / "clip.wav", samples)
    samples.tofile(folder / "clip.f32")
    shutil.copytree(args.wasi / "web", folder, dirs_exist_ok=True)

    rounds = args.rounds // 2
    command = [
        sys.executable,
        RUN_WASI,
        args.wasi.resolve() / "bin" / "stapes-run.wasm",
        "short.stapes",
    ]
    lines = subprocess.check_output([*command, *["clip.wav"] * rounds], cwd=folder).splitlines()
    runs = {"Wasmtime": [*map(json.loads, lines)], **in_chromium(folder, args.threads, rounds)}
    print("\n| | First token (ms) | Steps (ms) | Times real time |\n|---|---:|---:|---:|")
    for name, results in runs.items():
        first = median(x["ttft_ms"] for x in results) / 1000
        steps = median((STEPS + 1) / x["decode_tps"] for x in results)  # the first token takes none
        speed = SECONDS / (first + steps)
        print(f"| {name} | {1000 * first:.0f} | {1000 * steps:.0f} | {speed:.1f} |")
    targets.at_least(f"{name}, times real time", speed, 30)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio")
    parser.add_argument("model", type=Path)
    parser.add_argument("--native", type=Path, default=Path("build/c"))
    parser.add_argument("--wasi", type=Path, default=Path("dist/wasi"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=21)
    args, targets = parser.parse_args(), Targets()
    samples = np.resize(read_wav(args.audio), 16000 * SECONDS).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        native(args, Path(folder), samples, targets)
        webassembly(args, Path(folder), samples, targets)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
