// Sends messages. One whose reply is lost is settled when the page connects again, so it runs once or not at all.

import { draft, draftOf, saveDraft, store, stored } from "./drafts.js";
import { ask, on, publish, settle, state } from "./link.js";

const UPLOAD_CHARACTERS = 2 ** 19;
const shownSession = () => state.route.session ?? "";
let unconfirmed = stored("unconfirmed") ?? [];
let queue = Promise.resolve(); // a message must not overtake one whose images are still going up

function setUnconfirmed(messages) {
  unconfirmed = messages;
  store("unconfirmed", messages, messages.map((message) => ({ ...message, images: [] })));
  publish({ unconfirmed });
}

/** Send with the draft's choices. If it is refused, what was `typed` goes back in the box. */
export function send(text, { images = [], typed = false } = {}) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const message = { key, run: state.run, session: shownSession(), text, images, choices: draft.choices, typed };
  setUnconfirmed([...unconfirmed, message]);
  publish({ sent: key });
  queue = queue.then(() => deliver(message));
}

async function deliver(message) {
  const { key, text, images, choices } = message;
  for (const [image, { url }] of images.entries()) {
    const data = url.slice(url.indexOf(",") + 1);
    for (let offset = 0; offset < data.length; offset += UPLOAD_CHARACTERS) {
      const reply = await ask("upload", { image, offset, data: data.slice(offset, offset + UPLOAD_CHARACTERS) });
      if (reply.error) return conclude(message, reply);
    }
  }
  if (message.session !== shownSession()) return conclude(message, { error: "Another session is open." });
  conclude(message, await ask("send", { key, text, images: images.map(({ name }) => name), ...choices }));
}

function conclude(message, { error, lost }) {
  if (lost) return;
  setUnconfirmed(unconfirmed.filter((other) => other !== message));
  const now = draftOf(message.session);
  if (error && message.typed) {
    const text = [message.text, now.text].filter(Boolean).join("\n\n");
    saveDraft({ text, images: [...message.images, ...now.images] }, message.session);
  } else if (!error && !/^[/!]/.test(message.text)) {
    const later = Object.entries(now.choices).filter(([name, value]) => message.choices[name] !== value);
    saveDraft({ choices: Object.fromEntries(later) }, message.session); // the session's log has the rest now
  }
}

export async function settleUnconfirmed() {
  for (const message of unconfirmed) {
    const reply = await ask("outcome", { key: message.key, run: message.run });
    if (reply.result === null) {
      await deliver(message);
      continue;
    }
    conclude(message, reply);
    if (reply.result && !message.session && !shownSession()) settle({ session: reply.result });
  }
}

on("signals", ({ signals }) => {
  const named = signals.find(({ first }) => first);
  if (!named) return;
  for (const message of unconfirmed) message.session ||= named.session;
  setUnconfirmed(unconfirmed);
});
