import { TransactionalSink, Transient, text } from "./penstock-sdk/index.js";

/** @param {Uint8Array | null} data */
const show = (data) => data && text(data);

function explode() {
  throw new RangeError("no such luck");
}

export default class Plugin extends TransactionalSink {
  static summary = "Prints all of each record as it commits. Some values make it fail";
  static settings = { path: { type: "string", default: "nowhere" } };

  /** @type {string[]} */
  pending = [];
  deadlocks = 1;
  purpose = "";

  writes() {
    return [{ setting: "path", uri: `file:${this.settings.path}` }];
  }

  /** @type {TransactionalSink["open"]} */
  open(context) {
    this.purpose = context.purpose;
  }

  declare() {
    return { commitWithinMs: 50 };
  }

  /** @type {TransactionalSink["write"]} */
  async write({ key, value, headers, timestamp }) {
    // As a sink that calls `fetch` would, it waits for the event loop.
    await new Promise((resolve) => setTimeout(resolve, 1));
    if (show(value) === "crash") explode();
    if (show(value) === "busy") {
      const more = { retryAfterMs: 1500, details: { "http.status": "503" } };
      throw new Transient("busy", "try later", more);
    }
    if (show(value) === "deadlock" && this.deadlocks-- > 0) {
      throw new Transient("deadlock", "it lost", { resend: true });
    }
    if (show(value) === "purpose") value = new TextEncoder().encode(this.purpose);
    const pairs = headers.map(([name, data]) => [name, show(data)]);
    this.pending.push(JSON.stringify([show(key), show(value), pairs, timestamp]));
  }

  flush() {}

  prepare() {
    return new TextEncoder().encode("probe");
  }

  commit() {
    for (const line of this.pending.splice(0)) console.log(line);
  }

  abort() {
    this.pending = [];
  }

  /** @type {TransactionalSink["recover"]} */
  recover(token) {
    return text(token) === "probe";
  }
}
