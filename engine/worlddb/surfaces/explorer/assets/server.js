// Calls the server that sent the page. A token is kept for this tab alone.

const TOKEN = "worlddb-token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

// One of the public routes.
export const call = (verb, body) => send(`../v1/${verb}`, body);
// One of those that only this page has.
export const inspect = (name, body) => send(`api/${name}`, body);

async function send(url, body = {}) {
  const headers = { "Content-Type": "application/json" };
  if (token.get()) headers.Authorization = `Bearer ${encodeURIComponent(token.get())}`;
  let response, reply;
  try {
    response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
    reply = JSON.parse(await response.text(), keepDigits);
  } catch {
    throw new Refusal(0, "The server does not answer. Check that it is still running.");
  }
  if (!response.ok) throw new Refusal(response.status, reply.message ?? response.statusText);
  return reply;
}

// A fact's value may be an integer that a JavaScript number would round.
function keepDigits(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
}
