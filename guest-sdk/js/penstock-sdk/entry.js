// Run by the build, in Node. Writes the module from which the component is made, and prints the
// name of its world.

import { writeFileSync } from "node:fs";
import process from "node:process";
import { pathToFileURL } from "node:url";

import { Handler, Sink, Source, TransactionalSink, Transform } from "./index.js";

const SINK = ["sink", "destination", "locations"];
const TARGETS = [
  { base: Source, world: "js-source", interfaces: ["source", "input", "locations"] },
  { base: Transform, world: "js-transform", interfaces: ["transform", "processing"] },
  { base: TransactionalSink, world: "js-transactional-sink", interfaces: [...SINK, "transaction"] },
  { base: Sink, world: "js-sink", interfaces: SINK },
  { base: Handler, world: "js-handler", interfaces: ["handler", "handlerBatch"] },
];

/**
 * What each kind's adapter is given, besides the plugin.
 * @type {Record<string, Record<string, string>>}
 */
const IMPORTS = {
  source: {
    queue: "penstock:plugin/queue@0.1.0",
    state: "penstock:plugin/state@0.1.0",
    sockets: "./penstock-sdk/exports/listener.js",
  },
  transform: { store: "penstock:plugin/store@0.1.0" },
  sink: { store: "penstock:plugin/store@0.1.0" },
  handler: {},
};

const { default: plugin } = await import(pathToFileURL("plugin.js").href);
const target = TARGETS.find(({ base }) => plugin?.prototype instanceof base);
if (!target) {
  const bases = TARGETS.map(({ base }) => base.name).join(", ");
  console.error(`error: the default export of plugin.js must extend one of ${bases}`);
  process.exit(1);
}

const [kind] = target.interfaces;
const lines = [
  `import "./penstock-sdk/exports/globals.js";`,
  `import Plugin from "./plugin.js";`,
  `import { describe } from "./penstock-sdk/exports/common.js";`,
  `import { adapt } from "./penstock-sdk/exports/${kind}.js";`,
  ...Object.entries(IMPORTS[kind]).map(([name, from]) => `import * as ${name} from "${from}";`),
  `const made = adapt(${["Plugin", ...Object.keys(IMPORTS[kind])].join(", ")});`,
  `export const metadata = { describe: () => describe(Plugin) };`,
  ...target.interfaces.map((name) => `export const ${name} = made.${name};`),
];
writeFileSync(".bundle.js", `${lines.join("\n")}\n`);
console.log(target.world);
