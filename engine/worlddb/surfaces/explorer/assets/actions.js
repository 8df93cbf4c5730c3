// Buttons that write. Each write takes one deliberate press, and what cannot be undone takes two.

import { fill, html } from "./dom.js";
import { failure } from "./parts.js";

// A double click's second half comes within this, on whatever has taken the first's place.
const DOUBLE_CLICK_MS = 500;
const READING_MS = 3000;
let lastClick = -Infinity;

// `write` gives a receipt, and `after` is then called with it. Errors are shown in `item`.
export function action({ store, wrote }, item, { label, confirm, write }, after) {
  const onclick = async (event) => {
    // A key's click has no count.
    if (event.detail > 0) {
      const isHasty = event.detail > 1 || event.timeStamp - lastClick < DOUBLE_CLICK_MS;
      if (isHasty) return;
      lastClick = event.timeStamp;
    }
    if (confirm && !button.classList.contains("danger")) {
      fill(button, `Confirm: ${confirm}`).classList.add("danger");
      return;
    }
    const buttons = item.querySelectorAll("button");
    for (const each of buttons) each.disabled = true;
    try {
      const receipt = await write();
      wrote(receipt.tx);
      after(receipt);
    } catch (error) {
      for (const each of buttons) each.disabled = false;
      item.querySelector(".failure")?.remove();
      const shown = item.appendChild(failure(error));
      // A write that failed often means that the store has moved on, and drawing the view again would hide the cause.
      shown.classList.add("unread");
      setTimeout(() => shown.classList.remove("unread"), READING_MS);
      callOff();
      button.focus();
    }
  };
  const callOff = () => fill(button, label).classList.remove("danger");
  const onkeydown = (event) => {
    if (event.key === "Escape") callOff();
    // A key that is held down must not give the second press too.
    if (event.repeat && event.key === "Enter") event.preventDefault();
  };
  const state = store.read_only && { disabled: true, title: store.read_only };
  const button = html("button", { type: "button", onclick, onblur: callOff, onkeydown, ...state }, label);
  return button;
}
