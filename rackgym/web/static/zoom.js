// The stretch of time that a page's charts show, and the gestures that change it.

import { element } from "./page.js";

const STEP = 2, DRAG_PIXELS = 4;

export class Zoom {
  /** Whether the last press moved the charts, and so was no click. */
  wasDragged = false;
  #range = null;
  #end = 1;
  #shortest = 1;

  /** It puts its buttons into `bar`. */
  constructor(bar, onChange) {
    this.onChange = onChange;
    const button = (label, text, click) => element("button", { type: "button", "aria-label": label, click }, text);
    bar.append(
      button("Zoom out", "−", () => this.scale(1 / STEP)),
      button("Zoom in", "+", () => this.scale(STEP)),
      button("Show all", "Show all", () => this.#move(0, this.#end)),
    );
  }

  /** Time runs from 0 to `end`, and no less than `shortest` of it is shown. */
  limit(end, shortest) {
    this.#end = end;
    this.#shortest = Math.min(shortest, end);
  }

  /** [start, end] of what is shown. */
  get window() {
    return this.#range ? this.#fitted(...this.#range) : [0, this.#end];
  }

  get text() {
    return this.#range?.join("_") ?? "";
  }

  set text(text) {
    const range = text.split("_").map(Number);
    this.#range = range.length === 2 && range.every(Number.isFinite) && range[0] < range[1] ? range : null;
  }

  /** The time that is so far across the window. */
  timeAt(share) {
    const [start, end] = this.window;
    return start + share * (end - start);
  }

  /** How far across the window a time is. */
  shareOf(time) {
    const [start, end] = this.window;
    return (time - start) / (end - start);
  }

  /** Magnify, and keep in place what is so far across the window. */
  scale(factor, share = 0.5) {
    const [start, end] = this.window, span = Math.max((end - start) / factor, this.#shortest), fixed = this.timeAt(share);
    this.#move(fixed - share * span, fixed + (1 - share) * span);
  }

  pan(share) {
    this.#move(this.timeAt(share), this.timeAt(1 + share));
  }

  reveal(time) {
    const share = this.shareOf(time);
    if (share < 0 || share > 1) this.pan(share - 0.5);
  }

  /** Follow gestures on a chart. `shareAt` takes a pixel of it, and `focus` gives the time that its keys zoom at. */
  attach(node, shareAt, focus) {
    const pressed = new Map();
    const share = (clientX) => shareAt(clientX - node.getBoundingClientRect().left);
    const wheel = (event) => {
      const isZoom = event.ctrlKey || event.metaKey; // A touchpad's pinch says Ctrl too.
      if (!isZoom && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      event.preventDefault();
      if (isZoom) this.scale(STEP ** Math.max(-0.5, Math.min(-event.deltaY / 50, 0.5)), share(event.clientX));
      else this.pan(shareAt(event.deltaX) - shareAt(0));
    };
    node.addEventListener("wheel", wheel, { passive: false });
    node.addEventListener("pointerdown", ({ pointerId, clientX, button }) => {
      if (button) return;
      node.setPointerCapture(pointerId);
      pressed.set(pointerId, clientX);
      this.wasDragged = pressed.size > 1;
    });
    node.addEventListener("pointermove", ({ pointerId, clientX }) => {
      const before = pressed.get(pointerId);
      if (before === undefined || (!this.wasDragged && Math.abs(clientX - before) < DRAG_PIXELS)) return;
      this.wasDragged = true;
      pressed.set(pointerId, clientX);
      const other = [...pressed].find(([id]) => id !== pointerId)?.[1];
      if (other === undefined) this.pan(share(before) - share(clientX));
      else this.scale((Math.abs(clientX - other) + DRAG_PIXELS) / (Math.abs(before - other) + DRAG_PIXELS), share(other));
    });
    node.addEventListener("lostpointercapture", ({ pointerId }) => pressed.delete(pointerId));
    node.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
      const factor = { "+": STEP, "=": STEP, "-": 1 / STEP }[key];
      if (ctrlKey || metaKey) return; // Those zoom the whole page.
      if (factor) this.scale(factor, Math.max(0, Math.min(this.shareOf(focus() ?? this.timeAt(0.5)), 1)));
      else if (key === "0") this.#move(0, this.#end);
    });
  }

  #fitted(start, end) {
    const span = Math.max(this.#shortest, Math.min(end - start, this.#end));
    const first = Math.max(0, Math.min(start, this.#end - span));
    return [first, first + span];
  }

  #move(from, to) {
    const range = this.#fitted(from, to);
    this.#range = range[1] - range[0] < this.#end * (1 - 1e-6) ? range.map((time) => Number(time.toPrecision(8))) : null;
    this.onChange();
  }
}
