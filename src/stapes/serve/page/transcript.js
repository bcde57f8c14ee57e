// The words on the page. Text only ever enters it as text nodes.

const DOUBTFUL = 0.5; // a word's probability

function span(className, textContent) {
  return Object.assign(document.createElement("span"), { className, textContent });
}

export class Transcript {
  parts = new Map();

  constructor(element, play) {
    this.element = element;
    this.play = play;
  }

  clear() {
    this.parts.clear();
    this.element.replaceChildren();
  }

  // A turn or a passage: its committed text, its words so far, and a guess at what follows.
  part(id) {
    if (!this.parts.has(id)) {
      const element = Object.assign(document.createElement("p"), { dir: "auto" });
      this.parts.set(id, { element, text: "", words: [], pending: "" });
    }
    return this.parts.get(id);
  }

  change(id, changes) {
    const box = this.element;
    const follows = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    const { element, text, words, pending } = Object.assign(this.part(id), changes);
    element.replaceChildren();
    let at = 0;
    for (const word of words) {
      const found = text.indexOf(word.word, at);
      if (found < 0) continue;
      element.append(text.slice(at, found), this.wordElement(word));
      at = found + word.word.length;
    }
    element.append(text.slice(at), span("pending", pending));
    if (!text && !pending) element.remove();
    else if (!element.isConnected) box.append(element);
    if (follows) box.scrollTop = box.scrollHeight;
  }

  wordElement(word) {
    const element = span(word.probability < DOUBTFUL ? "word doubtful" : "word", word.word);
    element.title = `${word.start.toFixed(2)} s, ${Math.round(100 * word.probability)}% sure`;
    element.onclick = () => this.play(word);
    return element;
  }

  get text() {
    return [...this.parts.values()].map((part) => part.text.trim()).filter(Boolean).join("\n");
  }

  get words() {
    return [...this.parts.values()].flatMap((part) => part.words);
  }
}
