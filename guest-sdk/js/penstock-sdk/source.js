// Sources, and the queue that they fill.

/** @import { PluginError } from "./errors.js" */
/** @import { Awaitable, Location } from "./plugin.js" */
/** @import { Message, NewMessage } from "./record.js" */
import { Fatal } from "./errors.js";
import { Plugin, missing } from "./plugin.js";
import { message } from "./record.js";
import { State } from "./state.js";

/** The most room that the host gives to a turn. */
const ROOM = 4 << 20;

/**
 * Each entry counts for this much more than its value, so that a turn of tiny records still ends
 * far short of the limit on processor time.
 */
const ENTRY_BYTES = 1024;

/**
 * How a turn ended: there may be more at once, nothing for now, or the input has ended.
 * @typedef {"more" | { idleMs: number } | "finished"} Progress
 */

/**
 * @typedef {(
 *   | { kind: "earliest" | "latest" }
 *   | { kind: "at" | "after", id: Uint8Array }
 *   | { kind: "time", timestamp: number }
 * )} Position
 */

/**
 * A topic, with the id of its newest record and the number yet to be read, if they are known.
 * @typedef {{ name: string, lastId?: Uint8Array, backlog?: number }} Topic
 */

/**
 * @typedef {(
 *   | { kind: "record", record: Message }
 *   | { kind: "error", error: PluginError, record: Message | null }
 *   | { kind: "advance", topic: string, id: Uint8Array }
 *   | { kind: "forget", topic: string }
 *   | { kind: "begin" }
 *   | { kind: "end" }
 * )} Entry
 */

/** What a source adds in one turn. It reaches the host, in order, as the turn ends. */
export class Queue {
  /** @type {Entry[]} */
  entries = [];
  #room;
  #deliver;

  /** @param {(queue: Queue) => void} deliver */
  constructor(room = ROOM, state = new State(), deliver = () => {}) {
    this.#room = room;
    this.#deliver = deliver;
    this.state = state;
  }

  /** Whether this turn may add more. The record that uses up the room may be of any size. */
  get hasRoom() {
    return this.#room > 0;
  }

