// Numbers and times, in words.

const COUNTS = ["inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"];
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;

/** Empty if nothing was spent. */
export function priced(usage) {
  const tokens = COUNTS.reduce((sum, key) => sum + (usage?.[key] ?? 0), 0);
  if (!tokens) return "";
  const cost = usage.cost >= 0.00005 ? ` · $${usage.cost.toFixed(usage.cost < 1 ? 4 : 2)}` : "";
  return `${short(tokens)} tokens${cost}`;
}

export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  return whole < 60 ? `${whole}s` : `${Math.floor(whole / 60)}m ${whole % 60}s`;
}

/** The time, with the day unless that is today. */
export function when(time) {
  const date = new Date(time);
  const now = new Date();
  const day = date.toDateString() !== now.toDateString() && { month: "short", day: "numeric" };
  const year = date.getFullYear() !== now.getFullYear() && { year: "numeric" };
  return date.toLocaleString([], { ...year, ...day, hour: "numeric", minute: "2-digit" });
}

/** Text with its invisible and direction-changing characters spelt out, so that it reads as it runs. */
export function spelt(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (hidden) => `\\u{${hidden.codePointAt(0).toString(16)}}`);
}

/** What a program printed, without its colour codes. */
export const plain = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");
