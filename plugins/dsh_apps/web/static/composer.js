// The box in which a message is written, its images and options, and the status line below it.

import { $, count, h, show, toast } from "./dom.js";
import { draft, draftOf, saveDraft } from "./drafts.js";
import { priced } from "./format.js";
import { iconButton } from "./icons.js";
import { ask, href, on, state } from "./link.js";
import { send } from "./outbox.js";
import { openPanel } from "./panels.js";
import { closeSuggestions, suggest, takesKey } from "./suggestions.js";

const MOST_IMAGES = 10;
const IMAGE_MIB = 20;
const box = $("message");

// The text

on("unsent", () => {
  if (box.value !== draft.text) {
    box.value = draft.text;
    closeSuggestions();
  }
});

box.oninput = () => {
  saveDraft({ text: box.value });
  suggest();
};

box.onkeydown = (event) => {
  if (event.isComposing || event.keyCode === 229) return; // Safari ends a composition before its Enter arrives
  if (takesKey(event)) {
    event.preventDefault();
  } else if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    $("composer").requestSubmit();
  } else if (event.key === "ArrowUp" && !box.value) {
    event.preventDefault();
    saveDraft({ text: [...$("items").querySelectorAll(".user")].at(-1)?.textContent ?? "" });
  }
};

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const { text, images } = draft;
  if (!text.trim() && !images.length) return;
  if (!state.connected) return toast("The page is not connected to dsh. Your message stays in the box.");
  saveDraft({ text: "", images: [] });
  send(text, { images, typed: true });
};

$("stop").onclick = () => {
  ask("stop");
  box.focus();
};

on("turn", ({ turn }) => {
  $("stop").hidden = !turn;
  box.placeholder = turn ? "Steer the running turn" : "Ask, or describe a change";
});

on("about", ({ about: { parent } }) => {
  $("composer").hidden = Boolean(parent);
  $("parent").hidden = !parent;
  $("parent").lastElementChild.href = href({ session: parent });
});

// Images

function readAsUrl(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(reader.result);
    reader.readAsDataURL(file);
  });
}

function whyNot(file) {
  if (!$("picker").accept.split(",").includes(file.type)) {
    return `${file.name} is not a PNG, JPEG, GIF or WebP image. Type @ to attach a file of the project.`;
  }
  if (file.size > IMAGE_MIB * 2 ** 20) return `${file.name} is over ${IMAGE_MIB} MiB. Attach a smaller copy.`;
  if (draft.images.length >= MOST_IMAGES) return `A message takes at most ${MOST_IMAGES} images.`;
}

async function attach(files) {
  for (const file of [...files]) {
    const url = !whyNot(file) && (await readAsUrl(file));
    if (url) saveDraft({ images: [...draft.images, { name: file.name, url }] });
    else toast(whyNot(file) ?? `${file.name} could not be read.`);
  }
  box.focus();
}

let shownImages;
on("unsent", () => {
  if (draft.images === shownImages) return;
  shownImages = draft.images;
  const thumbnail = (image) => {
    const remove = () => {
      saveDraft({ images: draft.images.filter((other) => other !== image) });
      box.focus();
    };
    return h("span", {}, h("img", { src: image.url, alt: image.name }), iconButton("cross", `Remove ${image.name}`, remove));
  };
  $("attached").replaceChildren(...draft.images.map(thumbnail));
});

document.onpaste = (event) => {
  const { files, types } = event.clipboardData;
  const isText = types.includes("text/plain") && types.includes("text/html"); // office programs add a picture of it
  if (!files.length || isText || !box.checkVisibility()) return;
  event.preventDefault();
  attach(files);
};

$("attach").onclick = () => $("picker").click();
$("picker").onchange = () => {
  attach($("picker").files);
  $("picker").value = "";
};

const hasFiles = (event) => event.dataTransfer.types.includes("Files");
$("chat").ondragover = (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  $("composer").classList.add("dropping");
};
$("chat").ondragleave = () => $("composer").classList.remove("dropping");
$("chat").ondrop = (event) => {
  $("composer").classList.remove("dropping");
  if (!hasFiles(event)) return;
  event.preventDefault();
  attach(event.dataTransfer.files);
};

// Options. What the user picks stays with the draft until a message has taken it to the session's log.

const onTheirWay = new Map(); // each choice that the server has not yet taken, with the draft that it is for

async function choose(choice) {
  saveDraft({ choices: { ...draft.choices, ...choice } });
  if (!state.connected) return;
  onTheirWay.set(choice, draft);
  await ask("choose", choice);
  onTheirWay.delete(choice);
}

// The server's list adds what a command such as /plan has chosen, and may be older than the latest pick here.
on("chosen", ({ chosen: { session, choices } }) => {
  const newer = [...onTheirWay].filter(([, owner]) => owner === draftOf(session)).map(([choice]) => choice);
  saveDraft({ choices: Object.assign({}, choices, ...newer) }, session);
});

$("model").onchange = () => choose({ model: $("model").value });
$("sandbox").onchange = () => choose({ sandbox: $("sandbox").value });
$("plan").onchange = () => choose({ plan: $("plan").checked });

on("options choices unsent", () => {
  const options = { ...state.options, ...draft.choices };
  const model = options.model || state.choices?.model || "";
  const names = [...new Set([...(state.choices?.models ?? []), model])];
  show($("model"), names.map((name) => h("option", { value: name || true }, name || "No model")));
  $("model").value = model;
  $("plan").checked = Boolean(options.plan);
  $("sandbox").hidden = !options.sandbox;
  $("sandbox").value = options.sandbox;
  const modes = [...$("sandbox").options]; // tightest first
  const loosest = modes.findIndex(({ value }) => value === options.ceiling);
  modes.forEach((mode, index) => (mode.disabled = loosest >= 0 && index > loosest));
});

// The status line

on("spent", ({ spent: { usage, context, window } }) => {
  const share = window && context && `${Math.ceil((100 * context) / window)}% of context`;
  $("usage").textContent = priced(usage) && [priced(usage), share].filter(Boolean).join(" · ");
});

on("background status", () => {
  const { jobs, subagents } = state.background;
  const work = [jobs && count(jobs, "job"), subagents && count(subagents, "subagent")].filter(Boolean).join(", ");
  show(
    $("status-items"),
    work && h("button.quiet", { onclick: () => openPanel("jobs") }, h("i.dot.busy"), `${work} running`),
    state.status.map((text) => h("span", {}, text)),
  );
});
