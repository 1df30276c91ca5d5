import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target/", "**/dist/", "host/typescript/src/api.ts"] },
  js.configs.recommended,
  ...typescript.configs.strict,
  { files: ["host/server/assets/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["policies/**"], languageOptions: { globals: globals["shared-node-browser"] } },
  { files: ["tests/**", "host/typescript/examples/*"], languageOptions: { globals: globals.node } },
];
