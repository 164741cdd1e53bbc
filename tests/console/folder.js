// A folder of pipelines, with the processes and the browser that look at it.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";

import { chromium } from "playwright-core";

/** Only a test that is going to fail waits this long. */
const PATIENCE_MS = 120_000;

export function launch() {
  // The page under test is the only one that it may reach.
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  return chromium.launch({ executablePath: process.env.CHROMIUM, args });
}

export class Folder {
  path = mkdtempSync(join(tmpdir(), "penstock-"));
  #children = [];

  write(name, content) {
    mkdirSync(dirname(join(this.path, name)), { recursive: true });
    writeFileSync(join(this.path, name), content);
  }

  read(name) {
    return readFileSync(join(this.path, name), "utf8");
  }

  run(...args) {
    return execFileSync(process.env.PENSTOCK, args, { cwd: this.path, stdio: "pipe" }).toString();
  }

  start(...args) {
    const stdio = ["ignore", "pipe", "ignore"];
    this.#children.push(spawn(process.env.PENSTOCK, args, { cwd: this.path, stdio }));
    return this.#children.at(-1);
  }

  /** `page.problems` gathers what the page did that it never should. */
  async open(browser, options = {}) {
    const [link] = await once(this.start("console", ".", "--listen", "127.0.0.1:0").stdout, "data");
    const page = await browser.newPage(options);
    page.setDefaultTimeout(PATIENCE_MS);
    [page.link, page.problems] = [link.toString().trim(), []];
    page.on("pageerror", (error) => page.problems.push(error.message));
    page.on("dialog", (dialog) => page.problems.push(dialog.message()));
    page.on(
      "console",
      (line) => /Policy|Trusted/.test(line.text()) && page.problems.push(line.text()),
    );
    page.on("request", (request) => {
      if (new URL(request.url()).origin !== new URL(page.link).origin) {
        page.problems.push(request.url());
      }
    });
    await page.goto(page.link);
    return page;
  }

  async remove() {
    const running = this.#children.filter((child) => child.exitCode === null);
    await Promise.all(running.map((child) => (child.kill("SIGKILL"), once(child, "exit"))));
    rmSync(this.path, { recursive: true });
  }
}

export function pipeline({ name, source = "", steps = "", sink = "", skips = true }) {
  return `
    [source]
    plugin = "file-source"
    config = { path = "in/${name}.*", ${source} }
    allow = { read = ["in"] }
    ${steps}
    [sink]
    plugin = "file-sink"
    config = { path = "out/${name}", ${sink} }
    allow = { write = ["out"] }
    ${skips ? '[[handler]]\nplugin = "skip"' : ""}`;
}

export const jq = (program) => `[[transform]]\nplugin = "jq"\nconfig = { program = '${program}' }`;
