// What all kinds of plugin share.

import { InvalidConfig } from "./errors.js";
import { State } from "./state.js";
import { Store } from "./store.js";

/**
 * @template T
 * @typedef {T | Promise<T>} Awaitable
 */

/**
 * Something that a source reads or a sink writes, such as `file:out/orders.jsonl`, with the setting
 * that names it. A source's may be a glob. The host refuses a pipeline that reads its own output.
 * @typedef {{ setting: string, uri: string }} Location
 */

/**
 * @typedef {object} Listener
 * @property {() => Connection | null} accept A new caller, or null if none is waiting.
 */

/**
 * @typedef {object} Connection
 * @property {() => Uint8Array | null} read What has arrived, which may be nothing. Null at the end.
 * @property {(data: Uint8Array | string) => boolean} write False if the caller has gone.
 * @property {() => void} close Must be called, also after the end.
 */

const PURPOSES = /** @type {const} */ (["program", "replay", "inspect", "trial"]);

/** Where a plugin runs, and what it was granted. */
export class Context {
  #listen;

  /**
   * @param {{ pipeline?: string, step?: string, instance?: string, details?: [string, string][] }} [place]
   * @param {(address: string) => Listener} [listen]
   */
  constructor(
    { pipeline = "", step = "", instance = "", details = [] } = {},
    state = new State(),
    store = new Store(),
    listen = undefined,
  ) {
    this.pipeline = pipeline;
    /** Its place in the pipeline: `source`, `sink`, `transform-1`, `handler-2`. */
    this.step = step;
    /** Tells copies of one pipeline apart. Restarts keep it. */
    this.instance = instance;
    /** What else the host says, such as one `allow.net` entry for each such grant. */
    this.details = details;
    /** For a source, what it has saved besides its positions. */
    this.state = state;
    /** For a transform or a sink, what it remembers. */
    this.store = store;
    this.#listen = listen;
  }

  /** Whether the plugin is opened only to check it. It must then change nothing. */
  get isCheck() {
    return this.#says("check");
  }

  /** What the plugin is opened for. One that this SDK does not know counts as `pipeline`. */
  get purpose() {
    if (this.isCheck) return "check";
    return PURPOSES.find((purpose) => this.#says("purpose", purpose)) ?? "pipeline";
  }

  /** Fails unless stdout was granted. Without the grant, what is printed goes to the log. */
  requireStdout() {
    if (!this.#says("allow.stdout")) {
      throw new InvalidConfig("this plugin may not write to stdout; add stdout = true to `allow`");
    }
  }

  /**
   * For a source, listens on `IP:PORT` from the first `accept` on. Fails unless that was granted.
   * @param {string} address
   */
  listen(address) {
    if (!this.#says("allow.listen", address)) {
      const advice = `add listen = ["${address}"] to \`allow\``;
      throw new InvalidConfig(`this plugin may not listen on ${address}; ${advice}`);
    }
    if (!this.#listen) throw new InvalidConfig("only a source in a component can listen");
    return this.#listen(address);
  }

  /** @param {string} wanted */
  #says(wanted, said = "true") {
    return this.details.some(([name, value]) => name === wanted && value === said);
  }
}

export class Plugin {
  static version = "0.1.0";
  static summary = "";

  /**
   * A JSON Schema for each setting. One with no `default` is required.
   * @type {Record<string, Record<string, unknown>>}
   */
  static settings = {};

  /** @param {Record<string, unknown>} [settings] */
  constructor(settings = {}) {
    const defaults = Object.entries(new.target.settings).map(([name, of]) => [name, of.default]);
    /** @type {Record<string, any>} */
    this.settings = { ...Object.fromEntries(defaults), ...settings };
  }

  /**
   * Called once, before anything else. See `Context.isCheck`.
   * @param {Context} _context
   * @param {Map<string, Uint8Array>} [_resume] For a source, the id after which each topic goes on.
   * @returns {Awaitable<void>}
   */
  open(_context, _resume) {}
}

/**
 * The body of a method that a plugin must define.
 * @param {string} method
 * @returns {never}
 */
export function missing(method) {
  throw new TypeError(`the plugin must define ${method}`);
}
