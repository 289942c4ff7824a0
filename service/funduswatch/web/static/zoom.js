// One zoom for one or more stages, by mouse, touch and keyboard.

const MAX_ZOOM = 16;
const ZOOM_STEP = 1.5;
const MOVE_PX = 80;

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const stages = [...document.querySelectorAll(".stage")];
let zoom = 1;
let [x, y] = [0, 0]; // The picture's centre from the stage's centre, as shares of the stage's sides.

function moveBy(dx, dy) {
  const reach = (zoom - 1) / 2;
  x = clamp(x + dx / stages[0].clientWidth, -reach, reach);
  y = clamp(y + dy / stages[0].clientHeight, -reach, reach);
  for (const stage of stages) {
    stage.style.setProperty("--zoom", zoom);
    stage.style.setProperty("--shift", `${100 * x}%, ${100 * y}%`);
    stage.classList.toggle("zoomed", zoom > 1);
  }
  byId("zoom").value = `${Number(zoom.toFixed(1))}×`;
}

// The point under the pointer, or else the centre, stays where it is.
function zoomBy(factor, pointer, stage = stages[0]) {
  const box = stage.getBoundingClientRect();
  const fixedX = pointer ? pointer.clientX - box.x - box.width / 2 : 0;
  const fixedY = pointer ? pointer.clientY - box.y - box.height / 2 : 0;
  const before = zoom;
  zoom = clamp(zoom * factor, 1, MAX_ZOOM);
  const growth = zoom / before - 1;
  moveBy((x * box.width - fixedX) * growth, (y * box.height - fixedY) * growth);
}

// The middle of the pointers that are down, and how far apart the first two are.
function grip(pointers) {
  const [a, b = a] = pointers.values();
  return {
    clientX: (a.clientX + b.clientX) / 2,
    clientY: (a.clientY + b.clientY) / 2,
    span: Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY),
  };
}

function followPointers(stage) {
  const pointers = new Map();
  stage.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    stage.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  });
  stage.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    const before = grip(pointers);
    const after = grip(pointers.set(event.pointerId, event));
    if (before.span && after.span) zoomBy(after.span / before.span, before, stage);
    moveBy(after.clientX - before.clientX, after.clientY - before.clientY);
  });
  for (const end of ["pointerup", "pointercancel"]) {
    stage.addEventListener(end, (event) => pointers.delete(event.pointerId));
  }
  // One finger may scroll the page past a fitted picture, but two never move or zoom the page.
  const keepPinch = (event) => event.targetTouches.length > 1 && event.cancelable && event.preventDefault();
  stage.addEventListener("touchmove", keepPinch, { passive: false });
  stage.addEventListener("dblclick", (event) => zoomBy(zoom > 1 ? 0 : 3, event, stage));
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 200, -1, 1), event, stage);
  });
}

// What each key does. A page may add its own.
export const KEYS = {
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  0: () => zoomBy(0),
  arrowleft: () => moveBy(MOVE_PX, 0),
  arrowright: () => moveBy(-MOVE_PX, 0),
  arrowup: () => moveBy(0, MOVE_PX),
  arrowdown: () => moveBy(0, -MOVE_PX),
};

// Fields keep their keys. The viewer's own controls give up the arrows while there is room to move.
function onKey(event) {
  const key = event.key?.toLowerCase();
  const isInField = event.target.matches("input, select, textarea") && !event.target.closest(".controls");
  const isIdle = key?.startsWith("arrow") && zoom === 1;
  if (isInField || isIdle || event.ctrlKey || event.metaKey || event.altKey || !KEYS[key]) return;
  event.preventDefault();
  KEYS[key]();
}

stages.forEach(followPointers);
document.addEventListener("keydown", onKey);
for (const [id, key] of [["zoom-in", "+"], ["zoom-out", "-"], ["zoom-fit", 0]]) {
  byId(id).addEventListener("click", KEYS[key]);
}
