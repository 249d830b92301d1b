/** `dsh.json` in Pi's folder, and the variables that override it. */

import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { getAgentDir } from "@earendil-works/pi-coding-agent";

export interface Settings {
  mode: "pool" | "oneshot";
  poolMax: number;
  poolIdleTtlMs: number;
  dshBin: string;
  /** The budget of a oneshot run. */
  timeoutMs: number;
  approvals: "confirm" | "menu";
  /** Unset, dsh's own configuration decides. */
  sandbox?: string;
}

interface Rule {
  wanted: string;
  accepts(value: unknown): boolean;
  fromText?(text: string): unknown;
}

const LONGEST_TIMER = 2 ** 31 - 1;
const oneOf = (...names: unknown[]): Rule => ({
  wanted: `one of ${names.join(", ")}`,
  accepts: (value) => names.includes(value),
});
const count: Rule = {
  wanted: `a whole number from 1 to ${LONGEST_TIMER}`,
  accepts: (value) => typeof value === "number" && Number.isInteger(value) && value >= 1 && value <= LONGEST_TIMER,
  fromText: Number,
};
const program: Rule = {
  wanted: "the name or path of the dsh command",
  accepts: (value) => typeof value === "string" && value !== "",
};
const KEYS = new Map<string, [variable: string, rule: Rule]>([
  ["mode", ["PI_DSH_MODE", oneOf("pool", "oneshot")]],
  ["poolMax", ["PI_DSH_POOL_MAX", count]],
  ["poolIdleTtlMs", ["PI_DSH_POOL_IDLE_TTL_MS", count]],
  ["dshBin", ["PI_DSH_BIN", program]],
  ["timeoutMs", ["PI_DSH_TIMEOUT_MS", count]],
  ["approvals", ["PI_DSH_APPROVALS", oneOf("confirm", "menu")]],
  ["sandbox", ["PI_DSH_SANDBOX", oneOf("read-only", "workspace-write", "danger-full-access")]],
]);

export const settingsFile = () => join(getAgentDir(), "dsh.json");

/** Throws an error that names the file or variable at fault. */
export function readSettings(): Settings {
  const installed = readObject(fileURLToPath(new URL("installed.json", import.meta.url)));
  const settings: Settings = {
    mode: "pool",
    poolMax: 8,
    poolIdleTtlMs: 900_000,
    dshBin: String(installed.dshBin ?? "dsh"),
    timeoutMs: 1_800_000,
    approvals: "confirm",
  };
  const set = (key: string, rule: Rule, value: unknown, where: string, written = value) => {
    if (!rule.accepts(value)) throw new Error(`${where} must be ${rule.wanted}, not ${JSON.stringify(written)}.`);
    Object.assign(settings, { [key]: value });
  };

  const file = settingsFile();
  const { version = 1, ...written } = readObject(file);
  if (version !== 1) throw new Error(`${file}: only version 1 can be read. Upgrade dsh, then run: dsh pi install`);
  for (const [key, value] of Object.entries(written)) {
    const rule = KEYS.get(key)?.[1];
    if (!rule) throw new Error(`${file}: there is no setting "${key}". They are: ${[...KEYS.keys()].join(", ")}.`);
    set(key, rule, value, `${file}: ${key}`);
  }
  for (const [key, [variable, rule]] of KEYS) {
    const text = process.env[variable];
    if (text) set(key, rule, rule.fromText ? rule.fromText(text) : text, variable, text);
  }
  return { ...settings, dshBin: settings.dshBin.replace(/^~(?=\/)/, homedir) };
}

function readObject(file: string): Record<string, unknown> {
  let value;
  try {
    value = JSON.parse(new TextDecoder().decode(readFileSync(file)).trimEnd() || "{}");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return {};
    throw new Error(`${file} cannot be read as JSON: ${(error as Error).message}. Correct it, or remove it.`);
  }
  if (value === null || typeof value !== "object" || Array.isArray(value)) {
    throw new Error(`${file} must hold one object, such as {"mode": "pool"}.`);
  }
  return value;
}
