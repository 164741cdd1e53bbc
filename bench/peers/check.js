import { BadRecord, Transform, text } from "./penstock-sdk/index.js";

export default class Plugin extends Transform {
  static summary = "Checks that each record is JSON with the fields `id` and `user`";
  static stateless = true;

  /** @type {Transform["apply"]} */
  apply(record) {
    let value;
    try {
      value = JSON.parse(record.value ? text(record.value) : "");
    } catch (why) {
      throw new BadRecord("malformed-record", String(why));
    }
    if (!("id" in value && "user" in value)) {
      throw new BadRecord("invalid-record", "a field is missing");
    }
    return [record];
  }
}
