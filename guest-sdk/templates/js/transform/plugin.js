import { BadRecord, Transform, text } from "./penstock-sdk/index.js";

export default class Plugin extends Transform {
  static summary = "Hides one field of each JSON record";
  static settings = {
    field: { type: "string", description: "The field whose value is hidden." },
  };

  /** Lets it run on several cores. Remove it if a record's outcome comes to depend on others. */
  static stateless = true;

  /**
   * An empty array filters the record out.
   * @type {Transform["apply"]}
   */
  apply(record) {
    let value;
    try {
      value = record.value && JSON.parse(text(record.value));
    } catch (why) {
      throw new BadRecord("malformed-record", String(why));
    }
    if (!Object.hasOwn(value ?? {}, this.settings.field)) return [record];
    return [{ ...record, value: JSON.stringify({ ...value, [this.settings.field]: "***" }) }];
  }
}
