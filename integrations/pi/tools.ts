/** Pi's choice of tools, as dsh's. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

const DEFAULTS = ["read", "bash", "edit", "write"];
const COUNTERPARTS = new Map([
  ["read", ["read", "read_image"]],
  ["bash", ["bash", "job_list", "job_output", "job_kill"]],
  ["find", ["glob"]],
  ["ls", ["glob"]],
]);

/** The only tools that dsh may offer, or null if the user has not narrowed Pi's. */
export function toolsFor(pi: ExtensionAPI): string[] | null {
  const active = pi.getActiveTools();
  // Pi drops the names that it does not know, and those may be dsh's own, such as web_fetch.
  const at = process.argv.findLastIndex((word) => word === "--tools" || word === "-t");
  const named = at < 0 ? [] : (process.argv[at + 1] ?? "").split(",").filter((name) => /^\w+$/.test(name));
  if (!named.length && DEFAULTS.every((name) => active.includes(name))) return null;
  const known = pi.getAllTools().map((tool) => tool.name);
  const own = named.filter((name) => ![...DEFAULTS, ...known].includes(name));
  return [...new Set([...active, ...own].flatMap((name) => COUNTERPARTS.get(name) ?? name))];
}
