// Every pipeline of the folder, with those that need attention first.

import { h, show } from "./dom.js";
import { ago, backlog, count, duration, rate, visible } from "./format.js";
import { empty, isTroubled, linkTo, needsAttention, statePill } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Folder, Status, View } from "./types.js" */

const HEADS = ["Pipeline", "State", "Rate", "Backlog", "Lag", "Dead letters", "Last failure"];
const SPARK_POINTS = 40;

/** @returns {View} */
export function overview() {
  /** @type {Map<string, number[]>} */
  const rates = new Map();
  /** @type {Folder} */
  let latest;
  const label = "Find a pipeline";
  const search = h("input", { type: "search", placeholder: label, "aria-label": label });
  const [tiles, list] = [h("div", { class: "tiles" }), h("div", { class: "card" })];
  const title = h("div", { class: "title" }, h("h1", {}, "Pipelines"), search);

  function render() {
    const wanted = search.value.toLowerCase();
    const found = latest.pipelines.filter((it) => it.pipeline.toLowerCase().includes(wanted));
    found.sort((a, b) => Number(needsAttention(b)) - Number(needsAttention(a)));
    show(tiles, summary(latest.pipelines));
    show(list, found.length > 0 ? table(found, rates) : nothing(latest));
  }
  search.oninput = render;

  return {
    node: h("div", {}, title, tiles, list),
    update(folder) {
      latest = folder;
      for (const { pipeline, rate } of folder.pipelines) {
        rates.set(pipeline, [...(rates.get(pipeline) ?? [rate]), rate].slice(-SPARK_POINTS));
      }
      render();
    },
  };
}

/** @param {Folder} folder */
function nothing({ folder, pipelines }) {
  if (pipelines.length > 0) {
    return empty("No pipeline has that name", "Clear the search to see them all.");
  }
  const advice = `A pipeline is a .toml file in ${visible(folder)}. To get an example, run `;
  return empty("No pipelines yet", advice, h("code", {}, "penstock init"), " there.");
}

/** @param {Status[]} pipelines */
function summary(pipelines) {
  /** @param {(status: Status) => number | boolean} part */
  const total = (part) => pipelines.reduce((sum, it) => sum + Number(part(it)), 0);
  /** @type {(name: string, figure: string, tone?: string | false) => Child} */
  const tile = (name, figure, tone) =>
    h("div", { class: "card tile" }, h("span", {}, name), h("strong", { class: tone }, figure));
  const [troubled, letters] = [total(needsAttention), total((it) => it.dead_letters)];
  return [
    tile("Running", `${total((it) => it.state === "running")} of ${pipelines.length}`),
    tile("Need attention", count(troubled), troubled > 0 && "bad"),
    tile("Records read", rate(total((it) => it.rate))),
    tile("Dead letters", count(letters), letters > 0 && "warn"),
  ];
}

/**
 * @param {Status[]} pipelines
 * @param {Map<string, number[]>} rates
 */
function table(pipelines, rates) {
  const heads = HEADS.map((head) => h("th", { scope: "col" }, head));
  const rows = pipelines.map((status) => {
    const { pipeline, plugins, dead_letters: letters } = status;
    const ends = plugins.filter((it) => ["source", "sink"].includes(it.step));
    const path = h("small", {}, visible(ends.map((it) => it.name).join(" → ")));
    const cells = [
      [h("a", { href: linkTo(pipeline) }, visible(pipeline)), path],
      [statePill(status)],
      [status.pid !== null && sparkline(rates.get(pipeline) ?? []), rate(status.rate)],
      [backlog(status)],
      [duration(status.lag_ms)],
      [h("span", { class: letters > 0 && "warn" }, count(letters))],
      remarks(status),
    ];
    const cell = (/** @type {Child[]} */ content, /** @type {number} */ index) =>
      h("td", { "data-head": HEADS[index] }, content);
    return h("tr", {}, cells.map(cell));
  });
  const head = h("thead", {}, h("tr", {}, heads));
  return h("table", { class: "pipelines" }, head, h("tbody", {}, rows));
}

/** @param {Status} status */
function remarks(status) {
  const { failure, refused } = status;
  const tone = isTroubled(status) ? "bad" : "muted";
  return [
    failure && h("p", { class: `clip ${tone}` }, visible(failure.message)),
    failure && h("small", {}, `${visible(failure.code)}, ${ago(failure.failed_at)}`),
    ...refused.map((it) => h("p", { class: "clip warn" }, `Refused: ${visible(it.message)}`)),
  ];
}

/** @param {number[]} values */
function sparkline(values) {
  const [top, step] = [Math.max(...values, 1), 60 / Math.max(values.length - 1, 1)];
  const points = values.map((value, index) => `${index * step},${17 - (15 * value) / top}`);
  const line = h("polyline", { points: points.join(" ") });
  return h("svg", { class: "spark", viewBox: "0 0 60 18", "aria-hidden": "true" }, line);
}
