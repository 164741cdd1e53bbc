// The dialogs in which a letter is mended, and a jq program is tried on letters.

import { call } from "./api.js";
import { h, show } from "./dom.js";
import { count, excerpt, plural, visible } from "./format.js";
import { SHOWN_CHARACTERS, action, ask, dialog, incidentFacts, toast } from "./widgets.js";

/** @import { Bytes, Filter, Letter, Replayed, Tried } from "./types.js" */

const TRIED_LETTERS = 20;

/**
 * @param {Replayed} done
 * @returns {[string, boolean]} The text, and whether something stayed behind.
 */
export function describeReplay(done) {
  /** @type {[number, string][]} */
  const reasons = [
    [done.failed, "failed again"],
    [done.need_edits, "must be mended first"],
    [done.superseded, "would overwrite newer data"],
    [done.unknown_key, "might overwrite newer data"],
    [done.no_source, "have no source record"],
    [done.split, "would repeat other parts of their source record"],
  ];
  const kept = reasons.filter(([number]) => number > 0);
  const parts = kept.map(([number, why]) => `${count(number)} ${why}`);
  const text = [`Delivered ${plural(done.delivered, "letter")}`, ...parts].join("; ");
  const early = done.error ? ` The replay ended early: ${done.error}` : "";
  return [`${text}.${early}`, kept.length > 0 || done.error !== null];
}

/** @param {Tried} tried */
function outcome({ outputs, error }) {
  if (error) {
    const text = visible(`${error.step} rejects it (${error.code}): ${error.message}`);
    return [h("p", { class: "bad message" }, text)];
  }
  const records = outputs.map((it) => h("pre", { class: "good" }, excerpt(it, SHOWN_CHARACTERS)));
  return outputs.length > 0 ? records : [h("p", { class: "muted" }, "It is filtered out.")];
}

/** Shows a failure inside a dialog, which would cover a toast. @param {Element} result */
const reportIn = (result) => (/** @type {string} */ message) =>
  show(result, h("p", { class: "bad message" }, visible(message)));

/** A text area has only LF for a line end, so a value with CR is edited in base64, like bytes. */
class Editor {
  node = h("textarea", { rows: 6, spellcheck: "false", "aria-label": "Value", autofocus: true });
  isBase64 = false;
  original = "";

  /** @param {Bytes} bytes */
  load({ value, value_base64: base64 }) {
    const toBytes = () => Array.from(new TextEncoder().encode(value ?? ""));
    const encode = () => btoa(toBytes().reduce((all, it) => all + String.fromCharCode(it), ""));
    this.isBase64 = base64 !== undefined || Boolean(value?.includes("\r"));
    this.node.value = this.original = base64 ?? (this.isBase64 ? encode() : (value ?? ""));
  }

  /** @returns {Bytes | null} */
  edit() {
    const text = this.node.value;
    return text === this.original ? null : this.isBase64 ? { value_base64: text } : { value: text };
  }
}

/**
 * @param {string} pipeline
 * @param {Letter} letter
 * @param {() => unknown} changed
 */
export function openLetter(pipeline, letter, changed) {
  const [editor, hint] = [new Editor(), h("small")];
  const result = h("div", { class: "result", "aria-live": "polite" });
  const [fromSource, force] = [h("input", { type: "checkbox" }), h("input", { type: "checkbox" })];
  const forcing = h("label", { hidden: true }, force, "Send it all the same");
  const [filter, report] = [{ letters: [letter.letter] }, reportIn(result)];

  function load() {
    const record = (fromSource.checked && letter.source) || letter;
    editor.load(record);
    editor.node.readOnly = Boolean(letter.masked);
    const form = editor.isBase64 ? `In base64: ${excerpt(record, 120)}` : "Mend it as it stands.";
    const masked = "A secret in it is hidden here. To mend it, use `penstock dead mend`.";
    show(hint, letter.masked ? masked : form);
    show(result);
  }

  function request() {
    const edit = editor.edit();
    const edits = edit ? { [letter.letter]: edit } : {};
    return { pipeline, filter, edits, from_source: fromSource.checked, force: force.checked };
  }

  async function tryIt() {
    const [tried] = (await call("dead/try", request())).letters;
    if (!tried) {
      return report("The source could not read this record. Mend it first.");
    }
    const head = tried.outputs.length > 0 && h("small", {}, "The sink would get:");
    show(result, head, outcome(tried));
  }

  async function replay() {
    /** @type {Replayed} */
    const done = await call("dead/replay", request());
    const [text, isKept] = describeReplay(done);
    changed();
    if (!isKept) {
      node.close();
      return toast(text);
    }
    forcing.hidden &&= done.superseded + done.unknown_key + done.split === 0;
    const [now] = (await call("dead/list", { pipeline, filter })).letters;
    report(done.failed > 0 && now ? `It failed again: ${now.message}` : text);
  }

  async function purge() {
    const consequence = "Its record is deleted for good, and never reaches the sink.";
    if (await ask(`Purge letter ${letter.letter}?`, consequence, "Purge")) {
      await call("dead/purge", { pipeline, filter });
      node.close();
      toast(`Purged letter ${letter.letter}.`);
      changed();
    }
  }

  fromSource.onchange = load;
  load();
  const node = dialog(
    `Letter ${letter.letter}`,
    h("p", { class: "bad message" }, visible(letter.message)),
    incidentFacts(letter),
    letter.source && h("label", {}, fromSource, "Use the source record, and run every transform"),
    editor.node,
    hint,
    result,
    forcing,
    h(
      "footer",
      {},
      action("Try", tryIt, { report }),
      action("Replay", replay, { kind: "primary", report }),
      action("Purge", purge, { kind: "danger", report }),
    ),
  );
}

/**
 * @param {string} pipeline
 * @param {Filter} filter
 */
export function openPlayground(pipeline, filter) {
  const label = "jq program";
  const program = h("textarea", {
    rows: 3,
    spellcheck: "false",
    "aria-label": label,
    autofocus: true,
  });
  const result = h("div", { class: "result", "aria-live": "polite" });
  const [fromSource, text] = [h("input", { type: "checkbox" }), h("input", { type: "checkbox" })];

  async function run() {
    const jq = { program: program.value, input: text.checked ? "text" : "json" };
    const request = { pipeline, filter, jq, from_source: fromSource.checked, limit: TRIED_LETTERS };
    /** @type {(Tried & { input: Bytes })[]} */
    const letters = (await call("dead/jq", request)).letters;
    const rows = letters.map((tried) => {
      const input = h("pre", {}, excerpt(tried.input, SHOWN_CHARACTERS));
      const number = h("small", {}, `#${tried.letter}`);
      return h("div", { class: "trial" }, number, input, h("div", {}, outcome(tried)));
    });
    show(result, rows);
  }

  const button = action("Run", run, { kind: "primary", report: reportIn(result) });
  program.value = ".";
  program.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      button.click();
    }
  };
  const scope = `It runs in the sandbox on the newest ${TRIED_LETTERS} letters, and changes nothing.`;
  dialog(
    "Try a jq program",
    program,
    h("small", {}, `${scope} Ctrl+Enter runs it.`),
    h(
      "footer",
      {},
      button,
      h("label", {}, fromSource, "On the source records"),
      h("label", {}, text, "Take values as text"),
    ),
    result,
  );
}
