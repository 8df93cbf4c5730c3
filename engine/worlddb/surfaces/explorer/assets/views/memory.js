// One memory: its place in its conversation, its sources, and all that is stored about it.

import { address, isInside, worldOf } from "../address.js";
import { html } from "../dom.js";
import * as format from "../format.js";
import { byline, card, facts, heading, memoryRow, paged, standingBadge } from "../parts.js";
import { call, inspect } from "../server.js";

const TURNS = 8;

export async function memory({ world, options }) {
  const [{ node, standing, sources }] = await inspect("nodes", { world, ids: [options.id ?? ""] });
  const isTurn = node.type === "event" && (node.session ?? node.speaker ?? node.role) !== null;
  const chosen = turn(world, node, true);
  const predicate = node.fact?.predicate;
  const details = facts({
    Type: [node.type, standingBadge(standing)],
    World: worldOf(node).join(" / ") || "root",
    Session: node.session,
    Key: node.key,
    Happened: node.at && format.time(node.at),
    Recorded: format.time(node.recorded_at),
    Id: html("code", node.id),
    Metadata: Object.keys(node.metadata).length > 0 && html("pre", JSON.stringify(node.metadata, null, 2)),
  });
  return [
    heading(
      isTurn ? "In its conversation" : "A memory",
      node.session && ["Session ", html("bdi", node.session)],
      predicate &&
        html("a.button", { href: address("timeline", world, { id: node.id, predicate }) }, "Show the timeline"),
    ),
    html(
      "div.columns",
      html(
        "div",
        card(null, isTurn ? await conversation(world, node, chosen) : html("ol.turns", chosen)),
        sources.length > 0 &&
          card(
            "Sources",
            html(
              "ul.rows",
              sources.map((source) => memoryRow(world, source)),
            ),
          ),
      ),
      html("div.pinned", card("Details", details)),
    ),
  ];
}

async function conversation(world, node, chosen) {
  // A node that was placed here has a home that the token may not reach.
  const home = isInside(worldOf(node), world) ? worldOf(node) : world;
  const side = (name, label, newest_first) => {
    const load = async (cursor) => {
      const body = { world: home, type: "event", session: node.session, limit: TURNS, newest_first };
      const page = await call("list", { ...body, cursor: cursor ?? node.id });
      // Worlds inside may have a session of the same name.
      const own = page.nodes.filter(
        (each) => String(each.world) === String(node.world) && each.session === node.session,
      );
      return { items: own.map((each) => turn(world, each, false)), cursor: page.cursor };
    };
    return paged(html("ol.turns"), label, load).then((content) => html(`div.${name}`, content));
  };
  const [before, after] = await Promise.all([
    side("before", "Earlier turns", true),
    side("after", "Later turns", false),
  ]);
  return [before, html("ol.turns", chosen), after];
}

function turn(world, node, isChosen) {
  const content = [
    byline(worldOf(node), { ...node, session: null }),
    html("p.text", { dir: "auto" }, isChosen ? node.text : format.cut(node.text, 1200)),
  ];
  const attributes = isChosen
    ? { "aria-current": "true", "data-focus": true, tabindex: -1 }
    : { href: address("memory", world, { id: node.id }) };
  return html(
    node.role === "assistant" ? "li.reply" : "li",
    html(isChosen ? "div.turn" : "a.turn", attributes, content),
  );
}
