// The tree of worlds, with counts and hashes, beside the memories of the one in view.

import { address, go, isInside, split } from "../address.js";
import { fill, html, plain } from "../dom.js";
import * as format from "../format.js";
import { card, empty, form, hash, heading, later, memoryRow, paged, standingBadge } from "../parts.js";
import { call, inspect } from "../server.js";

const TYPES = ["event", "fact", "entity", "summary", "document"];

export async function worlds(at) {
  const { world, store } = at;
  const [count, whole, list] = await Promise.all([
    call("count", { world }),
    call("count", { world: store.top }),
    memories(at),
  ]);
  // One hash at a time: the first of a large world reads all of it, and would take every connection.
  let waiting = Promise.resolve();
  const hashOf = (path) => {
    const loading = waiting.then(() => at.isShown() && inspect("hash", { world: path }).then(hash));
    waiting = loading.catch(() => {});
    return later(html("span.digest"), loading);
  };
  const tree = html("ul.tree", branch({ ...at, hashOf }, store.top, { count: whole, is_leaf: false }));
  const path = html("input", { name: "path", placeholder: "Go to a path, such as acme/nia", "aria-label": "Path" });
  const jump = form("jump", (given) => go(address("worlds", split(given.path.trim()))), path);
  return [
    heading(html("bdi", format.worldName(world)), `${format.memories(count)}, here and in the worlds inside`),
    html("div.columns.worlds", card(["Worlds", html("small", "memories · hash")], jump, tree), list),
  ];
}

function branch(at, path, { count, is_leaf }) {
  const name = format.worldName(path);
  const inside = html("div.inside");
  const load = async (cursor) => {
    const page = await inspect("worlds", { world: path, cursor });
    const next = leadsHere ? at.world[path.length] : undefined;
    const found = page.worlds.filter((each) => cursor === null || each.name !== next);
    // The way to the world in view is on the first page, however many siblings come before it.
    if (cursor === null && page.cursor !== null && next !== undefined && !found.some((each) => each.name === next)) {
      found.unshift({ name: next, count: await call("count", { world: [...path, next] }), is_leaf: false });
    }
    return { items: found.map((each) => branch(at, [...path, each.name], each)), cursor: page.cursor };
  };
  const open = (wanted) => {
    toggle.setAttribute("aria-expanded", wanted);
    inside.hidden = !wanted;
    if (wanted && !inside.ariaBusy && !inside.firstChild) later(inside, paged(html("ul"), "More worlds", load));
  };
  const onclick = () => open(inside.hidden);
  const toggle = html("button.toggle", { type: "button", "aria-label": plain(`Inside ${name}`), onclick });
  const leadsHere = isInside(at.world, path);
  const isHere = leadsHere && path.length === at.world.length;
  const link = html("a", { href: address("worlds", path), "aria-current": isHere && "true" }, html("bdi", name));
  const total = html("span.count", format.number(count));
  const row = html("div.branch", is_leaf ? html("span.toggle") : toggle, link, total, at.hashOf(path));
  open(leadsHere && !is_leaf);
  return html("li", row, inside);
}

async function memories({ world, options }) {
  const choices = new Set([...TYPES, options.type ?? "event"]);
  const shown = html("div", await listed(world, options));
  // Only the list is drawn again, so that the keyboard stays on the control.
  const onchange = () => {
    const given = Object.fromEntries(new FormData(filter));
    history.replaceState(null, "", address("worlds", world, given));
    fill(shown, later(html("div"), listed(world, given)));
  };
  const filter = html(
    "form.filter",
    { onchange },
    html(
      "select",
      { name: "type", "aria-label": "Type" },
      html("option", { value: "" }, "Every type"),
      [...choices].map((each) => html("option", { selected: each === options.type }, each)),
    ),
    html(
      "label",
      html("input", { type: "checkbox", name: "all", checked: "all" in options }),
      "With what no longer holds",
    ),
  );
  return card("Latest memories", filter, shown);
}

function listed(world, options) {
  const [type, all] = [options.type || null, "all" in options];
  const load = async (cursor) => {
    const page = await call("list", { world, type, include_superseded: all, newest_first: true, limit: 30, cursor });
    const found = all && (await inspect("nodes", { world, ids: page.nodes.map((node) => node.id) }));
    const row = (node, place) => memoryRow(world, node, { after: all && standingBadge(found[place].standing) });
    return { items: page.nodes.map(row), cursor: page.cursor };
  };
  const nothing = type
    ? empty(`No memory here is of the type ${type}`)
    : empty("Nothing is stored here", "Bring a history in with ", html("code", "worlddb import"), ".");
  return paged(html("ul.rows"), "Older memories", load, nothing);
}
