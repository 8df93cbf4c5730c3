// What waits for a decision: facts in conflict, and proposals that two entities are one.

import { address, go } from "../address.js";
import { fill, html } from "../dom.js";
import * as format from "../format.js";
import { badge, byline, card, empty, failure, heading, later, linkTo, memoryRow, paged } from "../parts.js";
import { call, inspect } from "../server.js";

// How long one click looks for conflicts, before it says how far it got.
const PATIENCE_MS = 1000;

export function review(at) {
  return [
    heading("Review", "Each decision is a new commit. What was believed before stays in the ledger."),
    at.store.read_only &&
      html("p.notice", { id: "read-only" }, html("b", "Nothing can be settled here. "), at.store.read_only),
    card("Conflicts", later(html("div"), conflicts(at))),
    card("Merge proposals", later(html("div"), merges(at))),
  ];
}

async function conflicts(at) {
  const [seen, progress] = [new Set(), html("p.note")];
  const isNew = ({ sides }) => seen.size < seen.add(sides.map(({ node }) => node.id).join()).size;
  const load = async (cursor) => {
    const deadline = performance.now() + PATIENCE_MS;
    let page = { cursor };
    let found;
    do {
      page = await inspect("conflicts", { world: at.world, cursor: page.cursor });
      found = page.conflicts.filter(isNew);
    } while (!found.length && page.cursor && performance.now() < deadline);
    const whole = format.counted(page.timelines, "timeline");
    const part = page.left ? `the newest ${format.number(page.timelines - page.left)} of ${whole}` : whole;
    fill(progress, `${format.counted(seen.size, "conflict")} found in ${part}.`);
    return { items: found.map((each) => conflict(at, each)), cursor: page.cursor };
  };
  const content = await paged(html("ul.cases"), "Look further", load);
  return content ? [progress, content] : empty("No open conflicts", "No two facts that hold now disagree.");
}

function conflict(at, { sides, count }) {
  const { world } = at;
  const { id, fact } = sides.find(({ node }) => node.fact).node;
  const item = html("li");
  const side = ({ node, sources }) =>
    html(
      "div.option",
      html(
        "a.claim",
        { href: linkTo(world, node) },
        html("bdi", format.cut(node.fact ? format.value(node.fact.value) : node.text, 200)),
      ),
      node.fact && node.fact.predicate !== fact.predicate && html("p.note", format.cut(node.text, 200)),
      byline(world, node),
      html(
        "ul.rows",
        sources.map((source) => memoryRow(world, source)),
      ),
      html(
        "div.actions",
        action(
          at,
          item,
          "Retract: it never was true",
          "retract",
          node.id,
          ["Retracted ", html("bdi", format.cut(node.text, 200))],
          true,
        ),
        action(
          at,
          item,
          "Retire: it has ended",
          "retire",
          node.id,
          ["Retired ", html("bdi", format.cut(node.text, 200))],
          true,
        ),
      ),
    );
  const href = address("timeline", world, { id, predicate: fact.predicate });
  return fill(
    item,
    html("h3", html("bdi", fact.subject), html("code", fact.predicate), html("a", { href }, "Timeline")),
    html("div.options", sides.map(side)),
    count > sides.length && html("p.note", `And ${format.number(count - sides.length)} more sides.`),
  );
}

function merges(at) {
  const name = (entity) => [
    html("a.claim", { href: address("graph", at.world, { id: entity.id }) }, html("bdi", entity.name)),
    entity.kind && badge(entity.kind),
  ];
  const proposal = ({ id, source, target, tier, score }) => {
    const item = html("li.merge");
    const pair = () => [html("bdi", source.name), " and ", html("bdi", target.name)];
    return fill(
      item,
      html("div.pair", name(source), html("span", "may be"), name(target), badge(`${tier} ${score.toFixed(2)}`)),
      html(
        "div.actions",
        action(at, item, "Merge", "accept_merge", id, ["Merged ", pair()]),
        action(at, item, "Keep apart", "reject_merge", id, ["Kept apart ", pair()]),
      ),
    );
  };
  const load = async (cursor) => {
    const page = await inspect("merges", { world: at.world, cursor });
    return { items: page.merges.map(proposal), cursor: page.cursor };
  };
  return paged(
    html("ul.cases"),
    "More proposals",
    load,
    empty("No merge proposals", "Names that are alike show up here."),
  );
}

// A button that writes, and then puts the outcome in the item's place. What cannot be undone takes a second click.
function action({ world, store }, item, label, verb, id, done, isFinal = false) {
  const onclick = async () => {
    if (isFinal && !button.classList.contains("danger")) {
      fill(button, `Confirm: ${verb} for good`).classList.add("danger");
      return;
    }
    const buttons = item.querySelectorAll("button");
    for (const each of buttons) each.disabled = true;
    try {
      const { tx } = await call(verb, { world, id });
      // A conflict with three sides is still open, and a merge can start one.
      const again = html("button", { type: "button", onclick: () => go(location.hash) }, "Look again");
      const outcome = html(
        "p.outcome",
        { role: "status", tabindex: -1 },
        badge(`tx ${tx}`, "good"),
        html("span", done),
        again,
      );
      fill(item, outcome);
      outcome.focus();
    } catch (error) {
      for (const each of buttons) each.disabled = false;
      item.querySelector(".failure")?.remove();
      item.append(failure(error));
    }
  };
  const onblur = () => fill(button, label).classList.remove("danger");
  const state = store.read_only && { disabled: true, "aria-describedby": "read-only", title: store.read_only };
  const button = html("button", { type: "button", onclick, onblur, ...state }, label);
  return button;
}
