import { BadRecord } from "./errors.js";

/**
 * A record, as a plugin is given it.
 * @typedef {object} Message
 * @property {string} topic
 * @property {Uint8Array} id Its position. Ids of a topic compare bytewise and rise strictly.
 * @property {Uint8Array | null} key
 * @property {Uint8Array | null} value Null is a tombstone.
 * @property {[string, Uint8Array | null][]} headers
 * @property {number | null} timestamp Milliseconds since the Unix epoch.
 */

/**
 * A record, as a plugin makes it. A string stands for its UTF-8.
 * @typedef {object} NewMessage
 * @property {string} topic
 * @property {Uint8Array} id At most 1 KiB.
 * @property {Uint8Array | string | null} value
 * @property {Uint8Array | string | null} [key]
 * @property {[string, Uint8Array | string | null][]} [headers]
 * @property {number | null} [timestamp]
 */

/**
 * A record that has no topic or id yet, for a page or a tick.
 * @typedef {Omit<NewMessage, "topic" | "id">} Content
 */

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/**
 * A value or key as text. One that is null, or not UTF-8, is a bad record.
 * @param {Uint8Array | null} data
 * @returns {string}
 */
export function text(data) {
  if (data === null) throw new BadRecord("invalid-record", "null where text is due");
  if (!(data instanceof Uint8Array)) throw new TypeError(`text takes bytes, not ${typeof data}`);
  try {
    return decoder.decode(data);
  } catch {
    throw new BadRecord("malformed-record", "the text is not UTF-8");
  }
}

/**
 * A whole record, with its strings encoded and all that was left out filled in.
 * @param {NewMessage} record
 * @returns {Message}
 */
export function message({ topic, id, value, key = null, headers = [], timestamp = null }) {
  if (typeof topic !== "string" || !(id instanceof Uint8Array)) {
    throw new TypeError("a record needs a string as its topic, and a Uint8Array as its id");
  }
  return {
    topic,
    id,
    key: bytes(key, "key"),
    value: bytes(value, "value"),
    headers: headers.map(([name, data]) => [name, bytes(data, "header")]),
    timestamp,
  };
}

/**
 * @param {unknown} data
 * @param {string} part
 * @returns {Uint8Array | null}
 */
function bytes(data, part) {
  if (data === null || data instanceof Uint8Array) return data;
  if (typeof data === "string") return encoder.encode(data);
  throw new TypeError(`a record's ${part} is ${typeof data}; use a string, a Uint8Array or null`);
}
