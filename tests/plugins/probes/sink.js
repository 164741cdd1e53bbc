import { HttpClient, Store, TransactionalSink, Transient, text } from "./penstock-sdk/index.js";

/** @param {Uint8Array | null} data */
const show = (data) => data && text(data);

function explode() {
  throw new RangeError("no such luck");
}

export default class Plugin extends TransactionalSink {
  static summary = "Prints all of each record as it commits. Some values make it fail";
  static settings = {
    path: { default: "nowhere" },
    url: { default: "" },
    ca: { default: "" },
    cert: { default: "" },
  };

  /** @type {string[]} */
  pending = [];
  deadlocks = 1;
  purpose = "";
  store = new Store();
  /** @type {HttpClient | undefined} */
  api;

  writes() {
    return [{ setting: "path", uri: `file:${this.settings.path}` }];
  }

  /** @type {TransactionalSink["open"]} */
  open(context) {
    this.purpose = context.purpose;
    this.store = context.store;
    const { url, ca, cert } = this.settings;
    const options = {
      tls: { ca, cert },
      headers: { "X-Key": "open-sesame" },
      badRecordStatuses: [422],
    };
    if (url) this.api = new HttpClient(url, options);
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
    const [command, argument] = (show(value) ?? "").split(" ");
    const answer = await this.answer(command, argument);
    const pairs = headers.map(([name, data]) => [name, show(data)]);
    this.pending.push(JSON.stringify([show(key), answer ?? show(value), pairs, timestamp]));
  }

  /**
   * @param {string} command
   * @param {string} argument
   */
  async answer(command, argument) {
    const { url, ca, cert } = this.settings;
    switch (command) {
      case "purpose":
        return this.purpose;
      case "count":
        this.store.set("count", `${show(this.store.get("count")) ?? ""}|`);
        this.store.set("brief", "", { ttlMs: 0 });
        return `[${[...this.store.scan()].map(([key, value]) => `('${key}', ${value.length})`)}]`;
      case "post":
        return (
          await this.api?.fetch(argument, { method: "POST", body: "x".repeat(200_000) })
        )?.text();
      case "plain":
        return (
          await fetch(url + argument, /** @type {RequestInit} */ ({ tls: { ca, cert } }))
        ).text();
      case "zone":
        return new Date(0).toLocaleString("en-GB", { timeZone: argument });
    }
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
