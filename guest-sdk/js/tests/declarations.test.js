import assert from "node:assert/strict";
import { test } from "node:test";

import * as sink from "../penstock-sdk/exports/sink.js";
import * as source from "../penstock-sdk/exports/source.js";
import { Context, InvalidConfig, Sink, Source, Transient } from "../penstock-sdk/index.js";

const CONTEXT = { config: "{}", pipeline: "", step: "", instance: "", details: [] };

test("locations come from the settings, and bad ones have none", async () => {
  class Plugin extends Sink {
    writes() {
      if (!this.settings.path) throw new InvalidConfig("`path` is empty");
      return [{ setting: "path", uri: `file:${this.settings.path}` }];
    }
  }
  const { locate } = sink.adapt(Plugin).locations;
  assert.deepEqual(await locate(`{"path":"a"}`), [{ setting: "path", uri: "file:a" }]);
  assert.deepEqual(await locate(`{"path":""}`), []);
});

test("a plugin that names no location is not made", async () => {
  class Plugin extends Sink {
    file = assert.fail("it has no grants");
  }
  assert.deepEqual(await sink.adapt(Plugin).locations.locate("{}"), []);
});

test("a sink says when to commit, and asks for a resend with that error alone", async () => {
  const errors = [new Transient("deadlock", "", { resend: true }), new Transient("down", "")];
  class Plugin extends Sink {
    declare() {
      return { commitWithinMs: 2.6 };
    }

    flush() {
      throw errors.shift();
    }
  }
  const made = sink.adapt(Plugin);
  await made.sink.open(CONTEXT);
  assert.equal((await made.destination.declare()).commitWithinMs, 3);
  for (const wanted of [true, false]) {
    await made.sink.flush().catch(() => {});
    assert.equal(made.destination.wantsResend(), wanted);
  }
});

test("an unordered source ends a batch with each flush", async () => {
  class Plugin extends Source {
    static unordered = true;

    /** @type {Source["push"]} */
    push(queue) {
      for (const id of [2, 1]) {
        queue.consume({ topic: "t", id: Uint8Array.of(id), value: "" });
        queue.flush();
      }
      return "finished";
    }
  }
  /** @type {number[][]} */
  const batches = [];
  /** @type {any} */
  const host = { consume: (/** @type {any} */ { ids }) => batches.push([...ids.data]) };
  const made = source.adapt(Plugin, host, host);
  await made.source.open(CONTEXT, []);
  assert.deepEqual(made.input.declare(), { unordered: true, offsets: false, details: [] });
  await made.source.pump(1n << 20n);
  assert.deepEqual(batches, [[2], [1]]);
});

test("the purpose comes from the details", () => {
  for (const [name, value, purpose] of [
    ["purpose", "replay", "replay"],
    ["purpose", "something later", "pipeline"],
    ["check", "true", "check"],
  ]) {
    assert.equal(new Context({ details: [[name, value]] }).purpose, purpose);
  }
});
