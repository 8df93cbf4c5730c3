// Draws beliefs on both time axes: valid time runs across, and the commits that changed the belief run down.

import { html, plain, svg } from "../dom.js";
import * as format from "../format.js";

const [WIDTH, LEFT, RIGHT, TOP] = [1000, 165, 12, 34];
const [BAR, GAP, PADDING, CHARACTER] = [26, 4, 10, 7.2];
const [COLOURS, ROWS] = [6, 16];
const DAY = 86_400_000;

// `beliefs` is oldest first. A click calls `choose` with a time and a tx.
export function plot(beliefs, until, choose) {
  const [first, last] = extent(beliefs, until);
  const shareOf = (time) => Math.min(Math.max((time - first) / (last - first), 0), 1);
  const x = (time) => LEFT + shareOf(time) * (WIDTH - LEFT - RIGHT);
  const timeAt = (share) => {
    const iso = new Date(first + share * (last - first)).toISOString();
    return last - first > 100 * DAY ? iso.slice(0, 10) : `${iso.slice(0, 19)}Z`;
  };
  const colours = new Map();
  let bottom = TOP;

  const bands = beliefs.map((belief) => {
    const [top, rows] = [bottom, stack(belief.periods)];
    bottom += Math.max(1, ...rows.map((row) => row + 1)) * (BAR + GAP) - GAP + 2 * PADDING;
    const bar = (period, place) => {
      const name = format.value(period.value);
      if (!colours.has(name)) colours.set(name, colours.size % COLOURS);
      const [left, y] = [x(start(period)), top + PADDING + rows[place] * (BAR + GAP)];
      const width = Math.max(x(end(period)) - left - 1.5, 2);
      // A period that runs past the edge ends in a point.
      const tip = end(period) > last ? Math.min(9, width) : 0;
      const room = Math.floor((width - 14) / CHARACTER);
      const clashes = belief.single && belief.periods.some((other) => other !== period && overlap(other, period));
      return svg(
        `g.period.colour-${colours.get(name)}${clashes ? ".clash" : ""}`,
        svg("title", `${format.cut(name, 200)}, ${format.span(period)}${clashes ? ", in conflict" : ""}`),
        svg("path", { d: `M${left} ${y}h${width - tip}l${tip} ${BAR / 2}l${-tip} ${BAR / 2}H${left}z` }),
        room > 2 &&
          svg("text", { x: left + 9, y: y + 17.5 }, format.cut(plain(clashes ? `${name} · in conflict` : name), room)),
      );
    };
    const onclick = (event) => {
      const box = picture.getBoundingClientRect();
      const share = (((event.clientX - box.left) * WIDTH) / box.width - LEFT) / (WIDTH - LEFT - RIGHT);
      choose(share < 0 ? null : timeAt(Math.min(share, 1)), belief.tx);
    };
    return svg(
      "g.band",
      { onclick },
      svg("rect.ground", { x: 0, y: top, width: WIDTH, height: bottom - top, rx: 6 }),
      svg("text.tx", { x: 12, y: top + 20 }, `from tx ${format.number(belief.tx)}`),
      svg("text.faint", { x: 12, y: top + 35 }, format.time(belief.recorded_at)),
      belief.since &&
        svg(
          "path.undrawn",
          { d: `M${LEFT} ${top + PADDING + BAR / 2}H${x(Date.parse(belief.since))}` },
          svg("title", "Earlier periods, not drawn"),
        ),
      belief.periods.length
        ? belief.periods.map(bar)
        : svg("text.faint", { x: LEFT + 9, y: top + 27 }, "nothing holds"),
    );
  });

  const tick = ([time, label]) => [
    svg("line.grid", { x1: x(time), x2: x(time), y1: TOP - 6, y2: bottom }),
    svg("text.faint", { x: x(time), y: TOP - 13, "text-anchor": "middle" }, label),
  ];
  const cursor = svg("line.cursor", { y1: TOP - 6, y2: bottom });
  const picture = svg(
    "svg.plot",
    { viewBox: `0 0 ${WIDTH} ${bottom + 2}`, role: "img", "aria-label": "The periods believed from each commit" },
    svg("text.axis", { x: 12, y: TOP - 13 }, "known ↓   true →"),
    ticks(first, last)
      .filter(([time]) => shareOf(time) > 0.02 && shareOf(time) < 0.97)
      .map(tick),
    bands,
    cursor,
  );
  // Marks a time and a belief, and returns how far along the axis the time is.
  const point = (time, place) => {
    const at = Number.isNaN(time) ? last : time;
    bands.forEach((band, each) => band.classList.toggle("chosen", each === place));
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, x(at));
    return shareOf(at);
  };
  // Only a lone belief can have more rows than fit, and it would push the controls out of sight.
  return { element: html(beliefs.length > 1 ? "div.scroll" : "div.scroll.tall", picture), timeAt, point };
}

