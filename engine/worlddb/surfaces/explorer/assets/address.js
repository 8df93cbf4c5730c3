// The page's state is its address: #/VIEW?world=a/b&..., so a reload and the back button keep it.

// A world is a list of names. In an address, a name's own slash is escaped.
const join = (world) => world.map((name) => name.replaceAll("%", "%25").replaceAll("/", "%2F")).join("/");
export const split = (text) =>
  text
    .split("/")
    .filter(Boolean)
    .map((name) => name.replace(/%2[5F]/g, decodeURIComponent));

export function current() {
  const [view, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const { world, ...options } = Object.fromEntries(new URLSearchParams(query));
  return { view: view || "worlds", world: world === undefined ? null : split(world), options };
}

export function address(view, world, options = {}) {
  const given = Object.entries(options).filter(([, value]) => value != null && value !== "");
  return `#/${view}?${new URLSearchParams([["world", join(world)], ...given])}`;
}

// Going to the address that is shown loads it again.
export function go(target) {
  if (target === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = target;
}

// The server gives a node's world as "a/b", or as a list when a name holds a slash.
export const worldOf = ({ world }) => (Array.isArray(world) ? world : world.split("/").filter(Boolean));
export const isInside = (inner, outer) => outer.every((name, place) => inner[place] === name);
