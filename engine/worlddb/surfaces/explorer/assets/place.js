// Where the reader was on a page: how far each list was opened, the scroll and the focus. The tab's history keeps it.

export const remembered = () => history.state ?? {};
export const remember = (more) => history.replaceState({ ...remembered(), ...more }, "");

const nameOf = (element) => element?.dataset?.keep ?? element?.getAttribute?.("href") ?? element?.ariaLabel;

export function notePlace(focused = document.activeElement) {
  const open = [...document.querySelectorAll("main details")].map((each) => each.open);
  remember({ place: { top: scrollY, focus: focused?.closest("main") && nameOf(focused), open } });
}

export function restorePlace(main) {
  const { top, focus, open } = remembered().place;
  main.querySelectorAll("details").forEach((each, place) => (each.open = open[place] ?? each.open));
  const same = focus && [...main.querySelectorAll("a, button, input, select")].find((each) => nameOf(each) === focus);
  same?.focus({ preventScroll: true });
  scrollTo(0, top);
}

// Resolves once no part of the element is still loading. Hashes may take long, and move nothing.
export async function loaded(element) {
  while (element.querySelector("[aria-busy]:not(.digest)")) await new Promise((done) => setTimeout(done, 10));
}
