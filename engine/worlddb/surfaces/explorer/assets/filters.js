// The filters that lists and questions share, as fields of a form and as a call's arguments.

import { html } from "./dom.js";
import * as format from "./format.js";
import { field } from "./parts.js";
import { Refusal } from "./server.js";

const FIELDS = {
  since: ["From", "2025-03"],
  until: ["Before", "2025-04-15"],
  speaker: ["Speaker"],
  role: ["Role", "user"],
  session: ["Session"],
  where: ["Metadata", '{"room": "hall"}'],
};

export const isFiltered = (options) => Object.keys(FIELDS).some((name) => options[name]);

export const filterFields = (options) =>
  Object.entries(FIELDS).map(([name, [label, example]]) =>
    field(label, html("input", { name, value: options[name], placeholder: example && `e.g. ${example}`, autocomplete: "off" })),
  );

export function filtersOf({ since, until, speaker, role, session, where }) {
  const given = { since: format.moment(since), until: format.moment(until), speaker, role, session };
  try {
    given.where = where && JSON.parse(where);
  } catch {
    throw new Refusal(400, `Metadata must be JSON, such as ${FIELDS.where[1]}.`);
  }
  return Object.fromEntries(Object.entries(given).filter(([, value]) => value));
}
