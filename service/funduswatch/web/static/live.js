// Keeps today's page fresh. What has not changed stays in place, with its picture and the focus.

const PERIOD_MS = 3000;
const TIMEOUT_MS = 10000;

function updateCards(shown, fresh) {
  const kept = new Map([...shown.children].map((card) => [card.id, card]));
  const cards = [...fresh.children].map((card) =>
    kept.get(card.id)?.isEqualNode(card) ? kept.get(card.id) : card,
  );
  for (const card of kept.values()) {
    if (!cards.includes(card)) card.remove();
  }
  cards.forEach((card, index) => {
    if (shown.children[index] !== card) shown.insertBefore(card, shown.children[index] ?? null);
  });
}

function update(page) {
  const focusedId = document.activeElement.closest("[id]")?.id;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (!part.isEqualNode(fresh)) part.replaceChildren(...fresh.childNodes);
  }
  updateCards(document.querySelector(".cards"), page.querySelector(".cards"));
  if (focusedId && document.activeElement === document.body) {
    const replacement = document.getElementById(focusedId);
    (replacement?.querySelector("a") ?? replacement)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const offline = document.getElementById("offline");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.status === 401) return location.reload();
    if (response.ok) update(new DOMParser().parseFromString(await response.text(), "text/html"));
    offline.hidden = response.ok;
  } catch {
    offline.hidden = false;
  }
}

while (true) {
  await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
  if (!document.hidden) await refresh();
}
