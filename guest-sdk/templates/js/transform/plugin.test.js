import assert from "node:assert/strict";
import { test } from "node:test";

import { BadRecord, message } from "./penstock-sdk/index.js";
import Plugin from "./plugin.js";

/** @param {string} value */
async function apply(value) {
  const record = message({ topic: "test", id: Uint8Array.of(1), value });
  return (await new Plugin({ field: "pin" }).apply(record)).map((made) => made.value);
}

test("hides the field", async () => {
  assert.deepEqual(await apply('{"pin":1234}'), ['{"pin":"***"}']);
});

test("rejects what is not JSON", () => assert.rejects(apply("{"), BadRecord));
