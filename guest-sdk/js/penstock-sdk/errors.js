// The errors that a plugin throws on purpose. Any other exception is a crash.

/** A failure, as handlers and operators see it. Throw one of its subclasses. */
export class PluginError extends Error {
  /**
   * @override
   * @type {"bad-record" | "transient" | "fatal"}
   */
  cause = "fatal";

  /**
   * @param {string} code A stable kebab-case word that handlers match on.
   * @param {string} message
   * @param {{ retryAfterMs?: number, details?: Record<string, string>, resend?: boolean }} [more]
   */
  constructor(code, message, { retryAfterMs, details = {}, resend = false } = {}) {
    super(message);
    this.code = code;
    /** How long the other side asked us to wait. */
    this.retryAfterMs = retryAfterMs;
    this.details = details;
    /**
     * For a sink whose transaction is lost through nobody's fault, as in a deadlock. If the error
     * is transient, the host sends the transaction again a few times before the handlers hear.
     */
    this.resend = resend;
  }
}

/** A fault in one record's content. Sending it again will not help. */
export class BadRecord extends PluginError {
  /** @override */
  cause = /** @type {const} */ ("bad-record");
}

/** A fault in the outside world, which may pass. */
export class Transient extends PluginError {
  /** @override */
  cause = /** @type {const} */ ("transient");
}

/** A fault in the set-up, which needs a person. */
export class Fatal extends PluginError {}

/** Bad settings or grants, for `open` to throw. */
export class InvalidConfig extends Fatal {
  /** @param {string} message */
  constructor(message) {
    super("invalid-config", message);
  }
}
