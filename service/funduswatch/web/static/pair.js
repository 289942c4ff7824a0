// Two aligned visits: side by side, or in one place, where they take turns.

import { KEYS } from "./zoom.js";

// Well below the three flashes a second that can cause a seizure.
const TURN_MS = 700;

const byId = (id) => document.getElementById(id);
const pair = byId("pair");
const calm = matchMedia("(prefers-reduced-motion: reduce)");
let timer;

const swap = () => pair.classList.toggle("swapped");

function play(isOn) {
  clearInterval(timer);
  timer = isOn ? setInterval(swap, TURN_MS) : undefined;
  byId("pause").textContent = isOn ? "Pause" : "Play";
}

function stack(isStacked) {
  pair.classList.toggle("stacked", isStacked);
  byId("flicker").setAttribute("aria-pressed", isStacked);
  byId("side-by-side").setAttribute("aria-pressed", !isStacked);
  byId("flickering").hidden = !isStacked;
  play(isStacked && !calm.matches);
}

if (byId("flicker")) {
  KEYS.f = () => {
    stack(true);
    play(false);
    swap();
  };
  byId("side-by-side").addEventListener("click", () => stack(false));
  byId("flicker").addEventListener("click", () => stack(true));
  byId("pause").addEventListener("click", () => play(!timer));
  byId("swap").addEventListener("click", KEYS.f);
  calm.addEventListener("change", () => calm.matches && play(false));
}
