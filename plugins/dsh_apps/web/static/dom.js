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

export function toast(text) {
  const box = $("toasts");
  const note = h("div.toast", {}, h("span", {}, text));
  note.append(h("button.quiet", { "aria-label": "Dismiss", onclick: () => note.remove() }, "×"));
  [...box.children].find((other) => other.isEqualNode(note))?.remove();
  box.append(note);
  if (box.children.length > 4) box.firstChild.remove();
}

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

const TAGS = new Set("p h1 h2 h3 h4 h5 h6 ul ol li blockquote hr br em strong s code table thead tbody tr th td".split(" "));
const DEEPEST = 100;

/** The elements for the server's flat list: a string is text, `[tag, detail]` opens, and `0` closes. */
export function markdown(pieces) {
  const open = [h("div")];
  for (const piece of pieces) {
    if (piece === 0) open.pop();
    else if (typeof piece === "string") open.at(-1).append(piece);
    else open.push(open.length > DEEPEST ? open.at(-1) : open.at(-1).appendChild(element(...piece)));
  }
  return [...open[0].childNodes];
}

function element(tag, detail) {
  if (tag === "a" && /^(https?:\/\/|mailto:)/i.test(detail)) {
    return h("a", { href: detail, title: detail, target: "_blank", rel: "noopener noreferrer" });
  }
  if (tag === "pre") return h("pre", { "data-language": detail });
  if (tag === "ol") return h("ol", { start: detail });
  if (!TAGS.has(tag)) return h("span", { title: detail });
  return h(tag, { "data-align": detail.split(":")[1] });
}
