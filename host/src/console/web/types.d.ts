// What the API gives, as docs/console.md describes it.

/** Bytes are text where they are UTF-8, and in the `_base64` twin otherwise. */
export interface Bytes {
  value?: string | null;
  value_base64?: string;
}

export interface DataRecord extends Bytes {
  key?: string | null;
  key_base64?: string;
  headers?: (Bytes & { name: string })[];
}

export interface Incident extends DataRecord {
  failed_at: string;
  topic: string | null;
  position: string | null;
  stage: "read" | "transform" | "write";
  step: string;
  plugin: string;
  cause: string;
  code: string;
  message: string;
  details: [string, string][];
  attempts: number;
}

export interface Letter extends Incident {
  letter: number;
  superseded?: boolean;
  source?: DataRecord;
  /** A secret in its record is hidden. */
  masked?: boolean;
}

export interface Flow {
  step: string;
  rate: number;
  busy: number;
}

export interface Status {
  pipeline: string;
  pid: number | null;
  state: string;
  read: number;
  delivered: number;
  written: number;
  filtered: number;
  skipped: number;
  dead_letters: number;
  replayed: number;
  purged: number;
  rate: number;
  flow: Flow[];
  bottleneck: string | null;
  backlog_records: number | null;
  backlog_bytes: number | null;
  lag_ms?: number | null;
  tasks?: { name: string; done: number; total: number | null }[];
  plugins: { step: string; name: string; version: string }[];
  refused: { step: string; message: string }[];
  failure: Incident | null;
}

export interface Folder {
  folder: string;
  state: string;
  pipelines: Status[];
}

export interface Filter {
  letters?: number[];
  codes?: string[];
  newest?: number;
  search?: string;
}

export interface Group {
  code: string;
  count: number;
  newest: number;
  step: string;
  plugin: string;
  message: string;
}

export interface Replayed {
  delivered: number;
  failed: number;
  need_edits: number;
  superseded: number;
  unknown_key: number;
  no_source: number;
  split: number;
  error: string | null;
}

export interface Tried {
  letter: number;
  outputs: DataRecord[];
  error: { step: string; code: string; message: string } | null;
}

/** A page, which is told of each new status. */
export interface View {
  node: HTMLElement;
  update(folder: Folder): void;
}
