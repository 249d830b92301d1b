// Every element is made here. A string child becomes a text node, so no text is ever parsed as markup.

export const $ = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element[name] = value;
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of shown(children)) element.append(child);
  return element;
}

const shown = (children) => children.flat(Infinity).filter(Boolean);

function maker(create) {
  return (selector, attributes, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const element = fill(create(tag), attributes, children);
    element.classList.add(...classes.filter(Boolean));
    return element;
  };
}

/** `h("a.button", {href}, "text", child)`. Attributes and children that are false or empty are left out. */
export const h = maker((tag) => document.createElement(tag));
export const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

/** Replace only the children that differ. The focus returns to the element with the same `data-key`. */
export function show(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const wanted = shown(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  const present = [...parent.childNodes];
  wanted.forEach((child, index) => {
    if (!present[index]) parent.append(child);
    else if (!present[index].isEqualNode(child)) present[index].replaceWith(child);
  });
  present.slice(wanted.length).forEach((child) => child.remove());
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** Resolves once no control is held down. One that moves or is redrawn between press and release gets no click. */
export let unpressed = Promise.resolve();
let release;

addEventListener("pointerdown", ({ button, target }) => {
  if (release || button !== 0 || !target.closest("a, button, label, summary")) return;
  unpressed = new Promise((resolve) => (release = resolve));
});
for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(type, () => {
    if (release) setTimeout(release); // after the click
    release = undefined;
  });
}

const TOAST_MS = 10_000;
const MOST_TOASTS = 4;

/** A notice that goes by itself, though not while it is being pointed at or has the focus. */
export function toast(text) {
  const box = $("toasts");
  const note = h("div.toast", {}, h("span", {}, text));
  note.append(h("button.quiet", { "aria-label": "Dismiss", onclick: () => note.remove() }, "×"));
  [...box.children].find((other) => other.isEqualNode(note))?.remove();
  box.append(note);
  if (box.children.length > MOST_TOASTS) box.firstChild.remove();
  const expire = () => (note.matches(":hover, :focus-within") ? setTimeout(expire, TOAST_MS) : note.remove());
  setTimeout(expire, TOAST_MS);
}

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
