// Converts between records and the columns in which a batch crosses the sandbox boundary.

/** @import * as wire from "./wire.js" */
/** @import { Message } from "../record.js" */
import { text } from "../record.js";
import { local } from "./common.js";

const NO_TIMESTAMP = -(2n ** 63n);

const encoder = new TextEncoder();

/**
 * @param {wire.Batch} batch
 * @returns {Message[]}
 */
export function unpack({ topic, ids, keys, values, headers, timestamps }) {
  const [key, value, headersOf] = [items(keys), items(values), pairs(headers)];
  return items(ids).map((id, index) => {
    const time = timestamps[index] ?? NO_TIMESTAMP;
    return {
      topic,
      id: id ?? new Uint8Array(),
      key: key[index] ?? null,
      value: value[index] ?? null,
      headers: headersOf(index),
      timestamp: time === NO_TIMESTAMP ? null : Number(time),
    };
  });
}

/**
 * Gives a function from a record's index to its headers.
 * @param {wire.Batch["headers"]} headers
 */
export function pairs({ ends, names, values }) {
  const [name, data] = [items(names), items(values)];
  return (/** @type {number} */ index) => {
    /** @type {Message["headers"]} */
    const own = [];
    for (let at = ends[index - 1] ?? 0; at < (ends[index] ?? 0); at++) {
      own.push([text(name[at]), data[at] ?? null]);
    }
    return own;
  };
}

/**
 * @param {string} topic
 * @param {Message[]} records
 * @returns {wire.Batch}
 */
export function pack(topic, records) {
  const every = records.flatMap(({ headers }) => headers);
  const timed = records.some(({ timestamp }) => timestamp !== null) ? records : [];
  return {
    topic,
    ids: column(records.map(({ id }) => id)),
    keys: column(records.map(({ key }) => key)),
    values: column(records.map(({ value }) => value)),
    headers: {
      ends: ends(every.length > 0 ? records.map(({ headers }) => headers) : []),
      names: column(every.map(([name]) => encoder.encode(name))),
      values: column(every.map(([, data]) => data)),
    },
    timestamps: BigInt64Array.from(timed, ({ timestamp }) =>
      timestamp === null ? NO_TIMESTAMP : BigInt(timestamp),
    ),
  };
}

/**
 * Empty for a column that is null throughout.
 * @param {wire.Column} column
 */
export function items({ data, ends, nulls }) {
  /** @type {(Uint8Array | null)[]} */
  const all = [];
  const bytes = local(data);
  // Copies, so that the `buffer` of a record's part holds that part alone.
  for (let index = 0; index < ends.length; index++) {
    all.push(bytes.slice(ends[index - 1] ?? 0, ends[index]));
  }
  for (const index of nulls) all[index] = null;
  return all;
}

/**
 * @param {(Uint8Array | null)[]} given
 * @returns {wire.Column}
 */
function column(given) {
  const parts = given.some((part) => part !== null) ? given : [];
  const bounds = ends(parts);
  const data = new Uint8Array(bounds.at(-1) ?? 0);
  /** @type {number[]} */
  const nulls = [];
  parts.forEach((part, index) => {
    if (part === null) nulls.push(index);
    else data.set(part, bounds[index] - part.length);
  });
  return { data, ends: bounds, nulls: Uint32Array.from(nulls) };
}

/** @param {({ length: number } | null)[]} parts */
function ends(parts) {
  let end = 0;
  return Uint32Array.from(parts, (part) => (end += part?.length ?? 0));
}