const start = (period) => Date.parse(period.valid_from);
const end = (period) => (period.valid_to ? Date.parse(period.valid_to) : Infinity);
const overlap = (one, other) => start(one) < end(other) && start(other) < end(one);

function extent(beliefs, until) {
  const times = beliefs
    .flatMap(({ periods }) => periods.flatMap((each) => [start(each), end(each)]))
    .filter(Number.isFinite);
  const [first, last] = times.length ? [Math.min(...times), Math.max(...times)] : [Date.now(), Date.now()];
  const length = last - first || 300 * DAY;
  if (until) return [first - 0.04 * length, Math.max(format.instant(until), first + 1000)];
  // The present is shown, unless it would squeeze all that happened into a corner.
  const isNear = last === first || Date.now() < last + 3 * length;
  const reach = isNear ? Math.max(last + 0.15 * length, Date.now()) : last + 0.25 * length;
  return [first - 0.04 * (reach - first), reach + 0.03 * (reach - first)];
}

// How many of the newest beliefs fit on a page. `beliefs` is newest first.
export function fitting(beliefs) {
  let rows = 0;
  // On a long timeline, one that lies wholly before the newest would stretch the axis until nothing could be read.
  const since = Date.parse(beliefs[0].since);
  const isFar = (periods) => periods.every((period) => start(period) < since);
  const unfit = beliefs.findIndex(
    ({ periods }) => (rows += 1 + Math.max(0, ...stack(periods))) > ROWS || (since && isFar(periods)),
  );
  return unfit < 0 ? beliefs.length : Math.max(1, unfit);
}

// The row of each period, so that those which overlap lie one under another.
function stack(periods) {
  const ends = [];
  return periods.map((period) => {
    const free = ends.findIndex((time) => time <= start(period));
    const row = free < 0 ? ends.length : free;
    ends[row] = end(period);
    return row;
  });
}

// At most about eight round times, each with its label.
function ticks(first, last) {
  const found = [];
  const least = (last - first) / 8;
  if (least > 14 * DAY) {
    const step = [1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 2400, 6000, 24_000].find(
      (each) => each * 31 * DAY >= least,
    );
    const timeOf = (month) => new Date(0).setUTCFullYear(0, month);
    for (
      let month = Math.floor((new Date(first).getUTCFullYear() * 12) / step) * step;
      timeOf(month) <= last;
      month += step
    ) {
      found.push([timeOf(month), new Date(timeOf(month)).toISOString().slice(0, step < 12 ? 7 : 4)]);
    }
    return found;
  }
  const seconds = [1, 5, 15, 60, 300, 900, 3600, 10_800, 21_600, 86_400, 172_800, 604_800, 1_209_600];
  const step = 1000 * seconds.find((each) => 1000 * each >= least);
  for (let time = Math.ceil(first / step) * step; time <= last; time += step) {
    const iso = new Date(time).toISOString().replace("T", " ");
    found.push([time, step >= DAY ? iso.slice(0, 10) : step >= 60_000 ? iso.slice(5, 16) : iso.slice(11, 19)]);
  }
  return found;
}
