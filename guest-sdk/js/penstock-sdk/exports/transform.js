/** @import * as wire from "./wire.js" */
import { BadRecord, InvalidConfig } from "../errors.js";
import { message } from "../record.js";
import { Released, Transform } from "../stages.js";
import { pack, unpack } from "./columns.js";
import * as common from "./common.js";

const NOT_STATELESS =
  "a transform with a store or ticks is not stateless; remove `static stateless`";

/**
 * @param {typeof Transform} Class
 * @param {wire.Store} [host]
 */
export function adapt(Class, host) {
  /** @type {Transform & { tickMs?: number | null }} */
  let plugin;
  /** @type {number | undefined} */
  let origin;

  function tickMs() {
    const wait = plugin.tickMs === undefined ? Class.tickMs : plugin.tickMs;
    const hasTicks = plugin.tick !== Transform.prototype.tick && wait !== null;
    return hasTicks ? common.milliseconds(wait) : undefined;
  }

  const transform = {
    open: common.fallible(async (/** @type {wire.Context} */ context) => {
      const store = Class.stateless
        ? common.noStore(NOT_STATELESS)
        : host && common.hostStore(host, () => origin);
      plugin = await common.open(Class, context, { store });
      if (Class.stateless && tickMs() !== undefined) throw new InvalidConfig(NOT_STATELESS);
    }),
    // Always a rewrite, since a record that is passed on may have been changed in place.
    apply: common.fallible(async (/** @type {wire.Batch} */ batch) => {
      const made = [];
      const origins = [];
      const rejections = [];
      const records = Object.freeze(unpack(batch));
      origin = undefined;
      await plugin.beginBatch(records);
      for (const [index, record] of records.entries()) {
        origin = index;
        try {
          const output = await plugin.apply(record);
          // A forgotten `return` must not filter records out.
          if (!Array.isArray(output)) throw new TypeError("apply must return an array of records");
          for (const given of output) {
            made.push(message(given));
            origins.push(index);
          }
        } catch (error) {
          if (!(error instanceof BadRecord)) throw error;
          rejections.push({ index, error: common.errorToWire(error) });
        }
      }
      const val = { records: pack(batch.topic, made), origins: Uint32Array.from(origins) };
      return { output: { tag: "rewrite", val }, rejections };
    }),
  };
  const processing = {
    declare: common.infallible(() => ({
      stateless: Class.stateless,
      tickMs: tickMs(),
      details: [],
    })),
    tick: common.fallible(async (/** @type {boolean} */ isEnd) => {
      const output = new Released(isEnd);
      origin = undefined;
      // Records that were returned would be gone from the store, and never sent.
      if ((await plugin.tick(output)) !== undefined) {
        throw new TypeError("tick gives its records to output.emit, and returns nothing");
      }
      /** @type {Released["records"][]} */
      const runs = [];
      for (const record of output.records) {
        if (runs.at(-1)?.[0].topic === record.topic) runs.at(-1)?.push(record);
        else runs.push([record]);
      }
      return { batches: runs.map((run) => pack(run[0].topic, run)), more: output.hasMore };
    }),
  };
  return { transform, processing };
}
