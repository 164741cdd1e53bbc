// Transforms and sinks.

/** @import { Awaitable } from "./plugin.js" */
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
   * write, and throws if it cannot tell, or if the token is for another destination.
   * @param {Uint8Array} _token
   * @returns {Awaitable<boolean>}
   */
  recover(_token) {
    return missing("recover");
  }
}
