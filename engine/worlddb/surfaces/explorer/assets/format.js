// Words for numbers, times and values.

export const number = (count) => count.toLocaleString("en");
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const memories = (count) => counted(count, "memory", "memories");
export const value = (given) => given?.name ?? String(given);
export const worldName = (world) => world.at(-1) ?? "root";

// In the offset that it was given in. A time at midnight UTC was most likely given as a day.
export function time(iso) {
  const [, day, clock, zone] = iso.match(/^(.+)T(\d\d:\d\d)[\d:.]*(.*)$/);
  return clock === "00:00" && zone === "Z" ? day : `${day} ${clock}${zone === "Z" ? " UTC" : ` ${zone}`}`;
}

export function span({ valid_from, valid_to }) {
  return `from ${time(valid_from)}${valid_to ? ` to ${time(valid_to)}` : ""}`;
}

export function cut(text, length) {
  const characters = [...text.slice(0, 2 * length + 2)];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : text;
}

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(count || 1) / 3), 4);
  return `${(count / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const REASONS = {
  NO_EVIDENCE: "Nothing in this world supports an answer.",
  UNRESOLVED_CONFLICT: "The facts disagree, and both sides are kept.",
  AMBIGUOUS_ENTITY: "A name fits several entities.",
  INCOMPLETE_PROVENANCE: "What would answer has lost all its sources.",
  OVER_BUDGET: "The evidence does not fit the budget of tokens.",
};

// What was typed, as the store takes it. The page's own way of writing a time is understood, and so is "now".
export function moment(typed) {
  const text = typed?.trim() ?? "";
  if (text.toLowerCase() === "now") return new Date().toISOString();
  return text.replace(/ *UTC$/i, "Z").replace(/(?<=:\d\d) (?=[+-]\d)/, "").replace(/(?<=-\d\d) (?=\d\d:)/, "T") || null;
}

// As on the command line, digits are a tx.
export function knownAt(typed) {
  const text = typed?.trim().replace(/^tx (?=[\d,]+$)/i, "") ?? "";
  if (/^\d[\d,]{0,18}$/.test(text)) return Number(text.replaceAll(",", ""));
  return text.toLowerCase() === "now" ? null : moment(text);
}

// In milliseconds. The store takes a time with no zone as UTC, and a browser would take it as local.
export const instant = (text) => Date.parse(/[T ]\d\d:[\d:.]+$/.test(text) ? `${text.replace(" ", "T")}Z` : text);
