// Zoom and pan. The browser scrolls, so that the wheel, touch and the keyboard's focus work as they do anywhere.

import { h } from "./dom.js";

const [LEAST, MOST] = [0.03, 3];
const STEP = 1.25;
const FIT_MARGIN = 0.97;
const DRAG_PIXELS = 4;

export class Viewport {
  #scale = 1;
  #label = this.#button("100%", "Zoom to 100%", () => this.zoom(1));

  /** `frame` scrolls, and `content` is its only child. */
  constructor(frame, content) {
    this.frame = frame;
    this.content = content;
    this.controls = h(
      "div.zoom",
      {},
      this.#button("−", "Zoom out", () => this.zoom(this.#scale / STEP)),
      this.#label,
      this.#button("+", "Zoom in", () => this.zoom(this.#scale * STEP)),
      this.#button("Fit", "Fit the whole graph", () => this.fit()),
    );
    frame.addEventListener("wheel", (event) => this.#pinch(event), { passive: false });
    frame.addEventListener("keydown", (event) => this.#press(event));
    frame.addEventListener("pointerdown", (event) => this.#drag(event));
  }

  /** The point at (`x`, `y`) in the frame stays where it is. */
  zoom(wanted, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const scale = Math.max(LEAST, Math.min(MOST, wanted));
    const ratio = scale / this.#scale;
    const [left, top] = [(this.frame.scrollLeft + x) * ratio - x, (this.frame.scrollTop + y) * ratio - y];
    this.content.style.zoom = this.#scale = scale;
    this.#label.textContent = `${Math.round(scale * 100)}%`;
    this.frame.scrollTo(left, top);
  }

  /** Shrink until all is in view, unless that would take a scale under `least`. */
  fit(least = 0) {
    const { clientWidth, clientHeight, scrollWidth, scrollHeight } = this.frame;
    const share = Math.min(clientWidth / scrollWidth, clientHeight / scrollHeight);
    const scale = this.#scale * share * FIT_MARGIN;
    if (share < 1 && scale >= least) this.zoom(scale);
  }

  centre(element) {
    const [box, frame] = [element.getBoundingClientRect(), this.frame.getBoundingClientRect()];
    const offset = (start, size) => box[start] + box[size] / 2 - frame[start] - frame[size] / 2;
    this.frame.scrollBy(offset("left", "width"), offset("top", "height"));
  }

  #button(text, title, onclick) {
    return h("button.quiet", { title, "aria-label": title, onclick }, text);
  }

  /** A pinch on a touchpad arrives as the wheel with Ctrl. */
  #pinch(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.frame.getBoundingClientRect();
    this.zoom(this.#scale * Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
  }

  #press(event) {
    const scale = { "+": this.#scale * STEP, "=": this.#scale * STEP, "-": this.#scale / STEP, 0: 1 }[event.key];
    if (scale && !event.ctrlKey && !event.metaKey) this.zoom(scale);
  }

  #drag(down) {
    const { frame } = this;
    const onScrollbar = down.target === frame;
    if (down.pointerType !== "mouse" || down.button !== 0 || onScrollbar) return;
    const [left, top] = [frame.scrollLeft + down.clientX, frame.scrollTop + down.clientY];
    const drag = new AbortController();
    const move = (event) => {
      if (Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) < DRAG_PIXELS) return;
      frame.setPointerCapture(event.pointerId); // which also keeps the release from clicking a row
      frame.scrollTo(left - event.clientX, top - event.clientY);
    };
    addEventListener("pointermove", move, { signal: drag.signal });
    addEventListener("dragstart", (event) => event.preventDefault(), { signal: drag.signal });
    addEventListener("pointerup", () => drag.abort(), { signal: drag.signal });
  }
}
