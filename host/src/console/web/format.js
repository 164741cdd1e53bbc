// Numbers, times and bytes, as people read them.

/** @import { Bytes, Status } from "./types.js" */

const NONE = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} perSecond */
export const rate = (perSecond) => `${compact.format(perSecond)}/s`;

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const amount = (bytes / 1024 ** power).toFixed(power ? 1 : 0);
  return `${amount} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {Status} status */
export function backlog({ backlog_records: records, backlog_bytes: bytes }) {
  return records !== null ? count(records) : bytes !== null ? size(bytes) : NONE;
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms === null || ms === undefined) {
    return NONE;
  }
  /** @type {[number, string][]} */
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ];
  const [length, unit] = units.find(([length]) => ms >= length) ?? [1, "ms"];
  return `${Math.floor(ms / length)} ${unit}`;
}

/** @param {string} time */
export function ago(time) {
  const ms = Date.now() - Date.parse(time);
  return ms < 60_000 ? "just now" : `${duration(ms)} ago`;
}

/**
 * Spells out the characters that are invisible, or that reorder the text around them.
 *
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, (character) => {
    return `\\u{${character.charCodeAt(0).toString(16)}}`;
  });
}

/**
 * The start of a value. Bytes that are not text are given in hexadecimal.
 *
 * @param {Bytes} bytes
 * @param {number} most About how many characters.
 */
export function excerpt({ value, value_base64: base64 }, most) {
  if (base64 !== undefined) {
    const bytes = atob(base64);
    const start = [...bytes.slice(0, most / 3)];
    const hex = start.map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0"));
    const more = start.length < bytes.length ? " …" : "";
    return `(binary, ${size(bytes.length)}) ${hex.join(" ")}${more}`;
  }
  if (value === null || value === undefined) {
    return "(null)";
  }
  return visible(value.slice(0, most)) + (value.length > most ? "…" : "") || "(empty)";
}
