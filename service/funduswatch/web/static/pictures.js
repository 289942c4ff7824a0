// Says why an <img data-picture> is missing, and tries again unless it is gone for good.
// A page that has a stand-in for a picture cancels that picture's "gone" event.

const RETRY_MS = 5000;
const TIMEOUT_MS = 10000;
const GONE = [404, 422];

const holderOf = (picture) => picture.closest("[data-pictures]") ?? picture.parentElement;

function explain(holder) {
  holder.querySelector(":scope > .unloaded")?.remove();
  const has = (state) => holder.querySelector(`[data-picture=${state}]`);
  if (!has("failed") && !has("gone")) return;
  const note = Object.assign(document.createElement("p"), { className: "unloaded", role: "status" });
  note.append(has("failed") ? "Could not load" : "No longer stored");
  if (has("failed") && !holder.closest("a")) {
    note.append(Object.assign(document.createElement("button"), { textContent: "Retry", onclick: retry }));
  }
  holder.append(note);
}

function mark(picture, state) {
  if (picture.dataset.picture === state || !picture.isConnected) return;
  picture.dataset.picture = state;
  explain(holderOf(picture));
}

// An image's error does not say what went wrong, so the server is asked.
async function onError(picture) {
  const asked = fetch(picture.src, { method: "HEAD", signal: AbortSignal.timeout(TIMEOUT_MS) });
  const status = (await asked.catch(() => null))?.status;
  if (!GONE.includes(status)) return mark(picture, "failed");
  const isUnhandled = picture.dispatchEvent(new Event("gone", { bubbles: true, cancelable: true }));
  mark(picture, isUnhandled ? "gone" : "dropped");
}

function retry() {
  for (const picture of document.querySelectorAll("[data-picture=failed]")) {
    if (picture.complete) picture.src = picture.getAttribute("src");
  }
}

const forPictures = (act) => (event) => event.target.matches?.("img[data-picture]") && act(event.target);
document.addEventListener("error", forPictures(onError), true);
document.addEventListener("load", forPictures((picture) => mark(picture, "")), true);
addEventListener("online", retry);
setInterval(() => document.hidden || retry(), RETRY_MS);
for (const picture of document.querySelectorAll("img[data-picture]")) {
  if (picture.complete && !picture.naturalWidth) onError(picture);
}
