"""Other builds of the native library, for the tests to drive. It needs only the standard library.

python tests/support/builds.py address thread arm64 fuzz    (builds them ahead of the tests)
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SANITIZERS = "-fsanitize=address,undefined -fno-sanitize-recover=all"


def checking(flags, isas=""):
    quick = "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -g1 -DSTAPES_QUICK_BUILD -DSTAPES_SEPARATE_BUFFERS"
    return [
        f"-DCMAKE_CXX_FLAGS={flags}",
        f"-DCMAKE_C_FLAGS={flags}",
        quick,
        f"-DSTAPES_ISAS={isas}",
    ]


# Name: (programs needed, what to run it under, CMake's options).
BUILDS = {
    "address": ([], [], checking(SANITIZERS)),
    "fuzz": (
        ["clang", "clang++"],
        [],
        [
            "-DSTAPES_FUZZ=ON",
            "-DCMAKE_CXX_COMPILER=clang++",
            "-DCMAKE_C_COMPILER=clang",
            *checking(SANITIZERS, "avx2;neon"),
        ],
    ),
    # The thread sanitizer cannot cope with the address randomisation of newer kernels.
    "thread": (["setarch"], ["setarch", "-R"], checking("-fsanitize=thread", "avx2;neon")),
    "emulated_vnni": (
        [],
        [],
        checking(f"-include {ROOT}/native/tests/emulate_vnni.h", "avx2;avx512"),
    ),
    "arm64": (
        ["aarch64-linux-gnu-g++", "qemu-aarch64"],
        ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
        [
            "-DCMAKE_SYSTEM_NAME=Linux",
            "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
            "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
        ],
    ),
}

TARGETS = {
    "fuzz": ["fuzz_exports", "fuzz_wav"],
    "thread": ["replay", "interface"],
    "emulated_vnni": ["replay"],
    "arm64": ["replay", "stapes-run"],
}


def cmake(folder, options, targets):
    subprocess.run(["cmake", "-S", ROOT / "native", "-B", folder, *options], check=True)
    subprocess.run(
        ["cmake", "--build", folder, "--parallel", "2", "--target", *targets], check=True
    )


def make(name):
    options = ["-DSTAPES_TESTS=ON", *BUILDS[name][2]]
    cmake(ROOT / "build" / name, options, TARGETS.get(name, ["all"]))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        make(name)
