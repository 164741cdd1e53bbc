// A pipeline's dead letters, grouped by cause. Only a page of them is ever loaded.

import { call } from "./api.js";
import { h, show } from "./dom.js";
import { ago, count, excerpt, plural, visible } from "./format.js";
import { describeReplay, openLetter, openPlayground } from "./mend.js";
import { action, ask, empty, place, toast } from "./widgets.js";

/** @import { Filter, Group, Letter, Status } from "./types.js" */

const PAGE = 25;
const TYPING_MS = 200;

/** @param {string} pipeline */
export function deadLetters(pipeline) {
  /** @type {Group[]} */
  let groups = [];
  /** @type {Letter[]} */
  let letters = [];
  /** @type {string | null} */
  let code = null;
  /** Where the next page begins, or `null` at the end. @type {number | null} */
  let next = null;
  /** Tells the latest listing from those that it has overtaken. */
  let listing = 0;
  /** The number of letters that there were at the last listing, and that there are now. */
  let [listed, stored] = [-1, 0];
  let isLoading = true;
  /** @type {number | undefined} */
  let typing;

  const label = "Search records and errors";
  const search = h("input", { type: "search", placeholder: label, "aria-label": label });
  const [causes, list] = [h("nav", { class: "causes", "aria-label": "Causes" }), h("div")];
  const title = h("div", { class: "title" }, h("h2", {}, "Dead letters"), search);
  const node = h("section", { class: "card" }, title, h("div", { class: "split" }, causes, list));
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(reload, TYPING_MS);
  };

  /** It leaves out letters that have come since the listing. @returns {Filter} */
  const filter = () => ({
    codes: code === null ? [] : [code],
    newest: Math.max(0, ...groups.map((group) => group.newest)),
    search: search.value,
  });
  const reload = () => load(null).catch((error) => toast(error.message, true));

  /** @param {number | null} before `null` for the first page. */
  async function load(before) {
    const mine = ++listing;
    isLoading = true;
    if (before === null) {
      listed = stored;
      groups = (await call("dead/groups", { pipeline })).groups;
      code = groups.some((group) => group.code === code) ? code : null;
    }
    const [kept, found] = [before === null ? [] : letters, /** @type {Letter[]} */ ([])];
    // Each answer covers a bounded stretch, so a search for something rare takes several.
    do {
      const limit = PAGE - found.length;
      const page = await call("dead/list", { pipeline, filter: filter(), before, limit });
      if (mine !== listing) {
        return;
      }
      found.push(...page.letters);
      [letters, next, before] = [[...kept, ...found], page.next, page.next];
      isLoading = before !== null && found.length < PAGE;
      render();
    } while (isLoading);
  }

  function render() {
    const total = groups.reduce((sum, group) => sum + group.count, 0);
    search.hidden = causes.hidden = total === 0;
    const all = { code: null, count: total, plugin: "", message: "" };
    show(causes, [all, ...groups].map(cause));
    if (total === 0) {
      const advice = "A record that a handler skips is kept here, to be mended and replayed.";
      return show(list, empty("No dead letters", advice));
    }
    const older = next !== null && !isLoading && action("Show older", () => load(next));
    const none = empty("No letter matches", "The search is for exact text, and minds case.");
    const rest = isLoading ? h("p", { class: "muted" }, "Searching…") : !letters.length && none;
    const rows = h("ul", { class: "letters" }, letters.map(row));
    show(list, toolbar(total), rows, h("div", {}, older, rest));
  }

  /** @param {Omit<Group, "code" | "step" | "newest"> & { code: string | null }} group */
  function cause(group) {
    const choose = () => ((code = group.code), reload());
    return h(
      "button",
      { "aria-pressed": String(group.code === code), onclick: choose },
      h("strong", {}, visible(group.code ?? "All causes")),
      h("span", { class: "badge" }, count(group.count)),
      group.message && h("small", { class: "clip" }, visible(`${group.plugin}: ${group.message}`)),
    );
  }

  /** @param {number} total */
  function toolbar(total) {
    const size = groups.find((group) => group.code === code)?.count ?? total;
    const what = search.value ? "all that match" : plural(size, "letter");
    const change = stored !== listed && action("Show changes", reload, { kind: "quiet" });
    /** @param {boolean} fromSource */
    async function replay(fromSource) {
      const request = { pipeline, filter: filter(), from_source: fromSource };
      toast(...describeReplay(await call("dead/replay", request)));
      await reload();
    }
    async function purge() {
      const consequence = "Their records are deleted for good, and never reach the sink.";
      if (await ask(`Purge ${what}?`, consequence, "Purge")) {
        const { deleted } = await call("dead/purge", { pipeline, filter: filter() });
        toast(`Purged ${plural(deleted, "letter")}.`);
        await reload();
      }
    }
    const hasSources = letters.some((letter) => letter.source);
    const buttons = [
      action(`Replay ${what}`, () => replay(false), { kind: "primary" }),
      hasSources && action("Replay from the source records", () => replay(true)),
      h("button", { onclick: () => openPlayground(pipeline, filter()) }, "Try a jq program"),
      action(`Purge ${what}`, purge, { kind: "danger" }),
    ];
    return h("div", { class: "toolbar" }, letters.length > 0 && buttons, change);
  }

  /** @param {Letter} letter */
  function row(letter) {
    const button = h(
      "button",
      { onclick: () => openLetter(pipeline, letter, reload) },
      h("strong", { class: "clip" }, `#${letter.letter} ${place(letter)}`),
      h("small", {}, letter.superseded ? "superseded, " : "", ago(letter.failed_at)),
      h("span", { class: "clip muted" }, visible(letter.message)),
      h("code", { class: "clip" }, excerpt(letter, 240)),
    );
    return h("li", {}, button);
  }

  return {
    node,
    /** A list that is being read stays as it is. @param {Status} status */
    update(status) {
      stored = status.dead_letters;
      if (listed <= 0 && stored !== listed) {
        reload();
      } else if (!isLoading) {
        render();
      }
    },
  };
}
