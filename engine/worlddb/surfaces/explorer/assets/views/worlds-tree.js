// The tree of worlds. A branch loads a page at a time, and the hashes follow when they are ready.

import { address, isInside } from "../address.js";
import { fill, html, plain } from "../dom.js";
import * as format from "../format.js";
import { hash, later, paged } from "../parts.js";
import { call, inspect } from "../server.js";

const SLOW_HASH_MS = 700;
const COLUMNS = "memories · hash";

// One hash at a time for the whole page. The first after a load reads the whole store, and a browser has only a few
// connections: were each visit to ask again, no other call would get through.
let waiting = Promise.resolve();

// Returns the list, and the caption of its columns.
export async function tree(at, count) {
  const caption = html("small", { "aria-live": "polite" }, COLUMNS);
  const hashOf = (path) => {
    const loading = waiting.then(() => at.isShown() && inspect("hash", { world: path }).then(hash));
    waiting = loading.catch(() => {});
    return later(html("span.digest"), loading);
  };
  const opening = [];
  const top = branch({ ...at, hashOf, opening }, at.store.top, { count, is_leaf: false });
  const timer = setTimeout(() => fill(caption, "hashing the latest writes…"), SLOW_HASH_MS);
  waiting.then(() => {
    clearTimeout(timer);
    fill(caption, COLUMNS);
  });
  for (const loading of opening) await loading;
  return [html("ul.tree", { onkeydown }, top), caption];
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
      const world = [...path, next];
      const [count, inner] = await Promise.all([call("count", { world }), inspect("worlds", { world })]);
      found.unshift({ name: next, count, is_leaf: !inner.worlds.length });
    }
    return { items: found.map((each) => branch(at, [...path, each.name], each)), cursor: page.cursor };
  };
  const open = (wanted) => {
    toggle.setAttribute("aria-expanded", wanted);
    inside.hidden = !wanted;
    if (!wanted || inside.ariaBusy || inside.firstChild) return null;
    const loading = paged(html("ul"), "More worlds", load, null, { key: address("worlds", path) });
    later(inside, loading);
    return loading;
  };
  const onclick = () => open(inside.hidden);
  const toggle = html("button.toggle", { type: "button", "aria-label": plain(`Inside ${name}`), onclick });
  const leadsHere = isInside(at.world, path);
  const isHere = leadsHere && path.length === at.world.length;
  const marks = { "aria-current": isHere && "true", "data-keep": address("worlds", path) };
  const link = html("a", { href: address("worlds", path), ...marks }, html("bdi", name));
  const total = html("span.count", format.number(count));
  const row = html("div.branch", is_leaf ? html("span.toggle") : toggle, link, total, at.hashOf(path));
  const loading = open(leadsHere && !is_leaf);
  // The view waits for the way down to its world, so that the row can keep the keyboard's focus.
  if (loading && !isHere) at.opening.push(loading.catch(() => {}));
  return html("li", row, inside);
}

function onkeydown(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const stops = [...this.querySelectorAll(".branch a, .more button")].filter((each) => !each.closest("[hidden]"));
  const row = event.target.closest(".branch");
  const place = stops.indexOf(row?.querySelector("a") ?? event.target);
  const toggle = row?.querySelector("button");
  const isOpen = toggle?.ariaExpanded === "true";
  const outer = event.target.closest(".inside")?.previousSibling.querySelector("a");
  const moves = {
    ArrowDown: () => stops[place + 1]?.focus(),
    ArrowUp: () => stops[place - 1]?.focus(),
    ArrowRight: () => (isOpen ? stops[place + 1]?.focus() : toggle?.click()),
    ArrowLeft: () => (isOpen ? toggle.click() : outer?.focus()),
    Home: () => stops[0].focus(),
    End: () => stops.at(-1).focus(),
  };
  if (!Object.hasOwn(moves, event.key)) return;
  event.preventDefault();
  moves[event.key]();
}