  /**
   * Adds a record. Records of one topic move fastest when they are added together.
   * @param {NewMessage} record
   */
  consume(record) {
    this.entries.push({ kind: "record", record: this.#take(record) });
  }

  /**
   * Adds an error, which the reader meets after everything added before it.
   *
   * With `failed`, it stands in for that record, and the source may go on behind it. Without, it
   * concerns the whole source, and the turn has no more room.
   * @param {PluginError} error
   * @param {NewMessage} [failed]
   */
  notifyError(error, failed) {
    if (!failed) this.#room = 0;
    this.entries.push({ kind: "error", error, record: failed ? this.#take(failed) : null });
  }

  /**
   * Moves a topic's position past input that held no record.
   * @param {string} topic
   * @param {Uint8Array} id
   */
  advance(topic, id) {
    this.entries.push({ kind: "advance", topic, id: new Uint8Array(id) });
  }

  /**
   * Drops the saved position and origin of a topic that is gone for good.
   * @param {string} topic
   */
  forget(topic) {
    this.entries.push({ kind: "forget", topic });
    this.flush();
  }

  /**
   * The records and state from here to `endTransaction` are committed all or not at all, unless they
   * are larger than the commit size. Transactions do not nest.
   */
  beginTransaction() {
    this.entries.push({ kind: "begin" });
  }

  endTransaction() {
    this.entries.push({ kind: "end" });
  }

  /**
   * Saves a value once the records added so far are settled. `null` removes the key.
   * @param {string} key
   * @param {Uint8Array | null} value
   */
  setState(key, value) {
    if (value !== null && !(value instanceof Uint8Array)) {
      throw new TypeError("a value of the state must be a Uint8Array or null");
    }
    this.flush();
    this.#room -= ENTRY_BYTES + (value?.length ?? 0);
    this.state.write(key, value);
  }

  /** Hands what was added to the host now, as before a call that may wait. */
  flush() {
    this.#deliver(this);
  }

  /**
   * Copies, since the source may use its buffers again before the turn ends.
   * @param {NewMessage} given
   * @returns {Message}
   */
  #take(given) {
    const { topic, id, key, value, headers, timestamp } = message(given);
    /** @param {Uint8Array | null} data */
    const copy = (data) => {
      this.#room -= data?.length ?? 0;
      return data && new Uint8Array(data);
    };
    this.#room -= ENTRY_BYTES;
    return {
      topic,
      id: new Uint8Array(id),
      key: copy(key),
      value: copy(value),
      headers: headers.map(([name, data]) => [name, copy(data)]),
      timestamp,
    };
  }
}

/** Adds records and errors to the queue as they arrive. */
export class Source extends Plugin {
  /** Whether it can go on after a saved id. If not, no position is saved. */
  static resumes = false;

  /** Whether it needs `acknowledge` for each record, in place of `acknowledgeCumulative`. */
  static singleAcknowledgements = false;

  /**
   * Whether its ids may fall after each turn or `Queue.flush`, as on a shared subscription. There
   * is no position then, and each record is acknowledged singly.
   */
  static unordered = false;

  /**
   * Whether its topics are named `STREAM-PARTITION`, and its ids are offsets in eight bytes,
   * big-endian. Dead letters then name a record as other tools do.
   */
  static offsets = false;

  /**
   * Whether someone waits for each acknowledgement, so that no commit is put off. A source that does
   * not resume is taken to be so.
   */
  static awaited = false;

  /**
   * An id as a person would say it, such as `line 17`. It may be given any bytes.
   * @param {Uint8Array} id
   */
  static displayId(id) {
    return Array.from(id, (byte) => byte.toString(16).padStart(2, "0")).join("");
  }

  /**
   * What it would read. Asked with no grants, of an instance that is never opened.
   * @returns {Awaitable<Location[]>}
   */
  reads() {
    return [];
  }

  /**
   * One turn, of about 100 ms at most, which adds what has arrived while there is room.
   *
   * While the reader is held up, turns go on about once a second with no room. A `PluginError`
   * that it throws enters the queue behind what was added.
   * @param {Queue} _queue
   * @returns {Awaitable<Progress>}
   */
  push(_queue) {
    return missing("push");
  }

  /**
   * Called about once a second, so it must be cheap.
   * @returns {Awaitable<Topic[]>}
   */
  topics() {
    return missing("topics");
  }

  /**
   * If not, seeks and acknowledgements get `not-owned`.
   * @param {string} topic
   * @returns {Awaitable<boolean>}
   */
  owns(topic) {
    return Promise.resolve(this.topics()).then((all) => all.some(({ name }) => name === topic));
  }

  /**
   * Whether these bytes can be an id of the topic, even one that is yet to be made.
   * @param {string} _topic
   * @param {Uint8Array} _id
   * @returns {Awaitable<boolean>}
   */
  isValidId(_topic, _id) {
    return missing("isValidId");
  }

  /**
   * Moves a topic. If it can, it gives `queue.advance` the id just before the position.
   * @param {string} _topic
   * @param {Position} _position
   * @param {Queue} _queue
   * @returns {Awaitable<void>}
   */
  seek(_topic, _position, _queue) {
    throw new Fatal("unsupported", "this source cannot seek");
  }

  /**
   * This record is settled, though earlier ones may not be.
   * @param {string} _topic
   * @param {Uint8Array} _id
   * @returns {Awaitable<void>}
   */
  acknowledge(_topic, _id) {}

  /**
   * This record and all before it are settled, and the host has saved that.
   * @param {string} _topic
   * @param {Uint8Array} _id
   * @returns {Awaitable<void>}
   */
  acknowledgeCumulative(_topic, _id) {}

  /**
   * Lets go of the input. Not called after a crash.
   * @returns {Awaitable<void>}
   */
  close() {}
}
