// Asks for a token, where the server has them.

import { html } from "../dom.js";
import { card, failure, form } from "../parts.js";
import { token } from "../server.js";

export function signIn(error, then) {
  const submit = (given) => {
    token.set(given.token.trim());
    then();
  };
  const input = { name: "token", type: "password", required: true, autocomplete: "off", "aria-label": "Token" };
  return html(
    "div.narrow",
    card(
      "This server needs a token",
      html("p.note", "Paste one from ", html("code", "worlddb token"), ". It is kept until this tab closes."),
      form(
        "bar",
        submit,
        html("input", { ...input, placeholder: "wdb_…", "data-focus": true }),
        html("button.primary", "Open"),
      ),
      error && failure(error),
    ),
  );
}
