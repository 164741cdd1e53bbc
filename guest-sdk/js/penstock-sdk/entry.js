// Run by the build, in Node. Writes the module from which the component is made, and prints the
// name of its world.

import { writeFileSync } from "node:fs";
import process from "node:process";
import { pathToFileURL } from "node:url";

import { Handler, Sink, Source, TransactionalSink, Transform } from "./index.js";

const TARGETS = [
  { base: Source, world: "declared-source-plugin", interfaces: ["source", "input", "locations"] },
  { base: Transform, world: "transform-plugin", interfaces: ["transform"] },
  {
    base: TransactionalSink,
    world: "declared-transactional-sink-plugin",
    interfaces: ["sink", "destination", "locations", "transaction"],
  },
  { base: Sink, world: "declared-sink-plugin", interfaces: ["sink", "destination", "locations"] },
  { base: Handler, world: "handler-plugin", interfaces: ["handler"] },
];

const { default: plugin } = await import(pathToFileURL("plugin.js").href);
const target = TARGETS.find(({ base }) => plugin?.prototype instanceof base);
if (!target) {
  const bases = TARGETS.map(({ base }) => base.name).join(", ");
  console.error(`error: the default export of plugin.js must extend one of ${bases}`);
  process.exit(1);
}

const [kind] = target.interfaces;
const lines = [
  `import Plugin from "./plugin.js";`,
  `import { describe } from "./penstock-sdk/exports/common.js";`,
  `import { adapt } from "./penstock-sdk/exports/${kind}.js";`,
  ...(kind === "source"
    ? [
        `import * as queue from "penstock:plugin/queue@0.1.0";`,
        `import * as state from "penstock:plugin/state@0.1.0";`,
        `const made = adapt(Plugin, queue, state);`,
      ]
    : [`const made = adapt(Plugin);`]),
  `export const metadata = { describe: () => describe(Plugin) };`,
  ...target.interfaces.map((name) => `export const ${name} = made.${name};`),
];
writeFileSync(".bundle.js", `${lines.join("\n")}\n`);
console.log(target.world);
