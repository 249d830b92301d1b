// One kernel job on cordis, in a process of its own. Prints seconds.
import { writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { Context } from "@deepseek-ai/cordis";

const CALLS = 200_000;
const now = () => performance.now() / 1000;
const median = (times) => times.sort((a, b) => a - b)[times.length >> 1];
const root = new Context();
const fibers = [];

const numbered = (i, chain) => ({
  inject: chain && i ? [`s${i - 1}`] : [],
  apply(ctx) {
    ctx.provide(`s${i}`, i);
    ctx.on("tick", () => {});
    ctx.effect(() => () => {});
  },
});

const jobs = {
  async mount(count, chain = false) {
    const plugins = Array.from({ length: count }, (_, i) => numbered(i, chain));
    const began = now();
    for (const made of plugins) fibers.push(root.plugin(made));
    for (const fiber of fibers) await fiber;
    const seconds = now() - began;
    if (root.get(`s${count - 1}`) !== count - 1) throw new Error("the last plugin did not start");
    return seconds;
  },

  chain: (count) => jobs.mount(count, true),

  async replace(count) {
    await jobs.mount(count);
    const times = [];
    for (let round = 0; round < 21; round++) {
      const made = numbered(count - 1, false);
      const began = now();
      await fibers.pop().dispose();
      fibers.push(root.plugin(made));
      await fibers.at(-1);
      times.push(now() - began);
    }
    return median(times);
  },

  async lookup(count) {
    await jobs.mount(count);
    let ctx, sum = 0;
    await root.plugin({ inject: ["s1"], apply(own) { ctx = own; } });
    const began = now();
    for (let i = 0; i < CALLS; i++) sum += ctx.s1;
    if (sum !== CALLS) throw new Error("wrong value");
    return (now() - began) / CALLS;
  },

  async save(count) {
    const write = (version) =>
      writeFileSync("leaf.mjs", `export function apply(ctx) { ctx.provide("version", ${version}) }\n`);
    write(0);
    root.baseUrl = `${pathToFileURL(process.cwd()).href}/`;
    for (const name of ["loader", "timer", "hmr"]) {
      await root.plugin((await import(`@deepseek-ai/cordis-plugin-${name}`)).default, {});
    }
    await root.loader.create({ name: "./leaf.mjs" });
    const times = [];
    for (let version = 1; version <= count; version++) {
      await sleep(300);
      const began = now();
      write(version);
      while (root.get("version") !== version) await sleep(1);
      times.push(now() - began);
    }
    return median(times);
  },
};

console.log(await jobs[process.argv[2]](Number(process.argv[3])));
process.exit(0);
