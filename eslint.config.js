import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "**/dist/"] },
  js.configs.recommended,
  { files: ["host/server/assets/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["policies/**"], languageOptions: { globals: globals["shared-node-browser"] } },
  { files: ["tests/**", "host/typescript/**"], languageOptions: { globals: globals.node } },
];
