/** @import * as wire from "./wire.js" */
/** @import { Listener } from "../plugin.js" */
/** @import { Message } from "../record.js" */
/** @import { Position } from "../source.js" */
import { Fatal, PluginError } from "../errors.js";
import { Queue, Source } from "../source.js";
import { State } from "../state.js";
import { pack } from "./columns.js";
import * as common from "./common.js";

/**
 * @param {typeof Source} Class
 * @param {wire.Queue} host
 * @param {wire.State} saved
 * @param {{ listen: (address: string) => Listener }} [sockets]
 */
export function adapt(Class, host, saved, sockets) {
  const state = hostState(saved);
  /** @type {Source} */
  let plugin;

  /**
   * @template T
   * @param {number} room
   * @param {(queue: Queue) => T} fill
   */
  async function turn(room, fill) {
    const queue = new Queue(room, state, (filled) => deliver(filled, host));
    try {
      return await fill(queue);
    } finally {
      deliver(queue, host);
    }
  }

  /**
   * @param {string} topic
   * @param {Uint8Array} [id]
   */
  async function check(topic, id) {
    if (!(await plugin.owns(topic))) {
      throw new Fatal("not-owned", `this source does not read the topic "${topic}"`);
    }
    if (id && !(await plugin.isValidId(topic, id))) {
      throw new Fatal("invalid-id", `that is not an id of the topic "${topic}"`);
    }
  }

  /** @param {"acknowledge" | "acknowledgeCumulative"} method */
  const acknowledge = (method) =>
    forEachTopic(async (topic, /** @type {Uint8Array} */ id) => {
      await check(topic, common.local(id));
      await plugin[method](topic, common.local(id));
    });

  const source = {
    open: common.fallible(
      async (/** @type {wire.Context} */ context, /** @type {[string, Uint8Array][]} */ resume) => {
        const after = new Map(resume.map(([topic, id]) => [topic, common.local(id)]));
        plugin = await common.open(Class, context, {
          resume: after,
          state,
          listen: sockets?.listen,
        });
        return {
          resume: Class.resumes,
          seek: plugin.seek !== Source.prototype.seek,
          cumulativeAck: !Class.singleAcknowledgements,
        };
      },
    ),
    pump: common.fallible(async (/** @type {bigint} */ room) => {
      const progress = await turn(Number(room), (queue) => plugin.push(queue));
      if (progress === "more" || progress === "finished") return { tag: progress };
      if (progress?.idleMs === undefined) {
        throw new TypeError(`push must return "more", { idleMs } or "finished"`);
      }
      return { tag: "idle", val: common.milliseconds(progress.idleMs) };
    }),
    topics: common.fallible(async () =>
      (await plugin.topics()).map(({ name, lastId, backlog }) => ({
        name,
        lastId,
        backlog: backlog === undefined ? undefined : { tag: "records", val: BigInt(backlog) },
      })),
    ),
    seek: forEachTopic(async (topic, /** @type {wire.Position} */ given) => {
      const where = position(given);
      await check(topic, "id" in where ? where.id : undefined);
      await turn(0, (queue) => plugin.seek(topic, where, queue));
    }),
    acknowledge: acknowledge("acknowledge"),
    acknowledgeCumulative: acknowledge("acknowledgeCumulative"),
    displayId: common.infallible((/** @type {Uint8Array} */ id) =>
      Class.displayId(common.local(id)),
    ),
    close: common.infallible(() => plugin.close()),
  };
  const input = {
    declare: () => ({
      unordered: Class.unordered,
      offsets: Class.offsets,
      details: Class.awaited ? [["awaited", "true"]] : [],
    }),
  };
  return { source, input, locations: common.locations(Class, Source, "reads") };
}

/** @param {wire.State} saved */
function hostState(saved) {
  const state = new State();
  state.get = (key) => {
    const value = saved.get(key);
    return value ? common.local(value) : null;
  };
  state.scan = (prefix) =>
    Array.from(saved.scan(prefix), ([key, value]) => [key, common.local(value)]);
  state.write = (key, value) => saved.set(key, value ?? undefined);
  state.origin = (topic) => saved.origin(topic) ?? null;
  state.setOrigin = (topic, origin) => saved.setOrigin(topic, origin);
  state.checkOrigin = (topic, origin) => {
    try {
      saved.checkOrigin(topic, origin);
    } catch (thrown) {
      const { payload } = /** @type {{ payload?: wire.Error }} */ (thrown);
      throw payload ? common.errorFromWire(payload) : thrown;
    }
  };
  return state;
}

/**
 * Gives each key of a request its own outcome.
 * @template T
 * @param {(topic: string, value: T) => Promise<void>} call
 */
function forEachTopic(call) {
  return common.infallible(async (/** @type {[string, T][]} */ request) => {
    const outcomes = [];
    for (const [topic, value] of request) {
      try {
        await call(topic, value);
        outcomes.push({ tag: "ok" });
      } catch (error) {
        if (!(error instanceof PluginError)) throw error;
        outcomes.push({ tag: "err", val: common.errorToWire(error) });
      }
    }
    return outcomes;
  });
}

/**
 * @param {wire.Position} given
 * @returns {Position}
 */
function position(given) {
  if (given.tag === "time") return { kind: "time", timestamp: Number(given.val) };
  return "val" in given ? { kind: given.tag, id: common.local(given.val) } : { kind: given.tag };
}

/**
 * @param {Queue} queue
 * @param {wire.Queue} host
 */
function deliver({ entries }, host) {
  /** @type {Message[]} */
  let run = [];
  const flush = () => {
    if (run.length > 0) host.consume(pack(run[0].topic, run));
    run = [];
  };
  for (const entry of entries.splice(0)) {
    if (entry.kind !== "record" || entry.record.topic !== run[0]?.topic) flush();
    if (entry.kind === "record") {
      run.push(entry.record);
    } else if (entry.kind === "error") {
      const failed = entry.record ? common.recordToWire(entry.record) : undefined;
      host.notifyError(common.errorToWire(entry.error), failed);
    } else if (entry.kind === "advance") {
      host.advance(entry.topic, entry.id);
    } else if (entry.kind === "begin") {
      host.beginTransaction();
    } else if (entry.kind === "end") {
      host.endTransaction();
    } else {
      host.forget(entry.topic);
    }
  }
  flush();
}
