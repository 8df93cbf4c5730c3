// The pieces that views share.

import { address, worldOf } from "./address.js";
import { fill, html } from "./dom.js";
import * as format from "./format.js";
import { remember, remembered } from "./place.js";

export function heading(title, about, ...actions) {
  return html("header.heading", html("div", html("h1", title), about && html("p", about)), actions);
}

export function card(title, ...content) {
  return html("section.card", title && html("h2", title), content);
}

export const empty = (title, ...advice) => html("div.empty", html("strong", title), html("p", advice));
export const failure = (error) => html("p.failure", { role: "alert" }, error.message);
export const badge = (text, tone = "quiet") => html(`span.badge.${tone}`, text);
export const hash = (digits) => html("code.hash", { title: digits }, digits.slice(0, 12));
// A link to another page of the same view, which keeps the keyboard's place.
export const pageLink = (label, href) => html("a.button", { href, "data-keep": label }, label);
export const field = (label, control) => html("label.field", html("span", label), control);

export function properties(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value != null && value !== false);
  return html(
    "dl.properties",
    given.map(([name, value]) => [html("dt", name), html("dd", value)]),
  );
}

// A form whose fields become options of the address.
export function form(name, submit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return html(`form.${name}`, { onsubmit }, content);
}

// Fills the element when its content comes, so that a slow part does not hold up the view.
export function later(element, loading) {
  element.setAttribute("aria-busy", "true");
  const show = (content) => fill(element, content).removeAttribute("aria-busy");
  loading.then(show, (error) => show(failure(error)));
  return element;
}

// `load(cursor)` gives `{items, cursor}`. Each page is added to the list, after a click on the button, and is there
// again when the reader comes back. A list that runs backward grows at its start.
export async function paged(list, label, load, whenEmpty, { key = label, isBackward = false } = {}) {
  const foot = html("div.more");
  let pages = 0;
  const add = async (cursor) => {
    const page = await load(cursor);
    if (isBackward) list.prepend(...page.items.toReversed());
    else list.append(...page.items);
    fill(foot, page.cursor != null && html("button", { type: "button", onclick: () => more(page.cursor) }, label));
    pages += 1;
    return page;
  };
  const more = async (cursor) => {
    const button = foot.firstChild;
    button.disabled = true;
    try {
      const { items } = await add(cursor);
      if (list.isConnected) remember({ pages: { ...remembered().pages, [key]: pages } });
      (items[0]?.querySelector("a, button") ?? foot.firstChild)?.focus();
    } catch (error) {
      button.disabled = false;
      fill(foot, button, failure(error));
    }
  };
  const wanted = remembered().pages?.[key] ?? 1;
  let { cursor } = await add(null);
  while (pages < wanted && cursor != null) ({ cursor } = await add(cursor));
  if (!list.firstChild && cursor == null) return whenEmpty;
  return isBackward ? [foot, list] : [list, foot];
}

export function linkTo(world, node, more) {
  return address(node.type === "entity" ? "graph" : "memory", world, { id: node.id, ...more });
}

export function marked(text, start, end) {
  return end > start ? [text.slice(0, start), html("mark", text.slice(start, end)), text.slice(end)] : text;
}

// Who, when and where. The world is named only if it is not the one in view.
export function byline(world, node) {
  const home = worldOf(node);
  return html(
    "div.byline",
    node.type !== "event" && badge(node.type, node.fact ? "accent" : "quiet"),
    (node.speaker ?? node.role) && html("bdi.who", node.speaker ?? node.role),
    node.fact ? html("span", format.span(node.fact)) : node.at && html("span", format.time(node.at)),
    node.session && html("bdi", node.session),
    String(home) !== String(world) && html("bdi.home", home.join(" / ") || "root"),
  );
}

export function memoryRow(world, node, { before, after, text = format.cut(node.text, 600), link } = {}) {
  const line = byline(world, node);
  line.append(...[after].flat().filter(Boolean));
  const body = html("div", line, html("p.text", { dir: "auto" }, text));
  return html("li", html("a.memory", { href: linkTo(world, node, link) }, before, body));
}

export const standingBadge = (standing) => standing !== "holds" && badge(standing, "warn");
