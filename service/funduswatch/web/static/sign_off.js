// The sign-off panel by keyboard. A letter only moves the focus, so a stray key signs nothing.

const ANSWER_MS = 6000;
const panel = document.getElementById("sign-off");
const note = panel.querySelector("[name=note]");
const FIELDS = "textarea, select, input:not([type=range], [type=checkbox], [type=radio])";

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches(FIELDS)) return;
  const target = [...panel.querySelectorAll("[aria-keyshortcuts]")].find(
    (each) => each.getAttribute("aria-keyshortcuts") === event.key.toUpperCase(),
  );
  if (!target) return;
  event.preventDefault();
  target.focus();
});

note?.addEventListener("keydown", (event) => event.key === "Escape" && note.blur());

// `maxlength` would cut pasted text short without a word.
note?.addEventListener("input", () => {
  const excess = [...note.value.trim()].length - note.dataset.most;
  note.setCustomValidity(excess > 0 ? `The note is ${excess} characters too long.` : "");
});

// A second click would be refused as stale, and hide that the first was saved.
let sentAt = -Infinity;
panel.addEventListener("submit", (event) => {
  if (event.submitter?.id === "add-note" && !note.value.trim()) {
    event.preventDefault();
    note.focus();
  } else if (event.timeStamp - sentAt < ANSWER_MS) {
    event.preventDefault();
  } else {
    sentAt = event.timeStamp;
  }
});
