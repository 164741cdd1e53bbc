import assert from "node:assert/strict";
import { test } from "node:test";

import { BadRecord, message } from "./penstock-sdk/index.js";
import Plugin from "./plugin.js";

test("takes text and rejects the rest", () => {
  const plugin = new Plugin({ prefix: "> " });
  const record = message({ topic: "test", id: Uint8Array.of(1), value: "a" });
  plugin.write(record);
  assert.throws(() => plugin.write({ ...record, value: Uint8Array.of(255) }), BadRecord);
  assert.deepEqual(plugin.pending, ["> a"]);
});
