// One memory: its place in its conversation, its sources, and all that is stored about it.

import { action } from "../actions.js";
import { address, go, worldOf } from "../address.js";
import { fill, html } from "../dom.js";
import * as format from "../format.js";
import { byline, card, heading, marked, memoryRow, paged, properties, standingBadge } from "../parts.js";
import { call, inspect } from "../server.js";

export async function memory(at) {
  const { world, options } = at;
  const [{ node, standing, sources }] = await inspect("nodes", { world, ids: [options.id ?? ""] });
  const isTurn = node.type === "event" && (node.session ?? node.speaker ?? node.role) !== null;
  const chosen = turn(world, node, marked(node.text, Number(options.from), Number(options.to)));
  const predicate = node.fact?.predicate;
  const details = properties({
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
      html("div.pinned", card("Details", details), editor(at, node, standing)),
    ),
  ];
}

function editor(at, { id, type, text, fact }, standing) {
  const { world } = at;
  const item = html("div");
  // A number, a date or an entity would become text.
  const wording = type === "event" ? text : typeof fact?.value === "string" ? fact.value : null;
  const box = html("textarea", { "aria-label": "The right wording", rows: 5, dir: "auto" });
  box.value = wording ?? "";
  const amend = { label: "Save the correction", write: () => call("amend", { world, id, text: box.value }) };
  const erase = { label: "Erase", confirm: "erase for good", write: () => call("erase", { world, ids: [id] }) };
  const erased = ({ erased }) => {
    const back = html("a.button", { href: address("worlds", world) }, "Back to the world");
    const said = html("p.outcome", { role: "status", tabindex: -1 }, `Erased ${format.memories(erased)}.`, back);
    fill(item.closest("main"), card(null, said));
    said.focus();
  };
  const save = action(at, item, amend, ({ ids }) => go(address("memory", world, { id: ids[0] })));
  return card(
    "Change it",
    fill(
      item,
      wording !== null && standing === "holds" && html("details.editor", html("summary", "Correct it"), box, save),
      html("p.note", "Erasing destroys it at every time, with its earlier wordings and what was made from it alone."),
      action(at, item, erase, erased),
    ),
  );
}

async function conversation(world, node, chosen) {
  const side = (label, newest_first) => {
    const load = async (cursor) => {
      const page = await inspect("turns", { world, id: cursor ?? node.id, newest_first });
      return { items: page.nodes.map((each) => turn(world, each)), cursor: page.cursor };
    };
    return paged(html("ol.turns"), label, load, null, { isBackward: newest_first });
  };
  const [before, after] = await Promise.all([side("Earlier turns", true), side("Later turns", false)]);
  return [before, html("ol.turns", chosen), after];
}

// The chosen turn comes with its whole text.
function turn(world, node, whole) {
  const isChosen = whole !== undefined;
  const content = [
    byline(worldOf(node), { ...node, session: null }),
    html("p.text", { dir: "auto" }, whole ?? format.cut(node.text, 1200)),
  ];
  const attributes = isChosen
    ? { "aria-current": "true", "data-focus": true, tabindex: -1 }
    : { href: address("memory", world, { id: node.id }) };
  return html(
    node.role === "assistant" ? "li.reply" : "li",
    html(isChosen ? "div.turn" : "a.turn", attributes, content),
  );
}
