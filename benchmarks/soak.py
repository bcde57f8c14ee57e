"""Mixed load on a server that it starts on loopback, with dropped connections and bad uploads.

    python benchmarks/soak.py AUDIO.wav MODEL... [--minutes 30] [--tools TOOLS.json]

It needs the extra `test`. Memory is flat if its median in the last fifth of the run is within 10%
of that in the second fifth. Exits with 1 if a target is missed.
"""

import argparse
import base64
import json
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import httpx2
import numpy as np
import psutil
from peers import read_wav
from targets import Targets
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

CLIENTS, ROUTE = 6, "/v1/audio/transcriptions"


class Client:
    """Each action returns what came of it."""

    def __init__(self, audio, port, wyoming_port, seed):
        self.file, self.pcm = (
            audio.read_bytes(),
            (read_wav(str(audio)) * 32767).astype("<i2").tobytes(),
        )
        self.port, self.wyoming_port, self.random = port, wyoming_port, Random(seed)
        self.http = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False)
        self.models = [x["id"] for x in self.http.get("/v1/models").json()["data"]]

    def upload(self, file=None, **options):
        form = self.random.choice(["json", "text", "srt", "vtt", "verbose_json"])
        fields = {"model": self.random.choice(self.models), "response_format": form}
        fields["stream"] = form == "json" and self.random.random() < 0.5
        return self.http.post(
            ROUTE, data=fields, files={"file": file or self.file}, **options
        ).status_code

    def bad_upload(self):
        data, at = bytearray(self.file), self.random.randrange(60)
        data[at : at + 4] = self.random.randbytes(4)
        cut = self.file[: self.random.randint(1, 4000)]
        return self.upload(
            self.random.choice([bytes(data[:99_999]), cut, self.random.randbytes(9999)])
        )

    def dropped_upload(self):
        request = self.http.build_request("POST", ROUTE, files={"file": self.file})
        head = "".join(f"{key}: {value}\r\n" for key, value in request.headers.items())
        data = f"POST {ROUTE} HTTP/1.1\r\n{head}\r\n".encode() + request.read()
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(data[: self.random.randrange(2 * len(data))])
            time.sleep(self.random.random() / 4)
        return "dropped"

    def complete(self):
        return self.http.post("/complete", json={"input": "A large latte."}).status_code

    def realtime(self):
        url = f"ws://127.0.0.1:{self.port}/v1/realtime?model={self.random.choice(self.models)}"
        try:
            with connect(url, proxy=None, max_queue=None) as link:
                settings = {"audio": {"input": {"format": {"rate": 16000}}}}
                link.send(json.dumps({"type": "session.update", "session": settings}))
                for chunk in self.chunks():
                    audio = base64.b64encode(chunk).decode()
                    link.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
                if self.random.random() < 0.4:
                    link.socket.shutdown(socket.SHUT_RDWR)
                    return "dropped"
                link.send('{"type": "input_audio_buffer.commit"}')
                link.send('{"type": "input_audio_buffer.clear"}')
                while "cleared" not in (event := link.recv(300)):
                    if "server_error" in event:
                        return 500
        except InvalidStatus as error:
            return error.response.status_code
        return "finished"

    def wyoming(self):
        form = {"rate": 16000, "width": 2, "channels": 1}
        with socket.create_connection(("127.0.0.1", self.wyoming_port), 300) as connection:
            for chunk in self.chunks():
                header = {"type": "audio-chunk", "data": form, "payload_length": len(chunk)}
                connection.sendall(json.dumps(header).encode() + b"\n" + chunk)
            if self.random.random() < 0.4:
                return "dropped"
            connection.sendall(b'{"type": "audio-stop"}\n')
            has_ended = any(b"transcript-stop" in line for line in connection.makefile("rb"))
        return "finished" if has_ended else 500

    def chunks(self):
        for start in range(0, self.random.randrange(1, len(self.pcm)), 6400):
            yield self.pcm[start : start + 6400]
            time.sleep(0.1)

    def run(self, deadline, rest):
        actions = [self.upload, self.bad_upload, self.dropped_upload, self.complete]
        outcomes, actions = Counter(), [*actions, self.realtime, self.wyoming]
        while time.monotonic() < deadline:
            action = self.random.choice(actions)
            outcomes[action.__name__, action()] += 1
            time.sleep(2 * rest * self.random.random())
        return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--tools")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rest", type=float, default=0, help="a client's mean pause, in seconds")
    args, targets = parser.parse_args(), Targets()
    line = [sys.executable, "-m", "stapes", "serve", "--port=0", "--wyoming", "--wyoming-port=0"]
    line += [f"--model={x}" for x in args.models] + [f"--tools={args.tools}"] * bool(args.tools)
    with (
        subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(CLIENTS + 1) as pool,
    ):
        try:
            found = (re.search(r"://127\.0\.0\.1:(\d+)", note) for note in server.stderr)
            wyoming_port, port = (int(next(filter(None, found))[1]) for _ in range(2))
            notes, deadline = (
                pool.submit(server.stderr.readlines),
                time.monotonic() + 60 * args.minutes,
            )
            clients = [Client(args.audio, port, wyoming_port, seed) for seed in range(CLIENTS)]
            runs, memory = [pool.submit(x.run, deadline, args.rest) for x in clients], []
            while time.monotonic() < deadline:
                memory.append(psutil.Process(server.pid).memory_info().rss / 2**20)
                time.sleep(1)
            outcomes = sum((run.result() for run in runs), Counter())
            time.sleep(10)
            held = re.findall(
                r"^stapes_in_progress\S* (.*)", clients[0].http.get("/metrics").text, re.M
            )
        finally:
            server.terminate()
        faults = [x for x in notes.result() if re.match("A request failed|Traceback", x)]
    for (action, outcome), count in sorted(outcomes.items(), key=str):
        print(f"{action}, {outcome}: {count}")
    fifths = [np.median(part) for part in np.array_split(memory, 5)]
    print("Median MiB in each fifth:", *(f"{x:.0f}" for x in fifths), *faults)
    failed = sum(count for (_, outcome), count in outcomes.items() if str(outcome).startswith("5"))
    targets.at_most("5xx replies and logged failures", failed + len(faults), 0)
    targets.at_most("Slots still held", sum(map(float, held)), 0)
    targets.at_most("Memory, last fifth over second", fifths[-1] / fifths[1], 1.1)
    sys.exit(targets.report())


if __name__ == "__main__":
    main()
