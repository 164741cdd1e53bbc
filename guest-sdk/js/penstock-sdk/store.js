// What a transform or a sink remembers.

const encoder = new TextEncoder();

/**
 * The state store of a transform or a sink, which is `Context.store`.
 *
 * A write is saved in the same commit as the record at hand, and is taken back if that record is
 * rejected or has to come again. So what is kept here is exact across retries, swaps and crashes, as
 * what is kept in the plugin's own fields is not. A key has at most 8 KiB, and a value 16 MiB.
 */
export class Store {
  #keeper;

  /** @param {Keeper} keeper In a component the host, and in a test memory. */
  constructor(keeper = inMemory()) {
    this.#keeper = keeper;
  }

  /**
   * @param {string} key
   * @returns {Uint8Array | null}
   */
  get(key) {
    const value = this.#keeper.get(checked(key));
    return value ? new Uint8Array(value) : null;
  }

  /**
   * Sets a key, for good or for `ttlMs` on the clock. A string stands for its UTF-8.
   * @param {string} key
   * @param {Uint8Array | string} value
   * @param {{ ttlMs?: number }} [more]
   */
  set(key, value, { ttlMs } = {}) {
    const data = typeof value === "string" ? encoder.encode(value) : value;
    if (!(data instanceof Uint8Array)) {
      throw new TypeError("a value of the store must be a string or a Uint8Array");
    }
    const ttl = ttlMs === undefined ? undefined : BigInt(Math.ceil(Math.max(ttlMs, 0)));
    this.#keeper.set(checked(key), data, ttl);
  }

  /** @param {string} key */
  delete(key) {
    this.#keeper.set(checked(key), undefined, undefined);
  }

  /**
   * The keys that start with `prefix`, in order, with their values. They are read a few at a time,
   * and may be deleted on the way.
   * @returns {Generator<[string, Uint8Array]>}
   */
  *scan(prefix = "") {
    let page = this.#keeper.scan(checked(prefix), undefined);
    while (page.length > 0) {
      for (const [key, value] of page) yield [key, new Uint8Array(value)];
      page = this.#keeper.scan(prefix, page[page.length - 1][0]);
    }
  }
}

/**
 * @typedef {object} Keeper
 * @property {(key: string) => Uint8Array | undefined} get
 * @property {(prefix: string, after: string | undefined) => [string, Uint8Array][]} scan
 * @property {(key: string, value: Uint8Array | undefined, ttlMs: bigint | undefined) => void} set
 */

/** @param {string} key */
function checked(key) {
  if (typeof key !== "string")
    throw new TypeError(`a key of the store is ${typeof key}; use a string`);
  return key;
}

/** @returns {Keeper} */
function inMemory() {
  /** @type {Map<string, { value: Uint8Array, expiry: number }>} */
  const entries = new Map();
  return {
    get(key) {
      const entry = entries.get(key);
      return entry && entry.expiry > Date.now() ? entry.value : undefined;
    },
    scan: (prefix, after) =>
      [...entries]
        .filter(([key]) => key.startsWith(prefix) && (after === undefined || key > after))
        .filter(([, { expiry }]) => expiry > Date.now())
        .sort(([a], [b]) => (a < b ? -1 : 1))
        .map(([key, { value }]) => [key, value]),
    set(key, value, ttlMs) {
      const expiry = Date.now() + Number(ttlMs ?? Infinity);
      if (value) entries.set(key, { value: new Uint8Array(value), expiry });
      else entries.delete(key);
    },
  };
}
