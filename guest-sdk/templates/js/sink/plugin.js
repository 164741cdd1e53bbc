import { Sink, text } from "./penstock-sdk/index.js";

export default class Plugin extends Sink {
  static summary = "Prints each value on a line";
  static settings = {
    prefix: { type: "string", default: "", description: "Printed before each value." },
  };

  /** @type {string[]} */
  pending = [];

  /** @type {Sink["open"]} */
  open(context) {
    context.requireStdout();
  }

  /**
   * `text` throws `BadRecord`, which rejects this record alone.
   * @type {Sink["write"]}
   */
  write(record) {
    this.pending.push(this.settings.prefix + text(record.value));
  }

  /** After an error the host sends it all again, so nothing is kept. It may `await fetch(...)`. */
  flush() {
    const lines = this.pending.splice(0);
    if (lines.length > 0) console.log(lines.join("\n"));
  }
}
