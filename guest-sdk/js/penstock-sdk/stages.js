// Transforms and sinks.

/** @import { Awaitable, Location } from "./plugin.js" */
/** @import { Message, NewMessage } from "./record.js" */
import { Plugin, missing } from "./plugin.js";

/** Checks, filters or rewrites records. */
export class Transform extends Plugin {
  /**
   * Gives what becomes of a record. An empty array filters it out.
   *
   * `BadRecord` rejects the record. Any other `PluginError` fails the whole batch. A record may be
   * seen more than once, after a retry or a crash.
   * @param {Message} _record
   * @returns {Awaitable<NewMessage[]>}
   */
  apply(_record) {
    return missing("apply");
  }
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
