import os
import signal
import subprocess
import sys

from support import needs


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


def python_bound_by_rights(*arguments):
    """Run Python so that a read-only file or folder refuses it, even when the tests run as root."""
    command = [sys.executable, *map(str, arguments)]
    if sys.platform != "win32" and os.geteuid() == 0:
        needs.programs("setpriv")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all", *command]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr
