"""An executor that runs programs in another build of the library, through native/tests/replay.cpp.

The input is little-endian: a count of buffers; for each, eight integers and its bytes, if it has
any yet; a count of instructions; for each, its op's name in 32 bytes and a stapes_instruction.
"""

import io
import struct
import subprocess
from dataclasses import astuple
from functools import cache, partial

import numpy as np
import pytest
from filelock import FileLock

from stapes.engine.cpu import to_pack
from stapes.engine.executor import Executor
from stapes.engine.fusion import fuse
from stapes.engine.program import Matrix
from stapes.engine.storage import NUMPY_TYPES
from support import builds, needs

UNSUPPORTED_ISA = 77


def once(name, make):
    """Make a build, unless it is there, and return its folder."""
    if not needs.TEST_ALL:
        pytest.skip("rebuilds the native library, so it runs only with STAPES_TEST_ALL=1")
    folder = needs.ROOT / "build" / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "building.lock"):  # test processes may run side by side
        make()
    return folder


@cache
def built(name):
    def make():
        needs.programs("cmake", *builds.BUILDS[name][0])
        builds.make(name)

    return once(name, make)


def build(name, program="replay"):
    """The command that runs one program of a build."""
    return [*builds.BUILDS[name][1], built(name) / program]


def can_run(command, isa):
    empty = struct.pack("<2i", 0, 0)
    status = subprocess.run([*command, isa, "1"], input=empty).returncode
    assert status in (0, UNSUPPORTED_ISA)
    return status == 0


class ReplayExecutor(Executor):
    def __init__(self, command, isa, threads):
        self.command, self.name, self.threads = command, isa, threads
        self._stored_types = {}
        self.emulates_vnni = "emulated_vnni" in str(command[-1])

    def matrix(self, stored, compact=False):
        stored, dtype = to_pack(stored, compact)
        matrix = Matrix(*stored.shape, dtype, stored.data)
        self._stored_types[matrix] = stored.dtype
        return matrix

    def compile(self, program):
        return partial(self._run, fuse(program))

    def _run(self, program, *arrays):
        counts = program.counts([len(x) for x in arrays])
        given = dict(zip(program.inputs, arrays, strict=True))
        tensors = list(dict.fromkeys(x for op in program.instructions for x in op.tensors if x))
        request = [struct.pack("<i", len(tensors))]
        for x in tensors:
            array = given.get(x, x.data)
            data = b"" if array is None else array.tobytes()
            heads = astuple(x.heads) if x.heads else (0, 0, 0)
            stored_type = self._stored_types.get(x, -1)
            header = x.count(counts), x.width, x.dtype, stored_type, *heads, len(data)
            request += [struct.pack("<8i", *header), data]
        request.append(struct.pack("<i", len(program.instructions)))
        for op in program.instructions:
            buffers = [tensors.index(x) if x else -1 for x in op.tensors] + [-1] * 10
            fields = op.op.encode(), 0, *buffers[:10], *(op.ints + (0,) * 6)[:6], op.real
            request.append(struct.pack("<32s17if", *fields))

        command = [*self.command, self.name, str(self.threads)]
        done = subprocess.run(command, input=b"".join(request), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        reply = io.BytesIO(done.stdout)
        contents = {x: reply.read(int.from_bytes(reply.read(4), "little")) for x in tensors}

        def result(x):
            rows = x.count(counts)
            if x.heads:  # padded to whole rows, as the CPU executor's are
                data = contents[x] + bytes(-len(contents[x]) % rows)
                return np.frombuffer(data, np.uint8).reshape(rows, -1)
            return np.frombuffer(contents[x], NUMPY_TYPES[x.dtype]).reshape(rows, x.width)

        for x, array in given.items():  # caches are updated in place
            if x in contents:
                array[...] = result(x)
        return [result(x).copy() for x in program.outputs]
