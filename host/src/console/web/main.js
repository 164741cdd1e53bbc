// Chooses the page by the address, and keeps it up to date.

import { Unauthorized, call, takeToken } from "./api.js";
import { byId, h, show } from "./dom.js";
import { visible } from "./format.js";
import { overview } from "./overview.js";
import { pipelinePage } from "./pipeline.js";
import { empty } from "./widgets.js";

/** @import { Folder, View } from "./types.js" */

const REFRESH_MS = 1000;
const THEME = "penstock-theme";

/** @type {View} */
let view;
/** @type {Folder | undefined} */
let latest;

function route() {
  takeToken();
  const pipeline = decodeURIComponent(location.hash.slice("#/".length));
  view = pipeline ? pipelinePage(pipeline) : overview();
  document.title = pipeline ? `${visible(pipeline)} · Penstock` : "Penstock";
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  byId("page").replaceChildren(view.node);
  byId("page").focus();
  if (latest) {
    view.update(latest);
  }
}

async function refresh() {
  try {
    latest = /** @type {Folder} */ (await call("status"));
    show(byId("folder"), visible(latest.folder));
    show(byId("trouble"));
    byId("page").hidden = false;
    view.update(latest);
  } catch (error) {
    const { message } = /** @type {Error} */ (error);
    const command = h("code", {}, "penstock console");
    const locked = empty("This page needs its token", "Open the link that ", command, " printed.");
    byId("page").hidden = error instanceof Unauthorized;
    const banner = h("p", { class: "banner" }, visible(message));
    show(byId("trouble"), error instanceof Unauthorized ? locked : banner);
  }
}

/** @param {string | null} theme `null` follows the system. */
function setTheme(theme) {
  if (theme) {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(THEME, theme);
  }
}

byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark");
};

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, dialog");
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    document.querySelector("input")?.focus();
  }
});
addEventListener("hashchange", route);

setTheme(localStorage.getItem(THEME));
route();
for (;;) {
  if (!document.hidden) {
    await refresh();
  }
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
