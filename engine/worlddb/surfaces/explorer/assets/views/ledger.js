// The ledger's head, its latest commits, and verify.

import { address, worldOf } from "../address.js";
import { fill, html } from "../dom.js";
import * as format from "../format.js";
import { badge, card, empty, failure, hash, heading, linkTo, paged } from "../parts.js";
import { call, inspect } from "../server.js";

const PLURALS = { entity: "entities", summary: "summaries" };
// It outlasts the drawing of the view, which each new commit brings.
let lastReport = () => null;

export async function ledger({ store }) {
  const about = "Every write is a commit, and the head is a Merkle root over them all.";
  const head = await call("store/head");
  const top = card(["Head", html("small", `tx ${format.number(head.tx)}`)], html("code.root", head.root));
  if (store.top.length) {
    const why = empty(
      "The commits are about the whole store",
      "To see them, and to verify, use a token for the root world.",
    );
    return [heading("Ledger", about), top, card(null, why)];
  }
  const load = async (tx) => {
    const page = await inspect("commits", { tx });
    const next = page.at(-1)?.commit.tx - 1;
    return { items: page.map(commit), cursor: next > 0 ? next : null };
  };
  const [stats, commits] = await Promise.all([
    call("store/stats"),
    paged(html("ol.commits"), "Earlier commits", load, empty("Nothing has been written yet")),
  ]);
  const figure = (label, value) => html("div.card", html("span", label), html("b", value));
  top.append(html("div.report", { "aria-live": "polite" }, lastReport()));
  return [
    heading(
      "Ledger",
      about,
      html("button.primary", { type: "button", onclick: (event) => verify(event.target, top.lastChild, head.tx) }, "Verify"),
    ),
    html(
      "div.figures",
      figure("Commits", format.number(stats.tx)),
      figure("Memories, with past ones", format.number(stats.nodes)),
      figure("Worlds", format.number(stats.worlds)),
      figure("On disk", format.bytes(stats.ledger_bytes + stats.index_bytes)),
    ),
    top,
    card("Latest commits", commits),
  ];
}

async function verify(button, report, tx) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  fill(report, html("p.outcome", "Checking the whole store against its log. A large one takes minutes."));
  try {
    const { ok, problems } = await call("store/verify");
    const said = () =>
      ok
        ? [badge("verified", "good"), `The store agrees with its log, up to commit ${format.number(tx)}.`]
        : [badge("damaged", "bad"), "Verify found:"];
    lastReport = () => [html("p.outcome", said()), problems.map((message) => failure({ message }))];
    fill(report, lastReport());
  } catch (error) {
    fill(report, failure(error));
  }
  button.ariaDisabled = null;
}

function commit({ commit: { tx, recorded_at, changes }, root, added, is_cut }) {
  const counts = Object.entries(added).map(([kind, count]) => format.counted(count, kind, PLURALS[kind]));
  const rest = is_cut && html("li.note", counts.length ? `… and more: ${counts.join(", ")} in all` : "… and more");
  return html(
    "li",
    html("div", html("b", `tx ${format.number(tx)}`), html("span", format.time(recorded_at)), hash(root)),
    html("ul", changes.length ? changes.map(change) : html("li.note", "Bookkeeping"), rest),
  );
}

function change(made) {
  const { kind, of, node, details } = made;
  const world = made.world === null ? null : worldOf(made);
  const what = node
    ? html("a", { href: linkTo(world, node) }, html("bdi", format.cut(node.text, 160)))
    : html("bdi", details.predicate ?? details.name ?? (of === "world" ? world?.join(" / ") : proposed(details)));
  const href = details.target && world && details.type !== "contains" && address("memory", [], { id: details.target });
  const target = href && html("a.target", { href, "aria-label": "The edge's target" }, "→ ", hash(details.target));
  const tone = { added: "good", retired: "warn", retracted: "bad", erased: "bad" }[kind];
  return html("li", badge(kind, tone), html("span.of", details.type ?? of), what, target);
}

const proposed = ({ tier, score }) => tier && `A merge, by ${tier} ${score.toFixed(2)}`;
