import js from "@eslint/js";
import globals from "globals";

// What a run brings must stay text, so the script may parse no markup.
const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  js.configs.recommended,
  {
    languageOptions: { sourceType: "script", globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-eval": "error",
      "no-restricted-properties": ["error", ...MARKUP.map((property) => ({ property }))],
      "prefer-const": "error",
    },
  },
  { files: ["examples/node/**"], languageOptions: { sourceType: "module", globals: globals.node } },
];
