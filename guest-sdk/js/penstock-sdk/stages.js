// Transforms and sinks.

/** @import { Awaitable, Location } from "./plugin.js" */
/** @import { Content, Message, NewMessage } from "./record.js" */
import { Plugin, missing } from "./plugin.js";
import { message } from "./record.js";

/**
 * What a tick gives past this is better left to the next call. Each record counts for more than its
 * value, so that a tick of tiny ones still ends far short of the limit on processor time.
 */
const FULL_BYTES = 1 << 20;
const RECORD_BYTES = 1024;

/** Takes the records that a transform gives on a tick. */
export class Released {
  /** @type {Message[]} */
  records = [];
  hasMore = false;
  #bytes = 0;

  constructor(isEnd = false) {
    /** Whether the input has ended, so that all that is held is due. A stop is no such end. */
    this.isEnd = isEnd;
  }

  /**
   * Passes on a record. The host gives it an id, and the step's name if it has no topic.
   * @param {Content & { topic?: string }} given
   */
  emit(given) {
    const record = message({ topic: "", ...given, id: new Uint8Array() });
    this.records.push(record);
    this.#bytes += RECORD_BYTES + (record.value?.length ?? 0);
  }

  /** Whether to leave the rest. If so, `tick` is called again at once. */
  get isFull() {
    this.hasMore = this.#bytes >= FULL_BYTES;
    return this.hasMore;
  }
}

/** Checks, filters or rewrites records. */
export class Transform extends Plugin {
  /**
   * Whether what it makes of a record depends on no other record, and it has no store or ticks. The
   * host may then run several instances side by side.
   */
  static stateless = false;

  /**
   * The time between calls to `tick`, if it defines that. `open` may set `this.tickMs` instead.
   * @type {number | null}
   */
  static tickMs = 1000;

  /**
   * Gives what becomes of a record. An empty array filters it out.
   *
   * `BadRecord` rejects the record. Any other `PluginError` fails the whole batch. A record may be
   * seen more than once, after a retry or a crash, so what has to be remembered of it belongs in
   * `Context.store`.
   * @param {Message} _record
   * @returns {Awaitable<NewMessage[]>}
   */
  apply(_record) {
    return missing("apply");
  }

  /**
   * Shows a whole batch before `apply` gets each record, as for one request on behalf of all. It may
   * read the store, but not write it. A `PluginError` fails the whole batch.
   * @param {readonly Message[]} _records
   * @returns {Awaitable<void>}
   */
  beginBatch(_records) {}

  /**
   * Emits the records that are due, and deletes them from the store, in one commit.
   * @param {Released} _output
   * @returns {Awaitable<void>}
   */
  tick(_output) {}
}

/**
 * What a sink says about its destination. `mode` is whether a record replaces what was written under
 * its key, which by default it may. `exclusive` has URIs that bear only one writer, and that the host
 * locks. `commitWithinMs` is for transactions that expire: how soon after its first write one is
 * committed.
 * @typedef {{
 *   mode?: "unknown" | "appends" | "overwrites",
 *   exclusive?: string[],
 *   commitWithinMs?: number,
 * }} Declaration
 */

/** Delivers records, at least once. */
export class Sink extends Plugin {
  /**
   * Takes one record, which need not be durable before `flush`.
   *
   * `BadRecord` rejects this record alone. Any other `PluginError` also fails the rest of its batch
   * or, in a transactional sink, the transaction.
   * @param {Message} _record
   * @returns {Awaitable<void>}
   */
  write(_record) {
    return missing("write");
  }

  /**
   * Makes durable all that was taken. After an error, the host sends all that again.
   * @returns {Awaitable<void>}
   */
  flush() {
    return missing("flush");
  }

  /**
   * What it would write. Asked with no grants, of an instance that is never opened.
   * @returns {Awaitable<Location[]>}
   */
  writes() {
    return [];
  }

  /**
   * Asked once, after `open`.
   * @returns {Awaitable<Declaration>}
   */
  declare() {
    return {};
  }

  /**
   * The record's key at the destination, if that is known. It writes nothing. With it the host keeps
   * a replayed dead letter from overwriting newer data.
   * @param {Message} record
   * @returns {Awaitable<Uint8Array | null>}
   */
  key(record) {
    return record.key;
  }

  /**
   * Lets go of the destination. Not called after a crash.
   * @returns {Awaitable<void>}
   */
  close() {}
}

/**
 * A sink that can undo its writes, which makes delivery exactly once. A transaction begins with
 * the first write after `open`, `commit` or `abort`.
 */
export class TransactionalSink extends Sink {
  /**
   * Called after `flush`. The host saves the token with its checkpoint, then commits.
   * @returns {Awaitable<Uint8Array>}
   */
  prepare() {
    return missing("prepare");
  }

  /**
   * Makes the prepared transaction take effect.
   * @returns {Awaitable<void>}
   */
  commit() {
    return missing("commit");
  }

  /**
   * Undoes all that was written since the last commit.
   * @returns {Awaitable<void>}
   */
  abort() {
    return missing("abort");
  }

  /**
   * Called after `open` if the last instance did not end cleanly, with the last saved token.
   *
   * Undoes what was written after the token, and says whether the token's own transaction took
   * effect; it may finish that one first. It can be repeated, never destroys what it did not
   * write, and throws if it cannot tell, or if the token is for another destination. It never
   * undoes a commit: one later than the token's throws `history-lost`.
   * @param {Uint8Array} _token
   * @returns {Awaitable<boolean>}
   */
  recover(_token) {
    return missing("recover");
  }

  /**
   * Called in place of `recover` if the last run ended cleanly, with its last token.
   *
   * Changes nothing, and throws `history-lost` if the destination has lost that commit, or holds
   * later ones from this instance. A token of another sink or destination is no error.
   * @param {Uint8Array} _token
   * @returns {Awaitable<void>}
   */
  verify(_token) {}
}
