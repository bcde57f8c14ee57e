// An audio worklet that posts the microphone as 16-bit PCM, a tenth of a second at a time.

registerProcessor("microphone", class extends AudioWorkletProcessor {
  block = new Int16Array(Math.round(sampleRate / 10));
  filled = 0;

  constructor() {
    super();
    this.port.onmessage = () => this.post(true);
  }

  post(last) {
    this.port.postMessage({ pcm: this.block.slice(0, this.filled), last });
    this.filled = 0;
  }

  process([[channel = []]]) {
    for (const sample of channel) {
      this.block[this.filled++] = 32767 * Math.max(-1, Math.min(1, sample));
      if (this.filled === this.block.length) this.post(false);
    }
    return true;
  }
});
