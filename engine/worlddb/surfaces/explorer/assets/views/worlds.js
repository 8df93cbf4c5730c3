// The tree of worlds, with counts and hashes, beside the memories of the one in view.

import { address, go, split } from "../address.js";
import { fill, html } from "../dom.js";
import { filterFields, filtersOf, isFiltered } from "../filters.js";
import * as format from "../format.js";
import { card, empty, form, heading, later, memoryRow, paged, standingBadge } from "../parts.js";
import { call, inspect } from "../server.js";
import { tree } from "./worlds-tree.js";

const TYPES = ["event", "fact", "entity", "summary", "document"];

export async function worlds(at) {
  const { world, store } = at;
  const list = memories(at);
  const counting = call("count", { world });
  const whole = world.length === store.top.length ? counting : call("count", { world: store.top });
  const [count, [branches, caption]] = await Promise.all([counting, whole.then((total) => tree(at, total))]);
  const path = html("input", { name: "path", placeholder: "Go to a path, such as acme/nia", "aria-label": "Path" });
  const jump = form("jump", (given) => go(address("worlds", split(given.path.trim()))), path);
  return [
    heading(html("bdi", format.worldName(world)), `${format.memories(count)}, here and in the worlds inside`),
    html("div.columns.worlds", card(["Worlds", caption], jump, branches), list),
  ];
}

function memories({ world, options }) {
  const choices = new Set([...TYPES, options.type ?? "event"]);
  const shown = html("div", later(html("div"), listed(world, options)));
  // Only the list is drawn again, so that the keyboard stays on the control.
  const onchange = () => {
    const given = Object.fromEntries(new FormData(filter));
    history.replaceState(null, "", address("worlds", world, given));
    for (const each of filter.querySelectorAll("input:not([type=checkbox])")) each.defaultValue = each.value;
    fill(shown, later(html("div"), listed(world, given)));
  };
  const check = (name, label) =>
    html("label", html("input", { type: "checkbox", name, checked: name in options, "data-keep": name }), label);
  const filter = html(
    "form.filter",
    { onchange, onsubmit: (event) => event.preventDefault() },
    html(
      "select",
      { name: "type", "aria-label": "Type" },
      html("option", { value: "" }, "Every type"),
      [...choices].map((each) => html("option", { selected: each === options.type }, each)),
    ),
    check("own", "This world only"),
    check("all", "With what no longer holds"),
    html("details", { open: isFiltered(options) }, html("summary", "Filters"), html("div.fields", filterFields(options))),
  );
  return card("Latest memories", filter, shown);
}

function listed(world, options) {
  const [type, all] = [options.type || null, "all" in options];
  const load = async (cursor) => {
    const order = { order_by: "at", newest_first: true, limit: 30, cursor };
    const body = { world, type, include_superseded: all, ...filtersOf(options), ...order };
    const page = await ("own" in options ? inspect("own-memories", body) : call("list", body));
    const found = all && (await inspect("nodes", { world, ids: page.nodes.map((node) => node.id) }));
    const row = (node, place) => memoryRow(world, node, { after: all && standingBadge(found[place].standing) });
    return { items: page.nodes.map(row), cursor: page.cursor };
  };
  const nothing = type || isFiltered(options) || "own" in options
    ? empty("No memory here passes these filters")
    : empty("Nothing is stored here", "Bring a history in with ", html("code", "worlddb import"), ".");
  return paged(html("ul.rows"), "Older memories", load, nothing);
}
