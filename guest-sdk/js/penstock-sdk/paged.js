// A source for an API that gives a page at a time.

/** @import { PluginError } from "./errors.js" */
/** @import { Awaitable, Context } from "./plugin.js" */
/** @import { Content, Message } from "./record.js" */
/** @import { Position, Progress, Queue } from "./source.js" */
import { Fatal } from "./errors.js";
import { missing } from "./plugin.js";
import { message, text } from "./record.js";
import { Source } from "./source.js";

const KEY = "page";
const ID_BYTES = 8;
const PARTS = ["value", "key", "headers", "timestamp", "error"];

const encoder = new TextEncoder();

/**
 * A record of a page. With `error`, it goes to the handlers.
 * @typedef {Content & { error?: PluginError }} Item
 */

/**
 * One answer of the API.
 * @typedef {object} Page
 * @property {(string | Uint8Array | Item)[]} records Values, or values with keys and the like.
 * @property {any} [next] The cursor of the next page: any JSON value. Null or "" on the last page.
 * @property {boolean} [caughtUp] No more for now, from an API that gives a `next` even then.
 */

/**
 * The page that is being read: how many records came before it, how many it had when it was last
 * fetched, and their digest.
 * @typedef {{ cursor: any, before: number, size: number, digest: string }} Place
 */

/**
 * Numbers the records of pages, and saves each cursor in the same commit as its page.
 *
 * So it resumes exactly, whatever the cursors are. The last page is fetched again by the next run or
 * poll, which gives only the records that have been added to it.
 */
export class PagedSource extends Source {
  static resumes = true;

  /** @param {Uint8Array} id */
  static displayId(id) {
    return `record ${numberOf(id)}`;
  }

  topic = "pages";

  /**
   * How long to wait at the last page before asking again. With null, the input ends there.
   * @type {number | null}
   */
  pollMs = null;

  #count = 0;
  #due = 0;

  /** @param {Record<string, unknown>} [settings] */
  constructor(settings) {
    super(settings);
    if (this.open !== PagedSource.prototype.open) {
      throw new TypeError("a PagedSource defines connect(context), and not open");
    }
  }

  /**
   * What the cursors belong to, such as the URL. With another, the saved one is refused.
   * @returns {string}
   */
  origin() {
    return missing("origin");
  }

  /**
   * The page at a cursor, which is null for the first. It may be asked for again.
   * @param {any} _cursor
   * @returns {Awaitable<Page>}
   */
  fetchPage(_cursor) {
    return missing("fetchPage");
  }

  /**
   * Called once, before anything else, in place of `open`.
   * @param {Context} _context
   * @returns {Awaitable<void>}
   */
  connect(_context) {}

  /** @type {Source["open"]} */
  async open(context, resume) {
    await this.connect(context);
    this.#count = numberOf(resume?.get(this.topic) ?? idOf(0));
  }

  /**
   * @param {Queue} queue
   * @returns {Promise<Progress>}
   */
  async push(queue) {
    if (this.#due > performance.now()) return { idleMs: this.#due - performance.now() };
    if (!queue.hasRoom) return "more";
    queue.state.checkOrigin(this.topic, this.origin());
    const saved = queue.state.get(KEY);
    /** @type {Place} */
    const place = saved ? JSON.parse(text(saved)) : { cursor: null, before: 0, size: 0 };
    const { records: given, next = null, caughtUp } = await this.fetchPage(place.cursor);
    const isLast =
      next === null || next === "" || JSON.stringify(next) === JSON.stringify(place.cursor);
    const items = given.map(checked);
    const records = items.map((item, index) =>
      message({ ...item, topic: this.topic, id: idOf(place.before + index + 1) }),
    );

    const read = this.#count - place.before;
    if (
      read > place.size ||
      (read > 0 && (await digest(records.slice(0, place.size))) !== place.digest)
    ) {
      const why =
        "the page at the saved cursor no longer begins with the records that were read from it; " +
        "if only their values change, give them keys; `penstock seek` to `earliest` reads all anew";
      throw new Fatal("history-lost", why);
    }
    if (records.length > read || !isLast) {
      // A page that is larger than a commit is cut, and then resumed from this.
      const whole = { ...place, size: records.length, digest: await digest(records) };
      queue.beginTransaction();
      save(queue, whole);
      for (const [index, record] of records.slice(read).entries()) {
        const error = items[read + index]?.error;
        if (error) queue.notifyError(error, record);
        else queue.consume(record);
      }
      this.#count = place.before + records.length;
      if (!isLast) save(queue, { cursor: next, before: this.#count, size: 0, digest: "" });
      queue.endTransaction();
    }

    if (!isLast && !caughtUp) return "more";
    if (this.pollMs === null) return "finished";
    this.#due = performance.now() + this.pollMs;
    return { idleMs: this.pollMs };
  }

  topics() {
    return [{ name: this.topic }];
  }

  /** @type {Source["isValidId"]} */
  isValidId(_topic, id) {
    return id.length === ID_BYTES;
  }

  /**
   * @param {string} topic
   * @param {Position} position
   * @param {Queue} queue
   */
  seek(topic, position, queue) {
    if (position.kind !== "earliest") {
      throw new Fatal("unsupported", "pages can be read again only from `earliest`");
    }
    queue.state.checkOrigin(topic, this.origin());
    [this.#count, this.#due] = [0, 0];
    queue.advance(topic, idOf(0));
    queue.setState(KEY, null);
  }
}

/**
 * An item of the API may have a field `value` too, and would lose all its others.
 * @param {string | Uint8Array | Item} given
 * @returns {Item}
 */
function checked(given) {
  if (typeof given === "string" || given instanceof Uint8Array) return { value: given };
  const stray = Object.keys(given).find((name) => !PARTS.includes(name));
  if (stray) throw new TypeError(`a page's record has "${stray}"; give JSON.stringify of an item`);
  return given;
}

/**
 * @param {Queue} queue
 * @param {Place} place
 */
function save(queue, place) {
  queue.setState(KEY, encoder.encode(JSON.stringify(place)));
}

/**
 * A record is known by its key, or else by its value.
 * @param {Message[]} records
 */
async function digest(records) {
  const parts = records.map(({ key, value }) => key ?? value ?? new Uint8Array());
  const lengths = encoder.encode(`${parts.map((part) => part.length)};`);
  const all = new Uint8Array(parts.reduce((sum, part) => sum + part.length, lengths.length));
  let at = 0;
  for (const part of [lengths, ...parts]) {
    all.set(part, at);
    at += part.length;
  }
  return btoa(String.fromCharCode(...new Uint8Array(await crypto.subtle.digest("SHA-256", all))));
}

/** @param {number} number */
function idOf(number) {
  const id = new Uint8Array(ID_BYTES);
  new DataView(id.buffer).setBigUint64(0, BigInt(number));
  return id;
}

/** @param {Uint8Array} id */
function numberOf(id) {
  return id.reduce((number, byte) => number * 256 + byte, 0);
}
