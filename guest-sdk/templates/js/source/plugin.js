import { Fatal, Source } from "./penstock-sdk/index.js";

const TOPIC = "numbers";

// What the ids are positions in. A real source asks its server, as for a cluster's or a table's id.
const ORIGIN = "the natural numbers";

/**
 * Ids compare bytewise, so a counter must be big-endian, and of one length.
 * @param {number} number
 */
export function idOf(number) {
  const id = new Uint8Array(8);
  new DataView(id.buffer).setBigUint64(0, BigInt(number));
  return id;
}

/** @param {Uint8Array} id */
function numberOf(id) {
  return id.reduce((number, byte) => number * 256 + byte, 0);
}

export default class Plugin extends Source {
  static summary = "Counts from 1";
  static settings = { count: { type: "integer", description: "The last number to make." } };
  static resumes = true;

  /** @param {Uint8Array} id */
  static displayId(id) {
    return `number ${numberOf(id)}`;
  }

  last = 0;

  /** @type {Source["open"]} */
  open(_context, resume) {
    this.last = numberOf(resume?.get(TOPIC) ?? idOf(0));
  }

  /** @type {Source["push"]} */
  push(queue) {
    queue.state.checkOrigin(TOPIC, ORIGIN);
    while (this.last < this.settings.count) {
      if (!queue.hasRoom) return "more";
      this.last += 1;
      queue.consume({ topic: TOPIC, id: idOf(this.last), value: JSON.stringify({ n: this.last }) });
    }
    return "finished";
  }

  topics() {
    return [{ name: TOPIC, backlog: Math.max(this.settings.count - this.last, 0) }];
  }

  /** @type {Source["isValidId"]} */
  isValidId(_topic, id) {
    return id.length === 8;
  }

  /** @type {Source["seek"]} */
  seek(_topic, position, queue) {
    queue.state.checkOrigin(TOPIC, ORIGIN);
    if (position.kind === "time") throw new Fatal("unsupported", "it has no times");
    const at = "id" in position ? numberOf(position.id) : 0;
    const before = { earliest: 0, latest: this.settings.count, at: Math.max(at - 1, 0), after: at };
    this.last = before[position.kind];
    queue.advance(TOPIC, idOf(this.last));
  }
}
