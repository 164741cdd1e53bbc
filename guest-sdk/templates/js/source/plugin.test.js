import assert from "node:assert/strict";
import { test } from "node:test";

import { Context, Queue, message } from "./penstock-sdk/index.js";
import Plugin, { idOf } from "./plugin.js";

test("goes on after the saved id", async () => {
  const [plugin, queue] = [new Plugin({ count: 3 }), new Queue()];
  await plugin.open(new Context(), new Map([["numbers", idOf(2)]]));
  assert.equal(await plugin.push(queue), "finished");
  const record = message({ topic: "numbers", id: idOf(3), value: '{"n":3}' });
  assert.deepEqual(queue.entries, [{ kind: "record", record }]);
});
