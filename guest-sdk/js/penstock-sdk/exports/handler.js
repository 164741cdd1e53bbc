/** @import * as wire from "./wire.js" */
/** @import { Handler, Verdict } from "../handler.js" */
import { BadRecord } from "../errors.js";
import { message, text } from "../record.js";
import { items, pairs, unpack } from "./columns.js";
import * as common from "./common.js";

/** @param {typeof Handler} Class */
export function adapt(Class) {
  /** @type {Handler} */
  let plugin;
  const handler = {
    open: common.fallible(async (/** @type {wire.Context} */ context) => {
      plugin = await common.open(Class, context);
    }),
    handle: common.infallible(async (/** @type {wire.Failure} */ { message: record, ...rest }) => {
      const verdict = await plugin.handle({
        ...rest,
        error: common.errorFromWire(rest.error),
        record: record ? common.recordFromWire(record) : null,
        elapsedMs: Number(rest.elapsedMs),
        recordsRead: Number(rest.recordsRead),
        recordsSkipped: Number(rest.recordsSkipped),
        details: Object.fromEntries(rest.details),
      });
      return verdictToWire(verdict);
    }),
  };
  const handlerBatch = {
    isStateless: () => Class.stateless,
    handleAll: common.infallible(async (/** @type {wire.Failures} */ all) => {
      const [codes, messages, details] = [
        items(all.codes),
        items(all.messages),
        pairs(all.details),
      ];
      const verdicts = [];
      for (const [index, record] of unpack(all.records).entries()) {
        const own = Object.fromEntries(details(index).map(([name, data]) => [name, textOf(data)]));
        const verdict = await plugin.handle({
          stage: all.stage,
          step: all.step,
          plugin: all.plugin,
          error: new BadRecord(textOf(codes[index]), textOf(messages[index]), { details: own }),
          record,
          part: all.parts[index],
          attempt: 1,
          elapsedMs: 0,
          recordsRead: Number(all.recordsRead[index]),
          recordsSkipped: Number(all.recordsSkipped[index]),
          details: {},
        });
        verdicts.push(verdictToWire(verdict));
        if (verdict && verdict.response !== "continue" && verdict.response !== "discard") break;
      }
      return verdicts;
    }),
  };
  return { handler, handlerBatch };
}

/** @param {Uint8Array | null | undefined} data */
function textOf(data) {
  return data ? text(data) : "";
}

/** @param {Verdict | null | undefined} verdict */
function verdictToWire(verdict) {
  if (!verdict) return undefined;
  return { response: response(verdict), reason: String(verdict.reason ?? "") };
}

/** @param {Verdict} verdict */
function response(verdict) {
  switch (verdict.response) {
    case "continue":
    case "fail":
    case "discard":
      return { tag: verdict.response };
    case "retry":
      return { tag: "retry", val: common.milliseconds(verdict.afterMs) };
    case "replace":
      return { tag: "replace", val: common.recordToWire(message(verdict.record)) };
    default:
      throw new TypeError(`handle must return a verdict such as { response: "continue" }, or null`);
  }
}
