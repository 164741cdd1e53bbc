/** @import * as wire from "./wire.js" */
/** @import { Handler, Verdict } from "../handler.js" */
import { message } from "../record.js";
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
      if (!verdict) return undefined;
      return { response: response(verdict), reason: String(verdict.reason ?? "") };
    }),
  };
  return { handler };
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
