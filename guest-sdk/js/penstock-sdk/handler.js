/** @import { PluginError } from "./errors.js" */
/** @import { Awaitable } from "./plugin.js" */
/** @import { Message, NewMessage } from "./record.js" */
import { Plugin, missing } from "./plugin.js";

/**
 * What went wrong, and where.
 * @typedef {object} Failure
 * @property {PluginError} error
 * @property {Message | null} record Null if the error concerns no record.
 * @property {"read" | "transform" | "write"} stage
 * @property {string} step
 * @property {string} plugin
 * @property {number} part Which of the records that transforms made from one source record.
 * @property {number} attempt 1 the first time.
 * @property {number} elapsedMs The time since the first attempt failed.
 * @property {number} recordsRead
 * @property {number} recordsSkipped
 * @property {Record<string, string>} details
 */

/**
 * `continue` keeps the record as a dead letter and goes on, `discard` goes on without keeping it,
 * and `fail` stops the pipeline short of it. A replacement keeps the original's topic and id.
 * @typedef {(
 *   | { response: "continue" | "fail" | "discard" }
 *   | { response: "retry", afterMs: number }
 *   | { response: "replace", record: NewMessage }
 * ) & { reason?: string }} Verdict
 */

/** Decides what becomes of each failing record. */
export class Handler extends Plugin {
  /**
   * Whether a verdict depends on the failure alone, and `handle` changes nothing. If all of a
   * pipeline's handlers say so, many records are decided in one call, which is faster.
   */
  static stateless = false;

  /**
   * @param {Failure} _failure
   * @returns {Awaitable<Verdict | null | undefined>} Nothing leaves it to the next handler.
   */
  handle(_failure) {
    return missing("handle");
  }
}

/**
 * A first failure at the sink, for a test.
 * @param {PluginError} error
 * @param {Partial<Failure>} [more]
 * @returns {Failure}
 */
export function failure(error, more = {}) {
  const place = { stage: /** @type {const} */ ("write"), step: "sink", plugin: "", part: 0 };
  const counts = { attempt: 1, elapsedMs: 0, recordsRead: 0, recordsSkipped: 0 };
  return { error, record: null, ...place, ...counts, details: {}, ...more };
}
