import { Source } from "./penstock-sdk/index.js";

export default class Plugin extends Source {
  static summary = "Gives the offsets 7 and 3 of one partition, in that order";
  static settings = { path: { type: "string", default: "in/*" } };
  static unordered = true;
  static offsets = true;

  left = [7, 3];

  reads() {
    return [{ setting: "path", uri: `file:${this.settings.path}` }];
  }

  /** @type {Source["push"]} */
  push(queue) {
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
