/** @import * as wire from "./wire.js" */
import { BadRecord, PluginError } from "../errors.js";
import { Sink, TransactionalSink } from "../stages.js";
import { unpack } from "./columns.js";
import * as common from "./common.js";

/**
 * @param {typeof Sink} Class
 * @param {wire.Store} [host]
 */
export function adapt(Class, host) {
  /** @type {{ index?: number }} */
  const atHand = {};
  const store = host && common.hostStore(host, () => atHand.index);
  /** @type {Sink} */
  let plugin;
  const transactional = () => /** @type {TransactionalSink} */ (plugin);
  const sink = {
    open: common.fallible(async (/** @type {wire.Context} */ context) => {
      plugin = await common.open(Class, context, { store });
    }),
    write: common.fallible((/** @type {wire.Batch} */ batch) => write(plugin, batch, atHand)),
    flush: common.fallible(() => plugin.flush()),
    close: common.infallible(() => plugin.close()),
  };
  const transaction = {
    prepare: common.fallible(async () => {
      const token = await transactional().prepare();
      if (!(token instanceof Uint8Array)) throw new TypeError("prepare must return a Uint8Array");
      return token;
    }),
    commit: common.fallible(() => transactional().commit()),
    abort: common.fallible(() => transactional().abort()),
    recover: common.fallible(async (/** @type {Uint8Array} */ token) => {
      const committed = await transactional().recover(common.local(token));
      // A guess either way would lose records or repeat them.
      if (typeof committed !== "boolean") throw new TypeError("recover must return true or false");
      return committed;
    }),
  };
  const destination = {
    declare: common.infallible(async () => {
      const { mode = "unknown", exclusive = [], commitWithinMs: wait } = await plugin.declare();
      const commitWithinMs = wait === undefined ? undefined : common.milliseconds(wait);
      return { mode, exclusive, commitWithinMs, details: [] };
    }),
    keys: common.infallible(async (/** @type {wire.Batch} */ batch) => {
      const keys = [];
      for (const record of unpack(batch)) keys.push((await plugin.key(record)) ?? undefined);
      return keys;
    }),
    verify: common.fallible(async (/** @type {Uint8Array} */ token) => {
      if (plugin instanceof TransactionalSink) await plugin.verify(common.local(token));
    }),
    wantsResend: () => common.wantsResend,
  };
  return { sink, destination, transaction, locations: common.locations(Class, Sink, "writes") };
}

/**
 * @param {Sink} plugin
 * @param {wire.Batch} batch
 * @param {{ index?: number }} atHand
 */
async function write(plugin, batch, atHand) {
  const records = unpack(batch);
  const rejections = [];
  for (const [index, record] of records.entries()) {
    try {
      atHand.index = index;
      await plugin.write(record);
    } catch (thrown) {
      if (!(thrown instanceof PluginError)) throw thrown;
      const error = common.errorToWire(thrown);
      if (thrown instanceof BadRecord) {
        rejections.push({ index, error });
        continue;
      }
      if (index === 0 || plugin instanceof TransactionalSink) throw thrown;
      // Failing the call would tell the host that no record was taken, and some were.
      for (let rest = index; rest < records.length; rest++) rejections.push({ index: rest, error });
      break;
    } finally {
      atHand.index = undefined;
    }
  }
  return rejections;
}
