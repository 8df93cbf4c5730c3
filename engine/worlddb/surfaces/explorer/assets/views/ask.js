// A question, the pack that recall gives for it, the gate's reason, and each lane's part.

import { address, go } from "../address.js";
import { html } from "../dom.js";
import { filterFields, filtersOf, isFiltered } from "../filters.js";
import * as format from "../format.js";
import { badge, card, empty, failure, field, form, heading, later, linkTo, marked, memoryRow, properties } from "../parts.js";
import { call, inspect } from "../server.js";

const SHOWN_BY_LANE = 3;
const SIGNALS = {
  cosine: "Closest meaning",
  first_cosine: "Meaning of the best hit",
  coverage: "Words that one hit covers",
  known_words: "Words that the world knows",
  on_date: "A matching date",
  other_speaker: "Said by someone else",
  lead: "The best hit's lead",
  unknown_subject: "An unknown name",
  unsaid_name: "A name that the user never said",
  background: "Meaning shared with any memory",
  known_of_others: "Known only of others",
};

export async function ask({ world, options }) {
  const top = [
    heading("Ask", "Recall gives cited evidence, or refuses. No model writes an answer."),
    box(world, options),
  ];
  if (!options.question?.trim()) {
    return [top, card(null, empty("Ask this world something", "You will see the evidence, and how it was chosen."))];
  }
  let recall, asked;
  try {
    const times = { valid_at: format.moment(options.valid_at), known_at: format.knownAt(options.known_at) };
    asked = { world, ...times, ...filtersOf(options) };
    recall = await call("recall", {
      ...asked,
      question: options.question,
      max_tokens: Number(options.max_tokens ?? 2000),
      strictness: Number(options.strictness ?? 0.5),
    });
  } catch (error) {
    if (error.status !== 400) throw error;
    return [top, failure(error)];
  }
  const { trace } = recall;
  const wanted = Object.values(trace.lanes ?? {})
    .flatMap((found) => found.slice(0, SHOWN_BY_LANE))
    .map(({ id }) => id);
  const found = await inspect("nodes", { world, ids: [...new Set([...wanted, ...(trace.ambiguous ?? [])])] });
  const nodes = new Map(found.map(({ node }) => [node.id, node]));
  const answer = pack(world, recall, nodes, options.question);
  const why = trace.lanes && html("div.columns", gate(recall), lanes(world, recall, nodes));
  return [
    top,
    recall.reason ? html("div.columns", answer, nearest({ ...asked, query: options.question })) : answer,
    why && html("details.why", html("summary", "How this was decided"), why),
  ];
}

export async function profile({ world, options }) {
  const name = html("input", { name: "subject", value: options.subject, "aria-label": "Name" });
  name.placeholder = "A name, or nothing for this world's user";
  const top = [
    heading("Profile", "What matters most about someone, with its evidence."),
    form("bar", (given) => go(address("profile", world, given)), name, html("button.primary", "Show")),
  ];
  return [top, pack(world, await call("profile", { world, subject: options.subject?.trim() || null }), new Map(), "")];
}

function nearest(body) {
  const rows = (hits) =>
    hits.length ? html("ul.rows", hits.map((hit) => memoryRow(body.world, hit))) : html("p.note", "Nothing.");
  const note = html("p.note", "These are the nearest memories. They may not answer the question.");
  return card("A plain search", note, later(html("div"), call("search", { ...body, k: 5 }).then(rows)));
}

function box(world, options) {
  const input = (name, more) => html("input", { name, value: options[name], autocomplete: "off", ...more });
  const isSet = ["max_tokens", "strictness", "valid_at", "known_at"].some((name) => name in options) || isFiltered(options);
  const question = { placeholder: "What would you like to recall?", "aria-label": "Question", required: true };
  return form(
    "question",
    (given) => go(address("ask", world, given)),
    html("div.bar", input("question", { ...question, "data-focus": true }), html("button.primary", "Recall")),
    html(
      "details",
      { open: isSet },
      html("summary", "Options"),
      html(
        "div.fields",
        field("Budget in tokens", input("max_tokens", { type: "number", min: 1, placeholder: "2000" })),
        field("Strictness", input("strictness", { type: "number", min: 0, max: 1, step: "any", placeholder: "0.5" })),
        field("True at", input("valid_at", { placeholder: "now, or 2025-03-15" })),
        field("Known at", input("known_at", { placeholder: "now, a time or a tx" })),
        filterFields(options),
      ),
    ),
  );
}

