"""Each engine behind one interface: load(model, threads) gives transcribe(audio, beams) -> text.

Run as a script, it serves one engine to speed.py: it loads the model, then transcribes once for
each beam size on standard input. It imports nothing that the engine itself would not.
"""

import sys
import time


def load_stapes(model, threads):
    import stapes

    loaded = stapes.load(model, threads=threads)
    return lambda audio, beams: loaded.transcribe(audio, "en", beam_size=beams).text


def load_faster_whisper(model, threads):
    from faster_whisper import WhisperModel

    loaded = WhisperModel(model, device="cpu", compute_type="int8", cpu_threads=threads)

    def transcribe(audio, beams):
        # Timestamps are off, as they are in stapes for one window, so both write the same tokens.
        options = {"language": "en", "beam_size": beams, "without_timestamps": True}
        return "".join(segment.text for segment in loaded.transcribe(audio, **options)[0])

    return transcribe


def load_transcribe_cpp(model, threads):
    import transcribe_cpp

    from stapes.audio.source import read_all

    session = transcribe_cpp.Model(model, backend="cpu").session(n_threads=threads)
    return lambda audio, _: session.run(read_all(audio), language="en", timestamps="none").text


LOADERS = {
    "stapes": load_stapes,
    "faster-whisper": load_faster_whisper,
    "transcribe.cpp": load_transcribe_cpp,
}


def convert_for_faster_whisper(name, scratch):
    """Convert OpenAI's weights as faster-whisper's published models are: to float16."""
    import subprocess

    folder = scratch / f"{name}-ct2"
    command = [sys.executable, "-m", "ctranslate2.converters.transformers"]
    command += ["--model", f"openai/{name}", "--output_dir", folder, "--quantization", "float16"]
    command += ["--copy_files", "tokenizer.json", "preprocessor_config.json"]
    subprocess.run(command, check=True, capture_output=True)
    return folder


if __name__ == "__main__":
    engine, model, threads, audio = sys.argv[1:]
    transcribe = LOADERS[engine](model, int(threads))
    for line in sys.stdin:
        start = time.perf_counter()
        text = transcribe(audio, int(line))
        print(time.perf_counter() - start, *text.split(), flush=True)
