// A subject's timeline, with a control for each time axis, and what `state` says where they cross.

import { address } from "../address.js";
import { fill, html } from "../dom.js";
import { chooser, entityHeading } from "../entities.js";
import * as format from "../format.js";
import { badge, card, empty, failure, later, memoryRow, pageLink } from "../parts.js";
import { inspect } from "../server.js";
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
    return html("a", { href, "aria-current": name === predicate && "true", "data-keep": `tab ${name}` }, html("bdi", name));
  };
  const tabs = html("nav.tabs", { "aria-label": "Predicates" }, subject.predicates.map(tab));
  const page = { id, predicate, until: options.until, tx: options.tx };
  const body = { world, id, predicate, valid_at: page.until, known_at: format.knownAt(page.tx) };
  const found = await inspect("beliefs", body);
  if (!found.beliefs.length) return [top, tabs, card(null, empty("Nothing was believed of this"))];
  const beliefs = found.beliefs.slice(0, fitting(found.beliefs));
  const earlier = beliefs.length < found.beliefs.length ? beliefs.at(-1).tx - 1 : found.earlier;
  const since = beliefs.find((belief) => belief.since)?.since;
  const link = (label, more) => pageLink(label, address("timeline", world, { ...page, ...more }));
  const pages = [
    since && html("span.note", "Only the assertions that start last are drawn."),
    earlier && link("Earlier commits", { tx: earlier }),
    since && link("Earlier periods", { until: new Date(Date.parse(since) - 1).toISOString() }),
    (page.tx || page.until) && link("Back to the latest", { tx: null, until: null }),
  ].filter(Boolean);
  return [top, tabs, plotWithControls(at, page, beliefs.toReversed(), pages)];
}

function plotWithControls({ world, options }, page, beliefs, pages) {
  const choose = (validAt, knownAt) => {
    valid.value = validAt ?? valid.value;
    known.value = knownAt ?? known.value;
    history.replaceState(
      history.state,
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
      disabled: max === 0,
      oninput: (event) => slide(Number(event.target.value)),
    });
  const validSlider = slider("True at", 100, (step) => choose(chart.timeAt(step / 100)));
  const knownSlider = slider("Known at", beliefs.length - 1, (place) => choose(null, beliefs[place].tx));
  const answer = html("div.answer", { "aria-live": "polite" });
  // A short period has no room for its name in the picture, and only a pointer can choose it there.
  const listed = (period) => {
    const onclick = () => choose(period.valid_from);
    const name = html("bdi", format.cut(format.value(period.value), 200));
    return html("li", html("button", { type: "button", onclick }, name, html("small", format.span(period))));
  };
  const periods = html("ol.periods");
  let wanted, listedPlace;

  function update() {
    const [validAt, knownAt] = [format.moment(valid.value.trim() || "now"), format.knownAt(known.value)];
    const isKnown = ({ tx, recorded_at }) =>
      knownAt === null ||
      (typeof knownAt === "number" ? tx <= knownAt : Date.parse(recorded_at) <= format.instant(knownAt));
    const place = beliefs.findLastIndex(isKnown);
    const share = chart.point(format.instant(validAt), place);
    // Rounding to a day would otherwise pull the slider back from under the arrow keys.
    if (document.activeElement !== validSlider) validSlider.value = 100 * share;
    knownSlider.value = place;
    if (place !== listedPlace) fill(periods, beliefs[place]?.periods.map(listed));
    listedPlace = place;
    const body = { world, id: page.id, predicate: page.predicate, valid_at: validAt, known_at: knownAt };
    wanted = body;
    if (!answer.ariaBusy) later(answer, ask());
  }

  // One call at a time, and then only for where the controls are by now: a slider sends many positions.
  async function ask() {
    for (;;) {
      const body = wanted;
      const content = await inspect("point", body).then((state) => verdict(world, state), failure);
      if (body === wanted) return content;
    }
  }

  update();
  const control = (label, about, ...inputs) => html("div.control", html("span", html("b", label), about), inputs);
  const controls = html(
    "div.controls",
    control("True at", "a time in the world", validSlider, valid),
    control("Known at", "a tx, or a time", knownSlider, known),
  );
  return [
    card(
      null,
      chart.element,
      controls,
      pages.length > 0 && html("div.more", pages),
      html("details", html("summary", "The chosen row's periods, as a list"), periods),
    ),
    card("At that point", answer),
  ];
}

function verdict(world, state) {
  const rest = state.count - state.nodes.length;
  return [
    html("p.verdict", words(state)),
    html(
      "ul.rows",
      state.nodes.map((node) => memoryRow(world, node)),
    ),
    rest > 0 && html("p.note", `And ${format.number(rest)} more.`),
  ];
}

function words({ status, reason, values, count }) {
  if (!status) return [`${format.counted(count, "fact")} hold`, html("small", "Too many to put to the gate here.")];
  if (!reason) return [badge(status, "good"), html("bdi", format.cut(values.map(format.value).join(", "), 300))];
  return [badge(reason, "warn"), reason === "NO_EVIDENCE" ? "Nothing was known to hold." : format.REASONS[reason]];
}
