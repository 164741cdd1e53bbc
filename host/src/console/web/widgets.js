// The pieces that the pages share.

import { byId, h } from "./dom.js";
import { excerpt, visible } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Incident, Status } from "./types.js" */

const TOAST_MS = 8000;

/** More than fits on a screen, and little enough to lay out at once. */
export const SHOWN_CHARACTERS = 6000;

/** @param {Status} status */
export const isTroubled = ({ state }) =>
  ["failed", "retrying", "interrupted", "unknown"].includes(state);

/** @param {Status} status */
export const needsAttention = (status) => isTroubled(status) || status.refused.length > 0;

/** @param {string} pipeline */
export const linkTo = (pipeline) => `#/${encodeURIComponent(pipeline)}`;

/** @param {Status} status */
export const statePill = ({ state }) => h("span", { class: `pill ${state}` }, state);

/** @param {Incident} incident */
export const place = ({ topic, position }) => visible(`${topic} ${position}`);

/**
 * @param {string} title
 * @param {...Child} advice
 */
export function empty(title, ...advice) {
  return h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice));
}

/** @param {[string, Child][]} rows */
export function facts(rows) {
  const pairs = rows.filter(([, value]) => value);
  const items = pairs.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", { class: "facts" }, items);
}

/** @param {Incident} incident */
export function incidentFacts(incident) {
  const { key, key_base64, headers = [], details } = incident;
  const hasKey = typeof key === "string" || key_base64 !== undefined;
  /** @param {string[]} lines */
  const listed = (lines) => lines.length > 0 && h("code", {}, visible(lines.join("\n")));
  return facts([
    ["Cause", h("span", {}, h("code", {}, visible(incident.code)), ` (${incident.cause})`)],
    ["Step", visible(`${incident.plugin} (${incident.step})`)],
    ["Record", incident.topic !== null && place(incident)],
    ["Key", hasKey && listed([excerpt({ value: key, value_base64: key_base64 }, 200)])],
    ["Headers", listed(headers.map((it) => `${it.name}: ${excerpt(it, 200)}`))],
    ["Details", listed(details.map(([name, value]) => `${name}: ${value.slice(0, 400)}`))],
    ["Failed", new Date(incident.failed_at).toLocaleString()],
    ["Attempts", incident.attempts > 1 && String(incident.attempts)],
  ]);
}

/** @type {number | undefined} */
let toastTimer;

/**
 * @param {string} text
 * @param {boolean} [isBad]
 */
export function toast(text, isBad = false) {
  const note = h("p", { class: isBad ? "toast bad" : "toast" }, visible(text));
  byId("toast").replaceChildren(note);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => note.remove(), isBad ? 2 * TOAST_MS : TOAST_MS);
}

let isWorking = false;

/**
 * A button for work that takes a while, and may fail. One runs at a time.
 *
 * @param {string} label
 * @param {() => Promise<unknown>} work
 * @param {{ kind?: string, report?: (message: string) => void }} [options]
 */
export function action(label, work, { kind, report = (message) => toast(message, true) } = {}) {
  async function onclick() {
    if (!isWorking) {
      isWorking = document.body.toggleAttribute("data-working", true);
      await work().catch((/** @type {Error} */ error) => report(error.message));
      isWorking = document.body.toggleAttribute("data-working", false);
    }
  }
  return h("button", { class: kind, onclick }, label);
}

/**
 * @param {string} title
 * @param {...(Child | Child[])} content
 */
export function dialog(title, ...content) {
  const close = h("button", { class: "quiet", onclick: () => node.close() }, "Close");
  const head = h("header", {}, h("h2", {}, title), close);
  /** @type {HTMLDialogElement} */
  const node = h("dialog", { "aria-label": title, onclose: () => node.remove() }, head, ...content);
  document.body.append(node);
  node.showModal();
  return node;
}

/**
 * @param {string} question
 * @param {string} consequence
 * @param {string} label
 * @returns {Promise<boolean>}
 */
export function ask(question, consequence, label) {
  const agree = h("button", { class: "danger", onclick: () => node.close("yes") }, label);
  const node = dialog(question, h("p", {}, consequence), h("footer", {}, agree));
  node.classList.add("small");
  return new Promise((resolve) => {
    node.addEventListener("close", () => resolve(node.returnValue === "yes"));
  });
}
