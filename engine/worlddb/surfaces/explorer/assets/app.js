// The frame of the page: signs in, reads the address, and shows the view that it names.

import { address, current, go } from "./address.js";
import { fill, html, plain, svg } from "./dom.js";
import { worldName } from "./format.js";
import { badge, card, empty, failure } from "./parts.js";
import { inspect, token } from "./server.js";
import { ask } from "./views/ask.js";
import { graph } from "./views/graph.js";
import { ledger } from "./views/ledger.js";
import { memory } from "./views/memory.js";
import { review } from "./views/review.js";
import { signIn } from "./views/sign-in.js";
import { timeline } from "./views/timeline.js";
import { worlds } from "./views/worlds.js";

// Each view's function, its title, and its icon if it has a place in the menu.
const VIEWS = new Map([
  ["worlds", [worlds, "Worlds", "M3 3h6v4H3zM11 9h6v3h-6zM11 15h6v3h-6zM6 7v9.5h5M6 10.5h5"]],
  ["ask", [ask, "Ask", "M3 4h14v10H9l-4 3v-3H3zM7 9h6"]],
  ["timeline", [timeline, "Timeline", "M3 3v14h14M6 6h6M9 10h8M6 13.5h5"]],
  ["graph", [graph, "Graph", "M3 8h4v4H3zM13 2h4v4h-4zM13 14h4v4h-4zM7 9l6-4M7 11l6 4"]],
  ["review", [review, "Review", "M3 3h14v14H3zM6.5 10l2.5 2.5 4.5-5"]],
  ["ledger", [ledger, "Ledger", "M4 2.5h12v15H4zM7 6.5h6M7 10h6M7 13.5h4"]],
  ["memory", [memory, "Memory"]],
]);
const MENU = [...VIEWS.keys()].filter((name) => VIEWS.get(name)[2]);
const TYPED_IN = "select, input:not([type=range], [type=checkbox])";
const main = document.querySelector("main");
const part = (id) => document.getElementById(id);
let store = null;
let latest = 0;

async function show() {
  const turn = ++latest;
  main.setAttribute("aria-busy", "true");
  let content;
  try {
    store ??= await inspect("about");
    const at = { ...current(), store, isShown: () => turn === latest };
    at.world ??= store.start;
    frame(at);
    content = VIEWS.has(at.view)
      ? await VIEWS.get(at.view)[0](at)
      : card(null, empty("There is no such view", "Choose one from the menu."));
  } catch (error) {
    content = error.status === 401 ? signOut(token.get() && error) : failed(error);
  }
  if (turn !== latest) return;
  const kept = document.activeElement?.dataset.keep;
  fill(main, content).removeAttribute("aria-busy");
  scrollTo(0, 0);
  // A control that the new page has too keeps the focus, so that Enter can be pressed again.
  const same = [...main.querySelectorAll("[data-keep]")].find((each) => each.dataset.keep === kept);
  const focus = same ?? main.querySelector("[data-focus]");
  (focus ?? main).focus({ preventScroll: true });
  if (focus?.matches(":focus-visible, [data-focus]")) focus.scrollIntoView({ block: same ? "nearest" : "center" });
}

function frame({ view, world }) {
  document.title = plain(`${VIEWS.get(view)?.[1] ?? "Not found"} · ${worldName(world)} · WorldDB`);
  const entry = (name, place) => {
    const [, title, icon] = VIEWS.get(name);
    return html(
      "a",
      { href: address(name, world), "aria-current": name === view && "page", "aria-keyshortcuts": place + 1 },
      svg("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: icon })),
      title,
      html("kbd", { "aria-hidden": "true" }, place + 1),
    );
  };
  fill(part("views"), MENU.map(entry));
  const step = (name, depth) => {
    const href = address(view === "memory" ? "worlds" : view, world.slice(0, depth));
    return html("li", html(depth < store.top.length ? "span" : "a", { href }, html("bdi", name)));
  };
  fill(part("path"), html("span", "World"), html("ol", ["root", ...world].map(step)));
  const leave = () => {
    signOut();
    go("#/");
  };
  fill(
    part("store"),
    store.name && html("bdi", store.name),
    store.read_only && html("span", { title: store.read_only }, badge("read-only", "warn")),
    token.get() && html("button", { type: "button", onclick: leave }, "Forget the token"),
  );
}

function signOut(error) {
  token.forget();
  store = null;
  for (const id of ["views", "path", "store"]) fill(part(id));
  return signIn(error, show);
}

function failed(error) {
  const again = html("button", { type: "button", onclick: show }, "Try again");
  return card("This cannot be shown", failure(error), html("div.more", again));
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.matches("input")) main.focus({ preventScroll: true });
  if (!store || event.ctrlKey || event.metaKey || event.altKey || event.target.matches(TYPED_IN)) return;
  const view = event.key === "/" ? "ask" : MENU[Number(event.key) - 1];
  if (!view) return;
  event.preventDefault();
  go(address(view, current().world ?? store.start));
});
part("skip").addEventListener("click", () => main.focus());
show();
