// What has been typed, attached and chosen, but not sent. Each session has its own, which outlasts a reload.

import { publish } from "./link.js";

const drafts = new Map();
let session;

/** `{text, images, choices}` of the session that is shown. The topic `unsent` comes whenever it changes. */
export let draft;

/** Text has the first claim on the browser's storage. What does not fit lasts until the page is reloaded. */
export function store(key, ...attempts) {
  for (const value of attempts) {
    try {
      return sessionStorage.setItem(key, JSON.stringify(value));
    } catch {
      sessionStorage.removeItem(key);
    }
  }
}

export const stored = (key) => JSON.parse(sessionStorage.getItem(key));

export function draftOf(id) {
  if (!drafts.has(id)) {
    drafts.set(id, { text: "", choices: {}, ...stored(`draft ${id}`), images: stored(`images ${id}`) ?? [] });
  }
  return drafts.get(id);
}

export function openDraft(id) {
  if (id === session) return;
  session = id;
  draft = draftOf(id);
  publish({ unsent: draft });
}

export function saveDraft(changes, id = session) {
  const { text, choices, images } = Object.assign(draftOf(id), changes);
  store(`draft ${id}`, { text, choices }, { choices });
  if (changes.images) store(`images ${id}`, images);
  if (id === session) publish({ unsent: draft });
}

/** The new session has been given an id. */
export function moveDraft(id) {
  saveDraft({ ...draftOf("") }, id);
  saveDraft({ text: "", images: [], choices: {} }, "");
}
