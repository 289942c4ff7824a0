// Coming back to a list finds it as its address describes it, with the focus on the card that was opened.

document.addEventListener("click", (event) => {
  const link = event.target.closest(".card a");
  if (link) history.replaceState({ opened: `#${link.closest(".card").id} a.${link.classList[0]}` }, "");
});

addEventListener("pageshow", (event) => {
  // A page that the browser has kept whole still has what was typed for the next search.
  if (event.persisted) for (const form of document.querySelectorAll("form[role=search]")) form.reset();
  const linked = document.querySelector(".card:target .open");
  (history.state?.opened ? document.querySelector(history.state.opened) : linked)?.focus();
});
