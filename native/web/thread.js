// One of a model's threads, which stapes.js starts. It is sent the module, and then its work.

let c;

onmessage = async ({ data: { module, memory, state, stackTop } }) => {
  if (!module) {
    c.__stack_pointer.value = stackTop;
    return c.stapes_serve(state);
  }
  const system = {
    clock_time_get(_clock, _precision, result) {
      const nanoseconds = BigInt(Math.round(1e6 * performance.now()));
      new DataView(memory.buffer).setBigUint64(result >>> 0, nanoseconds, true);
      return 0;
    },
  };
  const unused = new Proxy(system, { get: (own, name) => own[name] ?? (() => 8) });
  const imports = { wasi_snapshot_preview1: unused, stapes: unused, env: { memory } };
  try {
    c = (await WebAssembly.instantiate(module, imports)).exports;
  } finally {
    postMessage(Boolean(c));
  }
};
