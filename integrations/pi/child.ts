/** A dsh process that prints one JSON object a line. */

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { settingsFile } from "./settings.ts";

export type Json = Record<string, any>;

/** How long dsh has to wind down before it is killed. */
export const GRACE_MS = 10_000;
const TAIL = 2000;

export class Child {
  /** Resolves, once the process has gone, to a sentence about how. */
  readonly ended: Promise<string>;
  /** The end of what it has printed that is not JSON. */
  noise = "";
  private readonly process: ChildProcessWithoutNullStreams;

  constructor(bin: string, args: string[], cwd: string, hear: (message: Json) => void) {
    const child = (this.process = spawn(bin, args, { cwd }));
    const keep = (text: string) => (this.noise = (this.noise + text).slice(-TAIL));
    child.stdin.on("error", () => {}); // `ended` tells of it
    child.stderr.setEncoding("utf8").on("data", keep);
    createInterface({ input: child.stdout }).on("line", (line) => {
      let message;
      try {
        message = JSON.parse(line);
      } catch {}
      if (message && typeof message === "object") hear(message);
      else keep(`${line}\n`);
    });
    this.ended = new Promise((resolve) => {
      const gone = (code: number | null, signal: string | null) =>
        resolve(`${bin} ended with ${signal ?? `exit code ${code}`}.\n${this.noise}`.trim());
      child.on("close", gone);
      child.on("exit", (code, signal) => setTimeout(gone, 1000, code, signal).unref()); // if a pipe outlives it
      child.on("error", (error) =>
        resolve(`dsh could not start (${error.message}). Set dshBin in ${settingsFile()}, or PI_DSH_BIN, to its path.`),
      );
    });
    // It must not keep Pi from exiting. Whoever waits for it has a timer running, and it leaves when its input ends.
    for (const handle of [child, child.stdin, child.stdout, child.stderr]) (handle as Socket).unref();
  }

  get input() {
    return this.process.stdin;
  }

  async stop(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    const timer = setTimeout(() => this.process.kill("SIGKILL"), GRACE_MS);
    this.input.end();
    if (this.process.pid) this.process.kill(signal);
    await this.ended;
    clearTimeout(timer);
  }
}
