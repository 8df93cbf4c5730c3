// What waits for a decision: memories in conflict, and proposals that two entities are one.

import { action } from "../actions.js";
import { address, go } from "../address.js";
import { fill, html } from "../dom.js";
import * as format from "../format.js";
import { badge, byline, card, empty, heading, later, linkTo, memoryRow, paged } from "../parts.js";
import { call, inspect } from "../server.js";

// How long one click looks for conflicts, before it says how far it got.
const PATIENCE_MS = 1000;
const DECIDED = { ACCEPTED: "Accepted merges", UNDONE: "Undone merges", REJECTED: "Pairs kept apart" };

export function review(at) {
  // Loaded when it is opened, since finding them reads every proposal.
  const decided = (status) => {
    const list = html("div");
    const ontoggle = (event) => event.target.open && later(list, merges(at, status));
    return html("details", { ontoggle }, html("summary", DECIDED[status]), list);
  };
  return [
    heading("Review", "Each decision is a new commit. What was believed before stays in the ledger."),
    at.store.read_only && html("p.notice", html("b", "Nothing can be settled here. "), at.store.read_only),
    card("Conflicts", later(html("div"), conflicts(at))),
    card("Merge proposals", later(html("div"), merges(at, "PENDING")), Object.keys(DECIDED).map(decided)),
  ];
}

async function conflicts(at) {
  const progress = html("p.note");
  let count = 0;
  const load = async (cursor) => {
    const deadline = performance.now() + PATIENCE_MS;
    let page = { cursor };
    do page = await inspect("conflicts", { world: at.world, cursor: page.cursor });
    while (!page.conflicts.length && page.cursor && performance.now() < deadline);
    count += page.conflicts.length;
    const rest = ` so far, with ${format.counted(page.left, "more place")} to look`;
    fill(progress, `${format.counted(count, "conflict")} found${page.left ? rest : ""}.`);
    return { items: page.conflicts.map((each) => conflict(at, each)), cursor: page.cursor };
  };
  const content = await paged(html("ul.cases"), "Look further", load);
  return content ? [progress, content] : empty("No open conflicts", "Nothing that holds now is in dispute.");
}

function conflict(at, { sides, count, is_edge }) {
  const { world } = at;
  const item = html("li");
  const side = ({ node, sources }) => {
    const ending = (label, verb, past) => {
      const write = () => inspect("settle", { world, id: node.id, retracts: verb === "retract" });
      return action(at, item, { label, confirm: `${verb} for good`, write }, ({ tx }) =>
        replacing(item, outcome(tx, [past, " ", html("bdi", format.cut(node.text, 200))])),
      );
    };
    const claim = is_edge ? node.text : format.value(node.fact.value);
    return html(
      "div.option",
      html("a.claim", { href: linkTo(world, node) }, html("bdi", format.cut(claim, 200))),
      byline(world, node),
      html(
        "ul.rows",
        sources.map((source) => memoryRow(world, source)),
      ),
      html(
        "div.actions",
        ending("Retract: it never was true", "retract", "Retracted"),
        ending("Retire: it has ended", "retire", "Retired"),
      ),
    );
  };
  const { id, fact } = sides[0].node;
  const title = is_edge
    ? ["Linked by", html("code", "contradicts")]
    : [
        html("bdi", fact.subject),
        html("code", fact.predicate),
        html("a", { href: address("timeline", world, { id, predicate: fact.predicate }) }, "Timeline"),
      ];
  return fill(
    item,
    html("h3", title),
    html("div.options", sides.map(side)),
    count > sides.length && html("p.note", `And ${format.number(count - sides.length)} more sides.`),
  );
}

function merges(at, status) {
  const load = async (cursor) => {
    const page = await inspect("merges", { world: at.world, status, cursor });
    return { items: page.merges.map((each) => proposal(at, each)), cursor: page.cursor };
  };
  const nothing =
    status === "PENDING"
      ? empty("No merge proposals", "Names that are alike show up here.")
      : html("p.note", "There are none here.");
  return paged(html("ul.cases"), status === "PENDING" ? "More proposals" : "More merges", load, nothing, { key: status });
}

function proposal(at, { id, source, target, tier, score, status }) {
  const item = html("li.merge");
  const name = (entity) => [
    html("a.claim", { href: address("graph", at.world, { id: entity.id }) }, html("bdi", entity.name)),
    entity.kind && badge(entity.kind),
  ];
  const decide = (label, verb, past, next) =>
    action(at, item, { label, write: () => call(verb, { world: at.world, id }) }, ({ tx }) =>
      replacing(item, outcome(tx, [past, " ", html("bdi", source.name), " and ", html("bdi", target.name)], next?.())),
    );
  const merge = (label) => decide(label, "accept_merge", "Merged", undo);
  const undo = () => decide("Undo the merge", "undo_merge", "Parted", () => merge("Merge again"));
  const apart = () => decide("Keep apart", "reject_merge", "Kept apart", () => merge("Merge after all"));
  const relation = html("span", { PENDING: "may be", ACCEPTED: "is" }[status] ?? "is not");
  const choices = { PENDING: () => [merge("Merge"), apart()], ACCEPTED: undo }[status] ?? (() => merge("Merge"));
  return fill(
    item,
    html("div.pair", name(source), relation, name(target), badge(`${tier} ${score.toFixed(2)}`)),
    html("div.actions", choices()),
  );
}

function outcome(tx, done, next) {
  // A conflict with three sides is still open, and a merge can start one.
  const again = html("button", { type: "button", onclick: () => go(location.hash) }, "Look again");
  const said = [badge(`tx ${format.number(tx)}`, "good"), html("span", done)];
  return html("p.outcome", { role: "status", tabindex: -1 }, said, html("span.actions", next, again));
}

const replacing = (item, content) => fill(item, content).firstChild.focus();
