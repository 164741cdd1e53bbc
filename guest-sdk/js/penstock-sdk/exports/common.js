// Metadata, opening, and the conversion of errors and single records.

/** @import * as wire from "./wire.js" */
/** @import { Awaitable, Listener, Location, Plugin } from "../plugin.js" */
/** @import { Message } from "../record.js" */
/** @import { State } from "../state.js" */
import { BadRecord, Fatal, InvalidConfig, PluginError, Transient } from "../errors.js";
import { Context } from "../plugin.js";
import { Store } from "../store.js";

const CAUSES = { "bad-record": BadRecord, transient: Transient, fatal: Fatal };

/** Whether the last call that failed asked for a resend, which the contract's error cannot say. */
export let wantsResend = false;

/** @param {typeof Plugin} Class */
export function describe({ version, summary, settings }) {
  const required = Object.keys(settings).filter((name) => !("default" in settings[name]));
  const schema = { type: "object", properties: settings, required, additionalProperties: false };
  return { version, summary, configSchema: JSON.stringify(schema) };
}

/**
 * @template {Plugin} T
 * @param {new (settings: Record<string, unknown>) => T} Class
 * @param {wire.Context} context
 * @param {{
 *   resume?: Map<string, Uint8Array>,
 *   state?: State,
 *   store?: Store,
 *   listen?: (address: string) => Listener,
 * }} [more]
 */
export async function open(Class, context, { resume, state, store = noStore(), listen } = {}) {
  const plugin = new Class(JSON.parse(context.config));
  await plugin.open(new Context(context, state, store, listen), resume);
  return plugin;
}

/**
 * @param {wire.Store} host
 * @param {() => number | undefined} origin The index of the record at hand, to which writes belong.
 */
export function hostStore(host, origin) {
  return new Store({
    get: (key) => host.get(key),
    scan: (prefix, after) => host.scan(prefix, after),
    set: (key, value, ttlMs) => host.set(origin(), key, value, ttlMs),
  });
}

/** Refuses any use, where one in memory would forget without a word. */
export function noStore(why = "only a transform or a sink has a store") {
  const refuse = () => {
    throw new InvalidConfig(why);
  };
  return new Store({ get: refuse, scan: refuse, set: refuse });
}

/**
 * The export `locations`. There are no grants in it, so a plugin that has nothing to say is not
 * even made.
 * @template {"reads" | "writes"} M
 * @template {Record<M, () => Awaitable<Location[]>>} T
 * @param {{ new (settings: Record<string, unknown>): T, prototype: T }} Class
 * @param {{ prototype: T }} Base
 * @param {M} method
 */
export function locations(Class, Base, method) {
  const locate = infallible(async (/** @type {string} */ config) => {
    if (Class.prototype[method] === Base.prototype[method]) return [];
    try {
      return await new Class(JSON.parse(config))[method]();
    } catch (error) {
      // `open` will say what is wrong with the settings.
      if (error instanceof PluginError) return [];
      throw error;
    }
  });
  return { locate };
}

/**
 * Makes a `PluginError` the call's `err`, and any other exception a crash.
 * @template {unknown[]} A
 * @template R
 * @param {(...parameters: A) => R} call
 */
export function fallible(call) {
  return async (/** @type {A} */ ...parameters) => {
    try {
      return await call(...parameters);
    } catch (error) {
      wantsResend = error instanceof PluginError && Boolean(error.resend);
      // The bindings take whatever is thrown for the `err`, unless reading its payload throws.
      throw {
        get payload() {
          if (error instanceof PluginError) return errorToWire(error);
          throw crash(error);
        },
      };
    }
  };
}

/**
 * Makes any exception a crash.
 * @template {unknown[]} A
 * @template R
 * @param {(...parameters: A) => R} call
 */
export function infallible(call) {
  return async (/** @type {A} */ ...parameters) => {
    try {
      return await call(...parameters);
    } catch (error) {
      throw crash(error);
    }
  };
}

/**
 * The engine reports an `Error` by its stack and its message alone, of which the host takes a line.
 * @param {unknown} thrown
 */
function crash(thrown) {
  if (!(thrown instanceof Error)) return new Error(`the plugin threw ${String(thrown)}`);
  const value = `${thrown.name}: ${thrown.message}`.replaceAll("\n", "; ");
  return Object.defineProperty(thrown, "message", { value });
}

/**
 * The bindings live in a realm of their own, whose arrays would fail `instanceof Uint8Array`.
 * @param {Uint8Array} data
 */
export function local(data) {
  return new Uint8Array(data);
}

/** @param {number} wait */
export function milliseconds(wait) {
  if (typeof wait !== "number" || Number.isNaN(wait)) {
    throw new TypeError(`${wait} is not a number of milliseconds`);
  }
  return Math.round(Math.min(Math.max(wait, 0), 2 ** 32 - 1));
}

/**
 * @param {PluginError} error
 * @returns {wire.Error}
 */
export function errorToWire({ cause, code, message, retryAfterMs, details }) {
  return {
    cause,
    code: String(code),
    message,
    retryAfterMs: retryAfterMs === undefined ? undefined : milliseconds(retryAfterMs),
    details: Object.entries(details).map(([name, value]) => [name, String(value)]),
  };
}

/** @param {wire.Error} error */
export function errorFromWire({ cause, code, message, retryAfterMs, details }) {
  return new CAUSES[cause](code, message, { retryAfterMs, details: Object.fromEntries(details) });
}

/**
 * @param {Message} record
 * @returns {wire.Message}
 */
export function recordToWire({ topic, id, key, value, headers, timestamp }) {
  return {
    topic,
    id,
    key: key ?? undefined,
    value: value ?? undefined,
    headers: headers.map(([name, data]) => [name, data ?? undefined]),
    timestamp: timestamp === null ? undefined : BigInt(timestamp),
  };
}

/**
 * @param {wire.Message} record
 * @returns {Message}
 */
export function recordFromWire({ topic, id, key, value, headers, timestamp }) {
  return {
    topic,
    id: local(id),
    key: key ? local(key) : null,
    value: value ? local(value) : null,
    headers: Array.from(headers, ([name, data]) => [name, data ? local(data) : null]),
    timestamp: timestamp === undefined ? null : Number(timestamp),
  };
}
