// A file or the microphone, as 16 kHz mono samples.

const RATE = 16000;
const MOST_BYTES = 2 ** 30;

export async function decode(file) {
  if (file.size > MOST_BYTES) throw new Error(`${file.name} is over the limit of 1 GiB.`);
  const bytes = await file.arrayBuffer();
  const audio = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(bytes).catch(() => {
    throw new Error(`${file.name} is not audio that this browser can read. Try WAV or MP3.`);
  });
  const mixed = new Float32Array(audio.length);
  for (let i = 0; i < audio.numberOfChannels; i++) {
    const channel = audio.getChannelData(i);
    const weight = (opposes(channel, mixed) ? -1 : 1) / audio.numberOfChannels;
    channel.forEach((sample, t) => (mixed[t] += weight * sample));
  }
  return mixed;
}

// Whether a channel is wired in reverse, so that adding it would cancel the speech.
function opposes(a, b) {
  const dot = (x, y) => x.reduce((sum, value, t) => sum + value * y[t], 0);
  return dot(a, b) < -0.5 * Math.sqrt(dot(a, a) * dot(b, b));
}

export class Microphone {
  #blocks = [];

  static async open() {
    if (!navigator.mediaDevices) throw new Error("The microphone needs HTTPS, or a page on this computer.");
    const own = new Microphone();
    own.media = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
      throw new Error(`The microphone did not open (${error.message}). Allow it, and try again.`);
    });
    try {
      own.context = new AudioContext({ sampleRate: RATE });
      await own.context.audioWorklet.addModule(new URL("./microphone.js", import.meta.url));
      const mono = { channelCount: 1, channelCountMode: "explicit", numberOfOutputs: 0 };
      const node = new AudioWorkletNode(own.context, "microphone", mono);
      node.port.onmessage = ({ data }) => own.#blocks.push(data);
      own.context.createMediaStreamSource(own.media).connect(node);
    } catch (error) {
      own.close();
      throw error;
    }
    return own;
  }

  get isOpen() {
    return this.media.active;
  }

  // All that it has heard since the last call, so a slow model gets longer feeds and catches up.
  async take() {
    return new Float32Array(await new Blob(this.#blocks.splice(0)).arrayBuffer());
  }

  close() {
    this.media.getTracks().forEach((track) => track.stop());
    if (this.context?.state !== "closed") this.context?.close();
  }
}
