import assert from "node:assert/strict";
import { test } from "node:test";

import { pack, unpack } from "../penstock-sdk/exports/columns.js";
import * as sink from "../penstock-sdk/exports/sink.js";
import * as transform from "../penstock-sdk/exports/transform.js";
import { BadRecord, Sink, Transform, Transient, message, text } from "../penstock-sdk/index.js";

const CONTEXT = { config: "{}", pipeline: "", step: "", instance: "", details: [] };

/** @param {string[]} values */
function batch(...values) {
  const records = values.map((value, at) => message({ topic: "t", id: Uint8Array.of(at), value }));
  return pack("t", records);
}

test("columns keep null apart from empty, in every mix of records", () => {
  const base = { topic: "t", id: Uint8Array.of(1) };
  const records = [
    message({ ...base, value: null }),
    message({ ...base, value: "", key: "", timestamp: 0 }),
    message({ ...base, value: "é", headers: [["a", null]], timestamp: -1 }),
    message({
      ...base,
      value: "b",
      key: "k",
      headers: [
        ["", ""],
        ["a", "1"],
      ],
    }),
  ];
  for (let mix = 0; mix < 2 ** records.length; mix++) {
    const chosen = records.filter((_, index) => mix & (1 << index));
    assert.deepEqual(unpack(pack("t", chosen)), chosen);
  }
});

test("a sink that fails in mid-batch rejects the rest, and at the start fails the call", async () => {
  class Picky extends Sink {
    /** @type {Sink["write"]} */
    write({ value }) {
      if (text(value) === "bad") throw new BadRecord("bad", "");
      if (text(value) === "down") throw new Transient("down", "");
    }
  }
  const { open, write } = sink.adapt(Picky).sink;
  await open(CONTEXT);
  const rejections = await write(batch("a", "bad", "b", "down", "c"));
  const found = rejections.map(({ index, error }) => `${index} ${error.cause}`);
  assert.deepEqual(found, ["1 bad-record", "3 transient", "4 transient"]);
  const thrown = await write(batch("down", "a")).catch((error) => error);
  assert.equal(thrown.payload.code, "down");
});

test("a slip in a transform is a crash, and never a lost record or value", async () => {
  for (const [apply, expected] of /** @type {[(record: object) => any, RegExp][]} */ ([
    [() => undefined, /must return an array/],
    [(record) => [{ ...record, value: undefined }], /value is undefined/],
    [(record) => [{ ...record, value: { a: 1 } }], /value is object/],
    [() => Promise.reject("words"), /threw words/],
  ])) {
    class Slip extends Transform {
      apply = apply;
    }
    const adapted = transform.adapt(Slip).transform;
    await adapted.open(CONTEXT);
    const thrown = await adapted.apply(batch("a")).catch((error) => error);
    assert.throws(() => thrown.payload, expected);
  }
});
