// An entity's neighbourhood: a page of its facts and edges, drawn to either side of it.

import { address } from "../address.js";
import { html, plain, svg } from "../dom.js";
import { chooser, entityHeading } from "../entities.js";
import * as format from "../format.js";
import { card, empty, linkTo, pageLink } from "../parts.js";
import { inspect } from "../server.js";

const [WIDTH, ROW, BOX, CHARACTER, REACH, LINE] = [1000, 62, 34, 7.4, 270, 22];

export async function graph(at) {
  const { world, options } = at;
  if (!options.id) return chooser(at, "Graph", "What an entity is joined to, by facts and by edges.");
  const { id, cursor } = options;
  const [subject, page] = await Promise.all([
    inspect("subject", { world, id }),
    inspect("neighbours", { world, id, cursor }),
  ]);
  const top = entityHeading(at, subject);
  if (!page.steps.length) return [top, card(null, empty("Nothing is joined to this entity"))];
  const key = (kind, label) => html("span", html(`span.key.${kind}`), label);
  const link = (label, from) => pageLink(label, address("graph", world, { id, cursor: from }));
  const count = `${format.counted(page.count, "link")}${page.is_count_whole ? "" : " or more"}`;
  return [
    top,
    card(
      ["Neighbourhood", html("small", (cursor || page.cursor) && `${page.steps.length} of `, count)],
      html("div.scroll", draw(world, subject.entity, page.steps)),
      html(
        "p.legend",
        key("entity", "entity"),
        key("fact", "value"),
        key("other", "memory"),
        key("ended", "does not hold"),
        key("proposed", "a merge that is only proposed"),
      ),
      (cursor || page.cursor) &&
        html("div.more", cursor && link("Newest", null), page.cursor && link("Older", page.cursor)),
    ),
  ];
}

function draw(world, entity, steps) {
  const neighbours = [...Map.groupBy(steps, (step) => step.node.id).values()];
  neighbours.sort((one, other) => one[0].outgoing - other[0].outgoing || one[0].label.localeCompare(other[0].label));
  const half = Math.floor(neighbours.length / 2);
  const room = (groups) => groups.reduce((sum, group) => sum + ROW + LINE * (group.length - 1), 0);
  const height = Math.max(room(neighbours.slice(0, half)), room(neighbours.slice(half)), 3 * ROW) + 20;
  const centre = box(entity.name, 18, WIDTH / 2, height / 2, 0);
  const column = (groups, side) =>
    groups.map((group, place) => {
      const y = (height - room(groups)) / 2 + room(groups.slice(0, place)) + room([group]) / 2;
      const start = [WIDTH / 2 + (side * centre.width) / 2, height / 2];
      return neighbour(world, group, start, [WIDTH / 2 + side * REACH, y], side);
    });
  const tip = {
    id: "tip",
    viewBox: "0 0 8 8",
    refX: 8,
    refY: 4,
    markerWidth: 6,
    markerHeight: 6,
    orient: "auto-start-reverse",
  };
  return svg(
    "svg.graph",
    { viewBox: `0 0 ${WIDTH} ${height}`, role: "group", "aria-label": "Neighbours" },
    svg("marker", tip, svg("path", { d: "M0 0L8 4L0 8z" })),
    column(neighbours.slice(0, half), -1),
    column(neighbours.slice(half), 1),
    svg("g.node.centre", centre.parts),
  );
}

// Each step to the node has a line of its own, with its standing and its direction.
function neighbour(world, group, [x0, y0], [x, middle], side) {
  const { node } = group[0];
  const kind = node.fact ? "fact" : node.type === "entity" ? "entity" : "other";
  const name = node.fact ? format.value(node.fact.value) : node.text;
  const href = node.fact
    ? address("timeline", world, { id: node.id, predicate: node.fact.predicate })
    : linkTo(world, node);
  const [bend, flat] = [x0 + side * 35, x - side * 115];
  const line = ({ label, standing, outgoing }, place) => {
    const y = middle + (place - (group.length - 1) / 2) * LINE;
    const d = `M${x0} ${y0}C${bend} ${y0} ${flat - side * 45} ${y} ${flat} ${y}H${x - side * 2}`;
    const where = { x: x - side * 14, y: y - 7, "text-anchor": side > 0 ? "end" : "start" };
    return svg(
      `g.step${{ holds: "", proposed: ".proposed" }[standing] ?? ".ended"}`,
      svg("title", `${label} ${outgoing ? "to" : "from"} ${format.cut(name, 300)}: ${standing}`),
      svg("path.edge", { d, [outgoing ? "marker-end" : "marker-start"]: "url(#tip)" }),
      svg("text.label", where, format.cut(plain(standing === "proposed" ? "may be the same" : label), 18)),
    );
  };
  const isEnded = group.every((step) => step.standing === "does not hold");
  const { parts } = box(name, 26, x, middle, side, BOX + LINE * (group.length - 1));
  return svg(`a.node.${kind}${isEnded ? ".ended" : ""}`, { href }, group.map(line), parts);
}

// `side` says which way it extends from x: -1, 1, or 0 for both.
function box(text, most, x, y, side, height = BOX) {
  const shown = format.cut(plain(text), most);
  // Characters from Hangul on are mostly twice as wide.
  const cells = [...shown].reduce((sum, each) => sum + (each >= "\u1100" && each !== "…" ? 1.8 : 1), 0);
  const natural = cells * CHARACTER;
  const width = Math.min(natural, most * CHARACTER) + 30;
  const middle = x + (side * width) / 2;
  const fit = natural > most * CHARACTER && { textLength: width - 30, lengthAdjust: "spacingAndGlyphs" };
  const parts = [
    svg("rect", { x: middle - width / 2, y: y - height / 2, width, height }),
    svg("text", { x: middle, y: y + 4.5, "text-anchor": "middle", ...fit }, shown),
  ];
  return { width, parts };
}
