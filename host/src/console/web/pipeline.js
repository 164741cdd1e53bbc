// One pipeline: what stops it, its stages, and what became of its records.

import { call } from "./api.js";
import { h, show } from "./dom.js";
import { ago, backlog, count, duration, excerpt, plural, rate, visible } from "./format.js";
import { deadLetters } from "./letters.js";
import * as widgets from "./widgets.js";

/** @import { Folder, Incident, Status, View } from "./types.js" */

/**
 * @param {string} pipeline
 * @returns {View}
 */
export function pipelinePage(pipeline) {
  const [live, letters] = [h("div"), deadLetters(pipeline)];
  return {
    node: h("div", {}, h("a", { class: "back", href: "#/" }, "← Pipelines"), live, letters.node),
    update(folder) {
      const status = folder.pipelines.find((it) => it.pipeline === pipeline);
      letters.node.hidden = !status || status.plugins.length === 0;
      if (!status) {
        const advice = `${visible(folder.folder)} has no ${visible(pipeline)}.toml.`;
        return show(live, widgets.empty("There is no such pipeline", advice));
      }
      const { failure } = status;
      const hasRun = status.plugins.length > 0;
      show(
        live,
        title(status),
        h("div", {}, failure && trouble(status, failure), status.refused.map(refusal)),
        hasRun ? [stages(status), ledger(status)] : neverRun(folder),
      );
      if (hasRun) {
        letters.update(status);
      }
    },
  };
}

/**
 * @param {string} label
 * @param {string} operation
 * @param {Status} status
 * @param {string} [kind]
 */
function operate(label, operation, { pipeline }, kind) {
  const work = async () => widgets.toast((await call(operation, { pipeline })).message);
  return widgets.action(label, work, { kind });
}

/** @param {Status} status */
function title(status) {
  const toggle =
    status.state === "paused"
      ? operate("Resume", "resume", status, "primary")
      : status.state !== "new" && operate("Pause", "pause", status);
  const name = h("h1", {}, visible(status.pipeline));
  return h("div", { class: "title" }, name, widgets.statePill(status), toggle);
}

/** @param {Folder} folder */
function neverRun({ folder, state }) {
  const command = h("code", {}, `penstock serve ${visible(folder)}`);
  const other = `. If it runs with another state folder than ${visible(state)}, give the console that with --state.`;
  const advice = widgets.empty("This pipeline has not run yet", "Start it with ", command, other);
  return h("section", { class: "card" }, advice);
}

/**
 * @param {Status} status
 * @param {Incident} failure
 */
function trouble(status, failure) {
  if (!widgets.isTroubled(status) || ["interrupted", "unknown"].includes(status.state)) {
    const text = `Last failure, ${ago(failure.failed_at)}: ${visible(failure.message)}`;
    return h("p", { class: "past clip" }, text);
  }
  const hasRecord = failure.topic !== null;
  const where = hasRecord ? widgets.place(failure) : `the ${visible(failure.step)}`;
  return h(
    "section",
    { class: "card alarm" },
    h("h2", {}, `${status.state === "failed" ? "Stopped" : "Retrying"} at ${where}`),
    h("p", { class: "message" }, visible(failure.message)),
    hasRecord && h("pre", { tabindex: 0 }, excerpt(failure, widgets.SHOWN_CHARACTERS)),
    widgets.incidentFacts(failure),
    h(
      "footer",
      {},
      status.pid === null
        ? h("small", {}, "No process holds it, so it tries again at its next run.")
        : operate("Retry now", "resume", status, "primary"),
      hasRecord && operate("Skip this record", "skip", status),
      hasRecord && h("small", {}, "A skipped record is kept as a dead letter."),
    ),
  );
}

/** @param {Status["refused"][number]} refused */
function refusal({ step, message }) {
  const what = step === "file" ? "An edit" : `A new plugin for the ${visible(step)}`;
  const head = h("h2", {}, `${what} was refused, so the version before it runs`);
  const text = h("p", { class: "message" }, visible(message));
  return h("section", { class: "card caution" }, head, text);
}

/** @param {Status} status */
function stages(status) {
  const isStage = (/** @type {{ step: string }} */ it) => /^(source|transform|sink)/.test(it.step);
  const lag = typeof status.lag_ms === "number" && `, lag ${duration(status.lag_ms)}`;
  const cards = status.plugins.filter(isStage).map(({ step, name }) => {
    const flow = status.flow.find((it) => it.step === step);
    const [isSlowest, busy] = [status.bottleneck === step, Math.round(100 * (flow?.busy ?? 0))];
    const hasFailed = widgets.isTroubled(status) && status.failure?.step === step;
    const load = `${busy}% busy`;
    return h(
      "li",
      { class: `stage ${hasFailed ? "broken" : isSlowest ? "slowest" : ""}` },
      h("small", {}, step),
      h("strong", {}, visible(name)),
      h("span", { class: "figure" }, rate(flow?.rate ?? 0)),
      step === "source"
        ? h("small", {}, `Backlog ${backlog(status)}`, lag)
        : [h("progress", { max: 100, value: busy, "aria-label": load }), h("small", {}, load)],
      hasFailed && h("b", {}, "Fails here"),
      isSlowest && !hasFailed && h("b", {}, "Backpressure begins here"),
    );
  });
  const handlers = status.plugins.filter((it) => it.step.startsWith("handler"));
  const policy = handlers.length
    ? `Failing records go to the handler ${visible(handlers.map((it) => it.name).join(", then "))}.`
    : "There is no handler, so a bad record stops the pipeline.";
  const tasks = (status.tasks ?? []).map(({ name, done, total }) => {
    const bar = h("progress", total ? { max: total, value: done } : {});
    const text = total ? `${count(done)} of about ${count(total)}` : count(done);
    return h("label", { class: "task" }, visible(name), bar, h("small", {}, text));
  });
  const flow = h("ol", { class: status.rate > 0 ? "stages flowing" : "stages" }, cards);
  const note = h("p", { class: "muted" }, policy);
  return h("section", { class: "card" }, h("h2", {}, "Stages"), flow, tasks, note);
}

/** @param {Status} status */
function ledger(status) {
  const parts = /** @type {const} */ (["delivered", "filtered", "skipped"]);
  let start = 0;
  const bars = parts.map((part) => {
    const width = (100 * status[part]) / Math.max(status.read, 1);
    start += width;
    return h("rect", { class: part, x: start - width, width, height: 1 });
  });
  const shape = { viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" };
  const legend = parts.map((part) =>
    h("li", { class: part }, h("strong", {}, count(status[part])), ` ${part}`),
  );
  const { replayed, purged } = status;
  const letters = `Dead letters: ${count(replayed)} replayed, ${count(purged)} purged.`;
  return h(
    "section",
    { class: "card" },
    h("h2", {}, `${plural(status.read, "record")} read`),
    h("svg", { class: "ledger", ...shape }, bars),
    h("ul", { class: "legend" }, legend, replayed + purged > 0 && h("li", {}, letters)),
  );
}
