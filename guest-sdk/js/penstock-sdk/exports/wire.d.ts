// The contract's types, as jco passes them.

export interface Context {
  config: string;
  pipeline: string;
  step: string;
  instance: string;
  details: [string, string][];
}

export interface Column {
  data: Uint8Array;
  ends: Uint32Array;
  nulls: Uint32Array;
}

export interface Batch {
  topic: string;
  ids: Column;
  keys: Column;
  values: Column;
  headers: { ends: Uint32Array; names: Column; values: Column };
  timestamps: BigInt64Array;
}

export interface Message {
  topic: string;
  id: Uint8Array;
  key?: Uint8Array;
  value?: Uint8Array;
  headers: [string, Uint8Array | undefined][];
  timestamp?: bigint;
}

export interface Error {
  cause: "bad-record" | "transient" | "fatal";
  code: string;
  message: string;
  retryAfterMs?: number;
  details: [string, string][];
}

export interface Failure {
  stage: "read" | "transform" | "write";
  step: string;
  plugin: string;
  error: Error;
  message?: Message;
  part: number;
  attempt: number;
  elapsedMs: bigint;
  recordsRead: bigint;
  recordsSkipped: bigint;
  details: [string, string][];
}

export interface Failures {
  stage: Failure["stage"];
  step: string;
  plugin: string;
  records: Batch;
  codes: Column;
  messages: Column;
  details: Batch["headers"];
  parts: Uint32Array;
  recordsRead: BigUint64Array;
  recordsSkipped: BigUint64Array;
}

export interface Store {
  get(key: string): Uint8Array | undefined;
  scan(prefix: string, after: string | undefined): [string, Uint8Array][];
  set(origin: number | undefined, key: string, value?: Uint8Array, ttlMs?: bigint): void;
}

export type Position =
  | { tag: "earliest" | "latest" }
  | { tag: "at" | "after"; val: Uint8Array }
  | { tag: "time"; val: bigint };

export interface Queue {
  consume(records: Batch): void;
  notifyError(error: Error, failed: Message | undefined): void;
  advance(topic: string, id: Uint8Array): void;
  forget(topic: string): void;
  beginTransaction(): void;
  endTransaction(): void;
}

export interface State {
  get(key: string): Uint8Array | undefined;
  scan(prefix: string): [string, Uint8Array][];
  set(key: string, value: Uint8Array | undefined): void;
  checkOrigin(topic: string, origin: string): void;
  origin(topic: string): string | undefined;
  setOrigin(topic: string, origin: string): void;
}
