/** @import * as wire from "./wire.js" */
/** @import { Transform } from "../stages.js" */
import { BadRecord } from "../errors.js";
import { message } from "../record.js";
import { pack, unpack } from "./columns.js";
import * as common from "./common.js";

/** @param {typeof Transform} Class */
export function adapt(Class) {
  /** @type {Transform} */
  let plugin;
  const transform = {
    open: common.fallible(async (/** @type {wire.Context} */ context) => {
      plugin = await common.open(Class, context);
    }),
    // Always a rewrite, since a record that is passed on may have been changed in place.
    apply: common.fallible(async (/** @type {wire.Batch} */ batch) => {
      const made = [];
      const origins = [];
      const rejections = [];
      for (const [index, record] of unpack(batch).entries()) {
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
  return { transform };
}
