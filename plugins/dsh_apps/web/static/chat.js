// The chat view: keeps the address, the server and the draft on one session, and has the keys that work anywhere in it.

import "./asks.js";
import "./composer.js";
import "./panels.js";
import "./sessions.js";
import "./transcript.js";
import { $ } from "./dom.js";
import { draft, moveDraft, openDraft, saveDraft } from "./drafts.js";
import { ask, href, on, publish, settle, state } from "./link.js";
import { settleUnconfirmed } from "./outbox.js";

let wanted; // the session that the server was last asked for
let opening = 0; // while one has not been answered, frames are still about the session before it

on("chat off route", async (frame) => {
  const session = state.route.session ?? "";
  $("new").href = href({ view: "", session: "" });
  openDraft(session);
  const reconnected = "chat" in frame || "off" in frame; // both come with each connection
  if (!state.chat || !state.connected || state.off || (session === wanted && !reconnected)) return;
  wanted = session;
  if (!reconnected) focusBox();
  opening++;
  const { error, lost } = await ask("open", { session, ...draft.choices });
  opening--;
  if (error && !lost && session && session === wanted) settle({ session: "" });
  if (reconnected && !lost) settleUnconfirmed();
});

on("signals", ({ signals }) => {
  for (const { session, first, draft: text, images } of signals) {
    if (first) moveDraft(session);
    if (session !== undefined && !opening) {
      wanted = session;
      settle({ session });
    }
    if (text !== undefined) {
      const named = images.map((url, index) => ({ name: `image ${index + 1}`, url }));
      saveDraft({ text: [text, draft.text].filter(Boolean).join("\n\n"), images: [...named, ...draft.images] });
    }
  }
});

async function loadChoices() {
  if (!state.chat || !state.connected || state.off) return;
  const { result } = await ask("choices");
  if (result) publish({ choices: result });
}
on("chat generation off", loadChoices);
addEventListener("focus", loadChoices);

/** Not on a phone, where the keyboard would cover what was opened. */
function focusBox() {
  if (!matchMedia("(pointer: coarse)").matches) $("message").focus();
}
$("to-chat").onclick = focusBox;
$("new").addEventListener("click", focusBox);

addEventListener("keydown", (event) => {
  if ($("chat").hidden || $("dialog").open || event.defaultPrevented || event.isComposing) return;
  const typed = event.key?.length === 1 && event.key !== " " && !event.ctrlKey && !event.metaKey && !event.altKey;
  if (event.key === "Escape" && !event.repeat && state.turn) ask("stop");
  else if (typed && !event.target.matches("input, textarea, select")) $("message").focus();
});
