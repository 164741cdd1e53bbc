// Settings for jco's bundler.

import { writeFileSync } from "node:fs";

// A backtrace gives the entry module's name with the bundle's lines, so the bundle takes its place.
const keepBundle = {
  name: "keep-bundle",
  /**
   * @param {unknown} _options
   * @param {Record<string, { code: string }>} chunks
   */
  generateBundle(_options, chunks) {
    writeFileSync(".bundle.js", Object.values(chunks)[0].code);
  },
};

export default {
  external: /^(penstock|wasi):/,
  plugins: [keepBundle],
  // The engine runs modern code as it is, which keeps the bundle close to its source.
  transform: { target: "esnext" },
};
