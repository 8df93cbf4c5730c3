// For an operator: a standby's lag, the background work, and what each tenant uses.

import { address } from "../address.js";
import { html } from "../dom.js";
import * as format from "../format.js";
import { badge, card, empty, heading, later, paged, properties } from "../parts.js";
import { call } from "../server.js";

const TENANTS = 50;

export async function server({ store }) {
  const top = heading("Server", "What the store is doing behind your calls.");
  if (store.top.length) return [top, card(null, empty("This is about the whole store", "Use a token for the root world."))];
  const stats = await call("store/stats");
  const job = ([name, { state, last_ran, error }]) =>
    row([name, error ? [badge("failed", "bad"), " ", error] : state, last_ran ? format.time(last_ran) : "never"]);
  return [
    top,
    stats.standby && card(["Standby", html("small", `epoch ${stats.epoch}`)], standby(stats.standby)),
    card(
      "Background work",
      stats.expiry_held && html("p.notice", stats.expiry_held),
      table(["Job", "State", "Last ran"], html("tbody", Object.entries(stats.jobs).map(job))),
    ),
    card("Tenants", later(html("div"), tenants())),
  ];
}

function standby({ lag_s, lag_commits, error }) {
  return properties({
    Behind: lag_s === null ? "It has not caught up yet." : `${lag_s.toFixed(1)} seconds`,
    Lacks: format.counted(lag_commits, "commit"),
    Problem: error,
  });
}

async function tenants() {
  const all = (await call("store/tenants")).toSorted((one, other) => other.stored_bytes - one.stored_bytes);
  if (!all.length) return empty("No tenants", "Make one with ", html("code", "worlddb create-tenant"), ".");
  const tenant = ({ name, state, memories, stored_bytes, max_bytes, calls, refusals }) =>
    row([
      [html("a", { href: address("worlds", [name]) }, html("bdi", name)), state !== "active" && badge(state, "warn")],
      format.number(memories),
      format.bytes(stored_bytes) + (max_bytes === null ? "" : ` of ${format.bytes(max_bytes)}`),
      format.number(calls),
      format.number(refusals),
    ]);
  const load = async (first) => {
    const end = (first ?? 0) + TENANTS;
    return { items: all.slice(first ?? 0, end).map(tenant), cursor: end < all.length ? end : null };
  };
  const [body, more] = await paged(html("tbody"), "More tenants", load);
  return [table(["Tenant", "Memories, with past ones", "Stored", "Calls", "Refused"], body), more];
}

const row = (cells, kind = "td") => html("tr", cells.map((cell) => html(kind, cell)));
const table = (titles, body) => html("div.scroll", html("table", html("thead", row(titles, "th")), body));
