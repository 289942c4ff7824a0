// Keeps a page's cards and its [data-live] parts fresh.
// What has not changed stays in place, with its picture and the focus.

const PERIOD_MS = 3000;
const TIMEOUT_MS = 10000;

// What the server last sent for each id. Scripts change the page itself, so that cannot be compared.
let sent = htmlById(document);

function htmlById(page) {
  return new Map([...page.querySelectorAll("[data-live], .card")].map((part) => [part.id, part.outerHTML]));
}

function updateCards(shown, fresh, isSame) {
  const cards = [...fresh.children].map((card) => (isSame(card) ? document.getElementById(card.id) : card));
  for (const card of [...shown.children]) {
    if (!cards.includes(card)) card.remove();
  }
  cards.forEach((card, index) => {
    if (shown.children[index] !== card) shown.insertBefore(card, shown.children[index] ?? null);
  });
}

function update(page) {
  const parts = [...document.querySelectorAll("[data-live]")];
  // The page has become another kind of page, as when a result takes the place of a notice.
  if (!parts.every((part) => page.getElementById(part.id))) return location.reload();
  const before = sent;
  sent = htmlById(page);
  const isSame = (part) => before.get(part.id) === sent.get(part.id);
  const focusedId = document.activeElement.closest("[id]")?.id;
  for (const part of parts.filter((part) => !isSame(part))) {
    const fresh = page.getElementById(part.id);
    part.className = fresh.className;
    part.replaceChildren(...fresh.childNodes);
  }
  const cards = document.querySelector(".cards");
  if (cards) updateCards(cards, page.querySelector(".cards"), isSame);
  if (focusedId && document.activeElement === document.body) {
    const replacement = document.getElementById(focusedId);
    (replacement?.querySelector("a") ?? replacement)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const offline = document.getElementById("offline");
  try {
    // The header tells the server that no person has asked.
    const options = { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) };
    const response = await fetch(location.href, options);
    if (response.status === 401 || response.redirected) return location.reload();
    if (response.ok) update(new DOMParser().parseFromString(await response.text(), "text/html"));
    offline.hidden = response.ok;
  } catch {
    offline.hidden = false;
  }
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, PERIOD_MS);
}

setTimeout(keepFresh, PERIOD_MS);
