/** @import { Connection, Listener } from "./penstock-sdk/plugin.js" */
import { Source, text } from "./penstock-sdk/index.js";

export default class Plugin extends Source {
  static summary =
    "Gives the offsets 7 and 3 of one partition, in that order, or else what callers send";
  static settings = { path: { type: "string", default: "in/*" }, address: { default: "" } };
  static unordered = true;
  static offsets = true;
  static awaited = true;

  left = [7, 3];
  /** @type {Listener | undefined} */
  listener;
  /** @type {Map<string, Connection>} */
  callers = new Map();

  reads() {
    return [{ setting: "path", uri: `file:${this.settings.path}` }];
  }

  /** @type {Source["open"]} */
  open(context) {
    if (this.settings.address) this.listener = context.listen(this.settings.address);
  }

  /** @type {Source["acknowledge"]} */
  acknowledge(_topic, id) {
    const caller = this.callers.get(text(id));
    caller?.write("ok");
    caller?.close();
  }

  /** @type {Source["push"]} */
  async push(queue) {
    if (this.listener) {
      const caller = this.listener.accept();
      if (!caller) return { idleMs: 10 };
      let value = "";
      for (let part; (part = caller.read());) {
        value += text(part);
        await new Promise((resolve) => setTimeout(resolve, 1));
      }
      this.callers.set(value.slice(0, 8), caller);
      queue.consume({ topic: "orders-2", id: new TextEncoder().encode(value.slice(0, 8)), value });
      return "more";
    }
    for (const offset of this.left.splice(0)) {
      const id = Uint8Array.of(0, 0, 0, 0, 0, 0, 0, offset);
      queue.consume({ topic: "orders-2", id, value: "not JSON" });
      queue.flush();
    }
    return "finished";
  }

  topics() {
    return [{ name: "orders-2" }];
  }

  /** @type {Source["isValidId"]} */
  isValidId(_topic, id) {
    return id.length === 8;
  }
}
