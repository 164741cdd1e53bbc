import assert from "node:assert/strict";
import { test } from "node:test";

import { BadRecord, failure } from "./penstock-sdk/index.js";
import Plugin from "./plugin.js";

test("decides only its own code", async () => {
  const plugin = new Plugin({ code: "mine" });
  const verdict = await plugin.handle(failure(new BadRecord("mine", "")));
  assert.equal(verdict?.response, "continue");
  assert.equal(await plugin.handle(failure(new BadRecord("other", ""))), null);
});
