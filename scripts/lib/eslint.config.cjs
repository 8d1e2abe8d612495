// Used by scripts/lint, which says through NODE_PATH where these modules are.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [js.configs.recommended, { languageOptions: { globals: globals.node } }];
