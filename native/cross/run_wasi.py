"""Runs the WASI build of stapes-run with the package wasmtime, which has no command of its own.

    python native/cross/run_wasi.py stapes-run.wasm MODEL CLIP.wav

It is `wasmtime --dir . stapes-run.wasm ...`: the runner sees only the current folder.
"""

import sys

import wasmtime


def run(module: str, arguments: list[str]) -> int:
    engine, system = wasmtime.Engine(), wasmtime.WasiConfig()
    system.argv = ["stapes-run", *arguments]
    system.inherit_stdin()
    system.inherit_stdout()
    system.inherit_stderr()
    system.preopen_dir(".", ".")
    store, linker = wasmtime.Store(engine), wasmtime.Linker(engine)
    store.set_wasi(system)
    linker.define_wasi()
    instance = linker.instantiate(store, wasmtime.Module.from_file(engine, module))
    try:
        instance.exports(store)["_start"](store)
    except wasmtime.ExitTrap as stop:
        return stop.code
    return 0


if __name__ == "__main__":
    sys.exit(run(sys.argv[1], sys.argv[2:]))
