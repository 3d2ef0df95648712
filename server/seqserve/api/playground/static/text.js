// An element's text, and the way between its DOM positions and the server's code points.

export class TextView {
  text = "";
  /** @type {{ node: Node, start: number }[]} Each text node, with its offset in UTF-16. */
  #nodes = [];
  /** @type {number[] | undefined} For each code point, its offset in UTF-16. */
  #units;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
  }

  /** @param {string} text */
  set(text) {
    this.element.textContent = text;
    this.read();
  }

  /** After the DOM has changed. A browser may write a line break as a <br> or as a new <div>. */
  read() {
    const walker = document.createTreeWalker(this.element);
    let [text, isPlaceholder] = ["", false];
    [this.#nodes, this.#units] = [[], undefined];
    for (let node; (node = walker.nextNode());) {
      if (node instanceof Text) this.#nodes.push({ node, start: text.length });
      const isBreak = node.nodeName === "BR" || (node.nodeName === "DIV" && node.previousSibling);
      const written = node instanceof Text ? node.data : isBreak ? "\n" : "";
      const endsItsLine = node.nodeName === "BR" && !node.nextSibling;
      // An empty last line needs something in it, which the user did not type.
      if (written) isPlaceholder = written === "\n" && /(^|\n)$/.test(text) && node instanceof Text;
      if (!endsItsLine) text += written;
    }
    this.text = isPlaceholder && this.element.isContentEditable ? text.slice(0, -1) : text;
    return this.text;
  }

  /** @param {number} start @param {number} end */
  range(start, end) {
    const range = new Range();
    const [first, last] = [start, end].map((at) => this.#position(this.#unitsOf()[at]));
    if (!first || !last) return range;
    range.setStart(...first);
    range.setEnd(...last);
    return range;
  }

  /** Scrolls so that this code point is in view. @param {number} at */
  reveal(at) {
    const [box, frame] = [this.range(at, at + 1), this.element].map((part) =>
      part.getBoundingClientRect(),
    );
    if (box.top < frame.top || box.bottom > frame.bottom) {
      this.element.scrollTop += box.top - frame.top - frame.height / 3;
    }
    this.element.scrollIntoView({ block: "nearest" });
  }

  /** The code point at a DOM position. @param {Node} node @param {number} offset */
  pointAt(node, offset) {
    const entry = this.#nodes.find((candidate) => candidate.node === node);
    return entry && this.#unitsOf().findLastIndex((unit) => unit <= entry.start + offset);
  }

  /** The code point that is drawn at this place in the window. @param {number} x @param {number} y */
  pointUnder(x, y) {
    const caret = document.caretPositionFromPoint(x, y);
    const at = caret && this.pointAt(caret.offsetNode, caret.offset);
    const covers = (/** @type {DOMRect} */ box) =>
      box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;
    const near = typeof at === "number" ? [at, at - 1] : [];
    return near.find((point) => [...this.range(point, point + 1).getClientRects()].some(covers));
  }

  #unitsOf() {
    let at = 0;
    return (this.#units ??= [0, ...Array.from(this.text, (point) => (at += point.length))]);
  }

  /** @param {number | undefined} unit @returns {[Node, number] | undefined} */
  #position(unit) {
    const entry = this.#nodes.findLast(({ start }) => unit !== undefined && start <= unit);
    const size = entry?.node.textContent?.length ?? 0;
    return entry && [entry.node, Math.min(size, (unit ?? 0) - entry.start)];
  }
}
