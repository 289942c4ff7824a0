// Zoom, movement and the overlay's opacity, by pointer and by keyboard.

const MAX_ZOOM = 16;
const ZOOM_STEP = 1.5;
const MOVE_PX = 80;

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const stage = byId("stage");
const slider = byId("opacity");
let zoom = 1;
let [x, y] = [0, 0]; // The picture's centre, in pixels from the stage's centre.

function moveBy(dx, dy) {
  const [reachX, reachY] = [stage.clientWidth, stage.clientHeight].map((side) => (side * (zoom - 1)) / 2);
  x = clamp(x + dx, -reachX, reachX);
  y = clamp(y + dy, -reachY, reachY);
  byId("layers").style.transform = `translate(${x}px, ${y}px) scale(${zoom})`;
  byId("zoom").value = `${Number(zoom.toFixed(1))}×`;
  stage.classList.toggle("zoomed", zoom > 1);
}

// The point under the pointer, or else the centre, stays where it is.
function zoomBy(factor, pointer) {
  const box = stage.getBoundingClientRect();
  const fixedX = pointer ? pointer.clientX - box.x - box.width / 2 : 0;
  const fixedY = pointer ? pointer.clientY - box.y - box.height / 2 : 0;
  const before = zoom;
  zoom = clamp(zoom * factor, 1, MAX_ZOOM);
  const growth = zoom / before - 1;
  moveBy((x - fixedX) * growth, (y - fixedY) * growth);
}

function setOpacity(percent) {
  if (slider.disabled) return;
  slider.value = percent;
  byId("overlay").style.opacity = percent / 100;
}

// The slider blends two pictures, so it needs both.
function watchPicture(name) {
  const picture = byId(name);
  const lost = () => {
    setOpacity(100);
    slider.disabled = true;
    byId(`no-${name}`).hidden = false;
    if (picture) picture.hidden = true;
  };
  if (!picture) slider.disabled = true;
  else if (picture.complete && !picture.naturalWidth) lost();
  else picture.addEventListener("error", lost);
}

const KEYS = {
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  0: () => zoomBy(0),
  v: () => setOpacity(slider.valueAsNumber ? 0 : 100),
  arrowleft: () => moveBy(MOVE_PX, 0),
  arrowright: () => moveBy(-MOVE_PX, 0),
  arrowup: () => moveBy(0, MOVE_PX),
  arrowdown: () => moveBy(0, -MOVE_PX),
};

function onKey(event) {
  const key = event.key.toLowerCase();
  const isTheirs = key.startsWith("arrow")
    ? event.target.matches("input") || zoom === 1
    : event.target.matches("input[type=search]");
  if (isTheirs || event.ctrlKey || event.metaKey || event.altKey || !KEYS[key]) return;
  event.preventDefault();
  KEYS[key]();
}

if (stage) {
  ["overlay", "photograph"].forEach(watchPicture);
  document.addEventListener("keydown", onKey);
  slider.addEventListener("input", () => setOpacity(slider.valueAsNumber));
  byId("zoom-in").addEventListener("click", KEYS["+"]);
  byId("zoom-out").addEventListener("click", KEYS["-"]);
  byId("zoom-fit").addEventListener("click", KEYS[0]);
  stage.addEventListener("dblclick", (event) => zoomBy(zoom > 1 ? 0 : 3, event));
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 200, -1, 1), event);
  });
  stage.addEventListener("pointerdown", (event) => stage.setPointerCapture(event.pointerId));
  stage.addEventListener("pointermove", (event) => {
    if (stage.hasPointerCapture(event.pointerId)) moveBy(event.movementX, event.movementY);
  });
}
