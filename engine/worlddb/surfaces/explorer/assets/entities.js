// Chooses the entity for a timeline or a graph, and heads the view once one is chosen.

import { address, go, worldOf } from "./address.js";
import { html } from "./dom.js";
import { badge, card, empty, form, heading, paged } from "./parts.js";
import { call, inspect } from "./server.js";

export async function chooser({ view, world, options }, title, about) {
  const query = options.name?.trim();
  const row = (node) => {
    const home = worldOf(node).slice(world.length).join(" / ");
    const href = address(view, world, { id: node.id });
    return html("li", html("a", { href }, html("bdi", node.text), html("small", home)));
  };
  const load = async (cursor) => {
    if (query) {
      const found = await Promise.all([
        inspect("names", { world, query }),
        call("search", { world, query, type: "entity", k: 30 }),
      ]);
      return { items: [...new Map(found.flat().map((node) => [node.id, node])).values()].map(row) };
    }
    const page = await call("list", { world, type: "entity", limit: 60, cursor });
    return { items: page.nodes.map(row), cursor: page.cursor };
  };
  const nothing = query
    ? empty("No entity has such a name", "Try another word, or a world further out.")
    : empty(
        "This world has no entities",
        "Each fact's subject is one. State a fact with ",
        html("code", "worlddb assert"),
        ".",
      );
  const name = html("input", {
    name: "name",
    value: query,
    placeholder: "Find an entity by name",
    "aria-label": "Name",
  });
  return [
    heading(title, about),
    form("bar", (given) => go(address(view, world, given)), name, html("button.primary", "Find")),
    card(query ? "Nearest names" : "Entities", await paged(html("ul.tiles"), "More entities", load, nothing)),
  ];
}

export function entityHeading({ view, world }, { entity, names }) {
  const others = names.filter((name) => name !== entity.name);
  const twin = view === "graph" ? "timeline" : "graph";
  return heading(
    [html("bdi", entity.name), entity.kind && badge(entity.kind)],
    others.length > 0 && `Also known as ${others.join(", ")}`,
    html("a.button", { href: address(twin, world, { id: entity.id }) }, `Show the ${twin}`),
    html("a.button", { href: address(view, world) }, "Choose another"),
  );
}
