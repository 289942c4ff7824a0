// One photograph's layers: which of them show, and how strongly.

import { KEYS } from "./zoom.js";

const byId = (id) => document.getElementById(id);
const slider = byId("opacity");
const switches = [...document.querySelectorAll("[data-shows]")];

function showLayers() {
  byId("overlay").style.opacity = slider.value / 100;
  for (const box of switches) byId("stage").classList.toggle(`shows-${box.dataset.shows}`, box.checked);
}

function dropLayers(...names) {
  for (const box of switches.filter((box) => names.includes(box.dataset.shows))) {
    box.checked = false;
    box.disabled = true;
  }
  showLayers();
}

// Without the original, the result's own overlay takes its place, with its drawing fixed in it.
function onGone(event) {
  const picture = event.target;
  const isOriginal = picture.src.endsWith("/photograph.jpg");
  byId(isOriginal ? "no-photograph" : "no-overlay").hidden = false;
  if (picture.dataset.layer) {
    dropLayers(picture.dataset.layer);
    event.preventDefault();
  } else if (isOriginal && picture.dataset.overlay) {
    dropLayers("arteries", "veins", "vessels", "disc", "fovea");
    picture.src = picture.dataset.overlay;
    event.preventDefault();
  }
}

KEYS.v = () => {
  slider.value = slider.valueAsNumber ? 0 : 100;
  showLayers();
};
document.querySelector(".controls").addEventListener("input", showLayers);
// After a drag of the slider, the arrow keys belong to the picture again.
slider.addEventListener("pointerup", () => setTimeout(() => byId("stage").focus({ preventScroll: true })));
byId("stage").addEventListener("gone", onGone);
showLayers();
