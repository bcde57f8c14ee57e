import { decode, Microphone } from "./audio.js";

const $ = (id) => document.getElementById(id);

let worker, about, microphone;

// The page does one thing at a time, so the next message is always the answer.
function ask(...request) {
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => ("error" in data ? reject(new Error(data.error)) : resolve(data.result));
    worker.onerror = () => reject(new Error("The worker did not start. Update this browser."));
    worker.postMessage(request);
  });
}

// Keeps the controls off during a task, and shows how it ends.
async function doing(label, task) {
  const say = (text, failed) => Object.assign($("status"), { textContent: text, className: failed ? "failed" : "" });
  say(label);
  $("controls").disabled = true;
  try {
    say(await task());
  } catch (error) {
    say(error.message, true);
  }
  $("controls").disabled = false;
  $("speak").disabled = $("choose-audio").disabled = !about;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A paragraph for each segment, with its time.
function show({ segments }) {
  const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
  const line = ({ start, text }) => element("p", {}, element("time", {}, clock(start)), element("span", {}, text));
  $("transcript").replaceChildren(...segments.map(line));
}

const options = () => ({ language: $("language").value, keywords: $("keywords").value });

// The worker that is built into the page has only the plainest module, since a browser limits the
// length of its address. One that the host serves can fetch the faster ones.
async function workerScript() {
  const hosted = new URL("worker.js", location);
  const found = hosted.protocol.startsWith("http") && (await fetch(hosted).catch(() => {}));
  const isScript = found?.ok && found.headers.get("Content-Type")?.includes("javascript");
  return isScript ? hosted : new URL("./worker.js", import.meta.url);
}

async function loadModel(name, blob) {
  about = null;
  worker?.terminate(); // which gives the last model's memory back
  worker = new Worker(await workerScript(), { type: "module" });
  about = await ask("load", await blob.arrayBuffer());
  const choices = about.languages.length > 1 ? ["auto", ...about.languages.toSorted()] : about.languages;
  $("language").replaceChildren(...choices.map((code) => element("option", {}, code)));
  return `${about.family} is ready, from ${name}.`;
}

async function transcribe(file) {
  const samples = await decode(file);
  const began = performance.now();
  const result = await ask("transcribe", samples, { ...options(), segmentTimestamps: true });
  const seconds = (performance.now() - began) / 1000;
  show(result);
  if (!result.text) return `There is no speech in ${file.name}.`;
  return `Transcribed ${result.duration.toFixed(1)} s in ${seconds.toFixed(1)} s.`;
}

async function listen() {
  await ask("start", { ...options(), chunkMs: about.chunk_ms.find((ms) => ms <= 560) });
  microphone = await Microphone.open();
  const [committed, pending] = [element("span"), element("span", { className: "pending" })];
  $("transcript").replaceChildren(element("p", {}, committed, pending));
  $("stop").hidden = false;
  try {
    for (let open = true; open; ) {
      await new Promise((resolve) => setTimeout(resolve, 80));
      open = microphone.isOpen;
      const update = await ask("feed", await microphone.take());
      if (update.text) committed.append(update.text);
      pending.textContent = update.pending;
    }
  } finally {
    microphone.close();
    $("stop").hidden = true;
  }
  show(await ask("finish"));
  return "Stopped.";
}

function onFile(id, handle) {
  $(`choose-${id}`).onclick = () => $(id).click();
  $(id).onchange = () => {
    const [file] = $(id).files;
    $(id).value = "";
    if (file) handle(file);
  };
}

onFile("model", (file) => doing(`Loading ${file.name}…`, () => loadModel(file.name, file)));
onFile("audio", (file) => doing(`Transcribing ${file.name}…`, () => transcribe(file)));
$("speak").onclick = () => doing("Listening…", listen);
$("stop").onclick = () => microphone.close();

doing("Loading…", async () => {
  const beside = location.protocol !== "file:" && (await fetch("model.stapes").catch(() => null));
  if (!beside?.ok) return "Choose a file that `stapes export` wrote.";
  return loadModel("model.stapes", beside);
});