// The quote with its cuts shown and its most telling sentence marked, and where that lies in the whole text.
function quoted({ text, quote }, question) {
  const words = question.toLowerCase().match(/[\p{L}\p{N}]{3,}/gu) ?? [];
  const weight = ({ segment }) => words.reduce((sum, word) => sum + word.length * segment.toLowerCase().includes(word), 0);
  const sentences = [...new Intl.Segmenter(undefined, { granularity: "sentence" }).segment(quote)];
  const isPart = sentences.length > 1 || (sentences.length > 0 && quote.trim() !== text.trim());
  const best = isPart && sentences.reduce((one, other) => (weight(other) > weight(one) ? other : one));
  const { index = 0, segment = "" } = best && weight(best) ? best : {};
  const [whole, shown] = [text.trim(), quote.trim()];
  const isStart = whole.startsWith(shown);
  const isEnd = isStart ? whole === shown : whole.endsWith(shown);
  const passage = segment.trimEnd() || (whole === shown ? "" : shown);
  const from = passage ? text.indexOf(passage) : -1;
  return {
    text: [!isStart && "… ", marked(quote, index, index + segment.trimEnd().length), !isEnd && " …"],
    link: from < 0 ? null : { from, to: from + passage.length },
  };
}

function pack(world, recall, nodes, question) {
  const lacking = recall.reason ? "Nothing here mentions " : "The evidence does not mention ";
  const unmatched = recall.unmatched.length > 0 && html("p.note", lacking, html("bdi", recall.unmatched.join(", ")), ".");
  if (recall.reason) {
    const sides = [...recall.conflicts, ...(recall.trace.ambiguous ?? []).flatMap((id) => nodes.get(id) ?? [])];
    return card(
      "No answer",
      html("p.verdict", { title: recall.reason }, format.REASONS[recall.reason]),
      unmatched,
      sides.length > 0 &&
        html(
          "ul.rows",
          sides.map((node) => memoryRow(world, node)),
        ),
      recall.conflicts.length > 0 &&
        html("div.more", html("a.button", { href: address("review", world) }, "Settle it")),
    );
  }
  const row = (node) => {
    const after = [
      node.outdated && badge("outdated", "warn"),
      node.followed_by && badge(`followed by ${node.followed_by}, which may replace it`, "warn"),
      node.repeats > 1 && badge(`said ${format.number(node.repeats)} times`),
    ];
    return memoryRow(world, node, { before: html("span.citation", node.citation), after, ...quoted(node, question) });
  };
  const size = [
    format.counted(recall.tokens, "token"),
    recall.omitted > 0 && `, ${format.number(recall.omitted)} left out`,
  ];
  return card(
    ["The evidence", html("small", size)],
    html("ol.rows.pack", recall.evidence.map(row)),
    unmatched,
    html("details", html("summary", "As a model would read it"), html("pre", recall.text)),
  );
}

function gate({ trace }) {
  const read = `${format.memories(trace.eligible)} passed the filter, as of tx ${trace.tx}.`;
  if (!trace.gate) return card("The gate", html("p.note", `It was not reached. ${read}`));
  const { supported, stated, score, threshold, signals } = trace.gate;
  const figures = `${score.toFixed(2)} against a threshold of ${threshold.toFixed(2)}`;
  let reason = `The best hits score ${figures}.`;
  if (stated)
    reason = `The question names the subject and predicate of ${format.counted(stated, "fact")}, so the ledger decides.`;
  else if (trace.gate.verbatim) reason = "A memory has the question word for word.";
  else if (!supported && signals.unsaid_name) reason = "The question has a name that the user never said.";
  else if (!supported && signals.unknown_subject)
    reason = "The question is about a name that this world has never heard.";
  else if (!supported && score >= threshold) reason = "No hit shares a word with the question.";
  if (trace.verified === false) reason += " The verifier then refused the pack.";
  const shown = Object.entries(signals).filter(([name]) => name !== "bias");
  const signal = ([name, value]) => [
    SIGNALS[name] ?? name,
    [html("meter", { value, "aria-hidden": "true" }), value.toFixed(2)],
  ];
  return card(
    ["The gate", supported ? badge("passed", "good") : badge("refused", "warn")],
    html("p.note", `${reason} ${read}`),
    html("div.signals", properties(Object.fromEntries(shown.map(signal)))),
  );
}

function lanes(world, { trace, evidence }, nodes) {
  const citations = new Map(evidence.map((node) => [node.id, node.citation]));
  const hit = ({ id, score }) =>
    html(
      "li",
      html(
        "a",
        { href: linkTo(world, nodes.get(id)) },
        html("span.score", score?.toFixed(2)),
        html("bdi", format.cut(nodes.get(id).text, 100)),
        citations.has(id) && html("span.citation", citations.get(id)),
      ),
    );
  const lane = ([name, found]) => {
    const packed = found.filter(({ id }) => citations.has(id)).length;
    const part = found.length ? evidence.length > 0 && `${packed} of its best ${found.length} packed` : "found nothing";
    const title = html("h3", html(`span.dot.${name}`), name, html("small", part));
    return html("div.lane", title, html("ol", found.slice(0, SHOWN_BY_LANE).map(hit)));
  };
  const out = Object.entries(Object.groupBy([...trace.removed, ...trace.dropped], ({ reason }) => reason));
  const left = out.map(([reason, items]) => `${reason} (${format.number(items.length)})`).join(", ");
  const all = Object.entries(trace.lanes);
  return all.length > 0 && card("The lanes", all.map(lane), left && html("p.note", `Left out: ${left}.`));
}
