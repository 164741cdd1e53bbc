import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals["shared-node-browser"] },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
    },
  },
  { files: ["host/src/console/web/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/console/**"], languageOptions: { globals: globals.node } },
];
