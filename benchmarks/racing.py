"""Times engines in turns, each in a process of its own, so that a change in load falls on all."""

import os
import subprocess
import sys
import time
from statistics import median

SETTLE_SECONDS = 0.3  # lets the last engine's threads stop spinning


def start(command, settings=None):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, env=os.environ | (settings or {}), text=True, **pipes)


def race(commands, request, rounds, settings=None):
    """Median seconds of one request to peers.py, with each engine loaded and warm."""
    workers = {engine: start(command, settings) for engine, command in commands.items()}
    seconds = {engine: [] for engine in workers}
    for turn in range(rounds + 1):
        for engine, worker in workers.items():
            time.sleep(SETTLE_SECONDS)
            print(request, file=worker.stdin, flush=True)
            elapsed, _, text = worker.stdout.readline().partition(" ")
            if not text:
                sys.exit(f"{engine} gave no text. To see why, run: {' '.join(commands[engine])}")
            if turn:
                seconds[engine].append(float(elapsed))
            else:
                print(f"{engine}: {text.strip()[:110]}", file=sys.stderr)
    for worker in workers.values():
        worker.communicate()
    return {engine: median(times) for engine, times in seconds.items()}


def whole_processes(commands, rounds, request=1):
    """Median seconds and peak MiB from starting Python to its exit after one request."""
    seconds, memory = ({engine: [] for engine in commands} for _ in range(2))
    for _ in range(rounds):
        for engine, command in commands.items():
            began = time.perf_counter()
            process = start(command)
            print(request, file=process.stdin)
            process.stdin.close()
            process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{engine} failed. To see why, run: {' '.join(command)}")
            seconds[engine].append(time.perf_counter() - began)
            memory[engine].append(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
    return [{engine: median(v) for engine, v in figures.items()} for figures in (seconds, memory)]
