// The frame of the page: signs in, reads the address, and shows the view that it names.

import { address, current, go } from "./address.js";
import { fill, html, plain, svg } from "./dom.js";
import { worldName } from "./format.js";
import { badge, card, empty, failure } from "./parts.js";
import { loaded, notePlace, remembered, restorePlace } from "./place.js";
import { call, inspect, token } from "./server.js";
import { ask, profile } from "./views/ask.js";
import { graph } from "./views/graph.js";
import { ledger } from "./views/ledger.js";
import { memory } from "./views/memory.js";
import { review } from "./views/review.js";
import { server } from "./views/server.js";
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
  ["profile", [profile, "Profile", "M10 3a3 3 0 1 0 0 6a3 3 0 1 0 0-6M4 17c0-7 12-7 12 0"]],
  ["server", [server, "Server", "M3 4h14v5H3zM3 11h14v5H3zM6 6.5h1M6 13.5h1"]],
  ["memory", [memory, "Memory"]],
]);
const MENU = [...VIEWS.keys()].filter((name) => VIEWS.get(name)[2]);
const TYPED_IN = "select, textarea, input:not([type=range], [type=checkbox])";
const FOLLOW_MS = 2000;
const main = document.querySelector("main");
const part = (id) => document.getElementById(id);
let store = null;
let latest = 0;
// The commit that the view was drawn at, or null if it could not be.
let shownTx = null;

async function show() {
  const turn = ++latest;
  main.setAttribute("aria-busy", "true");
  const content = await draw(turn, frame);
  if (turn !== latest) return;
  const kept = document.activeElement?.dataset.keep;
  fill(main, content);
  if (remembered().place) {
    await loaded(main);
    if (turn === latest) restorePlace(main);
  } else {
    scrollTo(0, 0);
    // A control that the new page has too keeps the focus, so that Enter can be pressed again.
    const same = [...main.querySelectorAll("[data-keep]")].find((each) => each.dataset.keep === kept);
    const focus = same ?? main.querySelector("[data-focus]");
    (focus ?? main).focus({ preventScroll: true });
    const target = focus?.querySelector("mark") ?? focus;
    if (focus?.matches(":focus-visible, [data-focus]")) target.scrollIntoView({ block: same ? "nearest" : "center" });
  }
  if (turn === latest) main.removeAttribute("aria-busy");
}

async function draw(turn, drawFrame) {
  try {
    store ??= await inspect("about");
    const wrote = (tx) => (shownTx = tx === shownTx + 1 ? tx : shownTx);
    const at = { ...current(), store, wrote, isShown: () => turn === latest };
    at.world ??= store.start;
    drawFrame?.(at);
    const [head, exists] = await Promise.all([call("store/head"), inspect("exists", { world: at.world })]);
    shownTx = head.tx;
    if (!VIEWS.has(at.view)) return card(null, empty("There is no such view", "Choose one from the menu."));
    // A token's own world is there for it even before its first write.
    if (!exists && at.world.length > store.top.length) {
      return card(null, empty("No such world", "Nothing has been written to this path."), homeLink());
    }
    return await VIEWS.get(at.view)[0](at);
  } catch (error) {
    if (!error.status || error.status >= 429) shownTx = null;
    return error.status === 401 ? signOut(token.get() && error) : failed(error);
  }
}

// Draws the view again when the store has changed or come back, aside, so that the reader keeps their place.
// The frame is left alone, or a key or a click aimed at the menu would be lost.
async function follow() {
  const isInUse = () => main.ariaBusy || main.querySelector(".danger, .unread, [aria-disabled], .editor[open]") || isTyping();
  const turn = latest;
  const head = store && !document.hidden && (await call("store/head").catch(() => null));
  part("offline").hidden = head !== null || !store;
  const hasMoved = head && (head.tx !== shownTx || current().view === "server");
  if (hasMoved && turn === latest && !isInUse()) {
    const next = html("div", await draw(turn));
    await loaded(next);
    if (turn !== latest) {
      // Another view has been drawn meanwhile.
    } else if (isInUse()) {
      shownTx = null;
    } else {
      notePlace();
      restorePlace(fill(main, [...next.childNodes]));
    }
  }
  setTimeout(follow, FOLLOW_MS);
}

const isTyping = () => [...main.querySelectorAll("form input:not([type=checkbox])")].some((each) => each.value !== each.defaultValue);
const homeLink = () => html("div.more", html("a.button", { href: address("worlds", store.top) }, "Go to the top"));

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
  return card("This cannot be shown", failure(error), html("div.more", again), store && homeLink());
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.matches("input, textarea")) main.focus({ preventScroll: true });
  if (!store || event.ctrlKey || event.metaKey || event.altKey || event.target.matches(TYPED_IN)) return;
  const view = event.key === "/" ? "ask" : MENU[Number(event.key) - 1];
  if (!view) return;
  event.preventDefault();
  go(address(view, current().world ?? store.start));
});
main.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (link && link.getAttribute("href") !== location.hash) notePlace(link);
});
part("skip").addEventListener("click", () => main.focus());
history.scrollRestoration = "manual";
show().then(() => setTimeout(follow, FOLLOW_MS));
