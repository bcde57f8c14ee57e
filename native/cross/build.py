"""Builds libstapes and its runner for other systems, with Zig's C++ compiler.

    pip install '.[cross]'
    python native/cross/build.py [TARGET...] [-o dist]

Each target gets a folder in dist with bin, include and lib, and WASI also with the web page.
"""

import argparse
import base64
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent

# Name: (CMake's system, Zig's target, the least CPU that it needs).
TARGETS = {
    "linux-x86_64": ("Linux", "x86_64-linux-gnu.2.17", "baseline"),
    "linux-arm64": ("Linux", "aarch64-linux-gnu.2.17", "baseline"),
    "linux-armv7": ("Linux", "arm-linux-gnueabihf.2.17", "cortex_a7"),
    "linux-riscv64": ("Linux", "riscv64-linux-gnu.2.27", "baseline"),
    "macos-x86_64": ("Darwin", "x86_64-macos.11.0", "baseline"),
    "macos-arm64": ("Darwin", "aarch64-macos.11.0", "baseline"),
    "windows-x86_64": ("Windows", "x86_64-windows-gnu", "baseline"),
    "wasi": ("Generic", "wasm32-wasi", "lime1+simd128+exception_handling+reference_types"),
}
THREADS = "+atomics+bulk_memory"  # what WASI's second build adds, for the modules with threads


def build(name: str, output: Path, work: Path) -> None:
    compile_and_install(name, "", output / name, work / name)
    if name == "wasi":
        compile_and_install(name, THREADS, output / name, work / "wasi-threads")
        web = output / name / "web"
        (web / "index.html").write_bytes(inlined("index.html", web))


def compile_and_install(name: str, features: str, output: Path, work: Path) -> None:
    zig = find_spec("ziglang")
    programs = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    cmake, ninja = (shutil.which(program, path=programs) for program in ("cmake", "ninja"))
    if not (zig and zig.origin and cmake and ninja):
        sys.exit("This needs ziglang, cmake and ninja. Install stapes with its extra, [cross].")
    system, target, cpu = TARGETS[name]
    settings = {
        "CMAKE_SYSTEM_NAME": system,
        "ZIG_TARGET": target,
        "ZIG_CPU": cpu + features,
        "ZIG_FOLDER": Path(zig.origin).parent.as_posix(),
        "CMAKE_MAKE_PROGRAM": ninja,
        "CMAKE_TOOLCHAIN_FILE": HERE / "zig.cmake",
        "CMAKE_INSTALL_PREFIX": output.resolve(),
    }
    definitions = [f"-D{key}={value}" for key, value in settings.items()]
    subprocess.run([cmake, "-S", HERE.parent, "-B", work, "-G", "Ninja", *definitions], check=True)
    subprocess.run([cmake, "--build", work, "--target", "install"], check=True)


def inlined(name: str, web: Path) -> bytes:
    """A file with those that it names inside it, so that the page also opens from a disk.

    Only a name that starts with "./" is taken in.
    """
    if name.endswith(".wasm"):
        return (web / name).read_bytes()

    def link(found: re.Match[bytes]) -> bytes:
        kind = b"application/wasm" if found[1].endswith(b".wasm") else b"text/javascript"
        return b'"data:%s;base64,%s"' % (kind, base64.b64encode(inlined(found[1].decode(), web)))

    return re.sub(rb'"\./([\w.-]+)"', link, (HERE.parent / "web" / name).read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", help=f"Of {', '.join(TARGETS)}. By default, all.")
    parser.add_argument("-o", "--output", type=Path, default=Path("dist"))
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.targets) - set(TARGETS)):
        parser.error(f"there is no target {unknown[0]}. Choose from {', '.join(TARGETS)}")
    for name in arguments.targets or TARGETS:
        try:
            build(name, arguments.output, HERE.parents[1] / "build" / "cross")
        except subprocess.CalledProcessError:
            sys.exit(f"The build for {name} failed. The lines above say why.")


if __name__ == "__main__":
    main()
