// A subject's timeline, with a control for each time axis, and what `state` says where they cross.

import { address } from "../address.js";
import { fill, html } from "../dom.js";
import { chooser, entityHeading } from "../entities.js";
import * as format from "../format.js";
import { badge, card, empty, later, memoryRow } from "../parts.js";
import { call, inspect } from "../server.js";
import { fitting, plot } from "./timeline-plot.js";

export async function timeline(at) {
  const { world, options } = at;
  if (!options.id) return chooser(at, "Timeline", "What was true of a subject, and when the store learnt it.");
  const subject = await inspect("subject", { world, id: options.id });
  const [{ id }, predicate] = [subject.entity, options.predicate ?? subject.predicates[0]];
  const top = entityHeading(at, subject);
  if (!predicate) return [top, card(null, empty("No fact has this subject", "Its graph shows what refers to it."))];
  const tab = (name) => {
    const href = address("timeline", world, { id, predicate: name });
    return html("a", { href, "aria-current": name === predicate && "true" }, html("bdi", name));
  };
  const tabs = html("nav.tabs", { "aria-label": "Predicates" }, subject.predicates.map(tab));
  const page = { id, predicate, until: options.until, tx: options.tx };
  const body = { world, id, predicate, valid_at: page.until, known_at: format.knownAt(page.tx) };
  const found = await inspect("beliefs", body);
  if (!found.beliefs.length) return [top, tabs, card(null, empty("Nothing was believed of this"))];
  const beliefs = found.beliefs.slice(0, fitting(found.beliefs));
  const earlier = beliefs.length < found.beliefs.length ? beliefs.at(-1).tx - 1 : found.earlier;
  const since = beliefs.find((belief) => belief.since)?.since;
  const link = (label, more) => html("a.button", { href: address("timeline", world, { ...page, ...more }) }, label);
  const pages = [
    since && html("span.note", "Only the assertions that start last are drawn."),
    earlier && link("Earlier commits", { tx: earlier }),
    since && link("Earlier periods", { until: new Date(Date.parse(since) - 1).toISOString() }),
    (page.tx || page.until) && link("Back to the latest", { tx: null, until: null }),
  ].filter(Boolean);
  return [top, tabs, crossing(at, subject.entity, page, beliefs.toReversed(), pages)];
}

function crossing({ world, options }, entity, page, beliefs, pages) {
  const choose = (validAt, knownAt) => {
    valid.value = validAt ?? valid.value;
    known.value = knownAt ?? known.value;
    history.replaceState(
      null,
      "",
      address("timeline", world, { ...page, valid_at: valid.value, known_at: known.value }),
    );
    update();
  };
  const chart = plot(beliefs, page.until, choose);
  const typed = (label, value, placeholder) =>
    html("input", { "aria-label": label, value, placeholder, onchange: () => choose() });
  const valid = typed("True at", options.valid_at ?? page.until, "now");
  const known = typed("Known at", options.known_at ?? page.tx, "now");
  const slider = (label, max, slide) =>
    html("input", {
      type: "range",
      "aria-label": `${label}, slider`,
      max,
      oninput: (event) => slide(Number(event.target.value)),
    });
  const validSlider = slider("True at", 100, (step) => choose(chart.timeAt(step / 100)));
  const knownSlider = slider("Known at", beliefs.length - 1, (place) => choose(null, beliefs[place].tx));
  const answer = html("div.answer", { "aria-live": "polite" });
  let asked = 0;

  function update() {
    const [validAt, knownAt] = [valid.value.trim() || new Date().toISOString(), format.knownAt(known.value.trim())];
    const isKnown = ({ tx, recorded_at }) =>
      knownAt === null ||
      (typeof knownAt === "number" ? tx <= knownAt : Date.parse(recorded_at) <= format.instant(knownAt));
    const place = beliefs.findLastIndex(isKnown);
    const share = chart.point(format.instant(validAt), place);
    // Rounding to a day would otherwise pull the slider back from under the arrow keys.
    if (document.activeElement !== validSlider) validSlider.value = 100 * share;
    knownSlider.value = place;
    const body = { world, subject: entity, predicate: page.predicate, valid_at: validAt, known_at: knownAt };
    const [turn, shown] = [++asked, html("div")];
    const loading = call("state", body);
    later(
      shown,
      loading.then((state) => verdict(world, state)),
    );
    loading.catch(() => {}).then(() => turn === asked && fill(answer, shown));
  }

  update();
  const control = (label, about, ...inputs) => html("div.control", html("span", html("b", label), about), inputs);
  const controls = html(
    "div.controls",
    control("True at", "a time in the world", validSlider, valid),
    control("Known at", "a tx, or a time", knownSlider, known),
  );
  return [
    card(null, chart.element, controls, pages.length > 0 && html("div.more", pages)),
    card("At that point", answer),
  ];
}

function verdict(world, state) {
  const said = state.reason
    ? [
        badge(state.reason, "warn"),
        state.reason === "NO_EVIDENCE" ? "Nothing was known to hold." : format.REASONS[state.reason],
      ]
    : [badge(state.status, "good"), html("bdi", format.cut(state.values.map(format.value).join(", "), 300))];
  const nodes = [...state.evidence, ...state.conflicts];
  return [
    html("p.verdict", said),
    html(
      "ul.rows",
      nodes.slice(0, 20).map((node) => memoryRow(world, node)),
    ),
    nodes.length > 20 && html("p.note", `And ${format.number(nodes.length - 20)} more.`),
  ];
}
