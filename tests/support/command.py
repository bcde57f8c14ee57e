import os
import signal
import subprocess
import sys


def start(*arguments, **environment):
    """Start the `stapes` command in a process of its own."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", "stapes", *map(str, arguments)]
    # A shell makes a background job ignore Ctrl-C, and a child would inherit that, but no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(command, env=os.environ | environment, **pipes)


def finish(process, given=b""):
    """(exit status, standard output, standard error)"""
    out, err = process.communicate(given, timeout=120)
    return process.returncode, out.decode(), err.decode()
