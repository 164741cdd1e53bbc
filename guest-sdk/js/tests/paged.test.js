import assert from "node:assert/strict";
import { test } from "node:test";

import { BadRecord, PagedSource, Queue, text } from "../penstock-sdk/index.js";

test("a rejected record keeps its place in the page", async () => {
  const error = new BadRecord("invalid-record", "no date");
  class Plugin extends PagedSource {
    origin() {
      return "here";
    }
    fetchPage() {
      return { records: ["a", { value: "b", error }, "c"] };
    }
  }
  const queue = new Queue();
  await new Plugin({}).push(queue);
  /** @type {any[]} */
  const found = queue.entries.slice(-4, -1);
  assert.deepEqual(
    found.map((it) => [it.record.id[7], text(it.record.value), it.error]),
    [
      [1, "a", undefined],
      [2, "b", error],
      [3, "c", undefined],
    ],
  );
});
