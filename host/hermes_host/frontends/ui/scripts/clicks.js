// Buttons that accept only a click that was aimed at them.
//
// A button can come to lie under a resting pointer: it is new, the page has scrolled, or something
// above it has changed size. A click on it was then meant for whatever was there before, however
// much time has passed. So a button works only if the pointer has been somewhere else since the
// button last moved. It must also have stood still for a moment, since the pointer may have been on
// its way to that spot.

const STILL_MS = 500;
// A hand that rests on a mouse moves it a little, which does not count as being somewhere else.
const TREMOR_PIXELS = 6;
const MOVED_NOTICE = "Nothing was done, because this button came to lie where you were already pointing. " +
  "Check what it belongs to. Then point or tap somewhere else, and come back.";

// For each button: its `place`, `since` when it is there, and where the `pointer` has been
// meanwhile, which is "away", "over" or "unknown".
const guarded = new Map();
let pointer = null;

function guardedButton(text, kind, act) {
  const button = make("button", { type: "button", class: kind, "aria-disabled": "true" }, text);
  guarded.set(button, { madeAt: performance.now() });
  button.onclick = (event) => {
    watchButtons();
    if (wasAimed(button, event)) {
      report("latest", "");
      act();
    } else if (event.detail > 0) {
      reportBriefly(guarded.get(button).pointer === "away" ? "Nothing was done, because this button had just moved." : MOVED_NOTICE);
    }
  };
  return button;
}

function wasAimed(button, event) {
  const state = guarded.get(button);
  if (event.detail === 0) {
    // The keyboard's focus stays with its button, but the person may have scrolled to another one.
    const box = button.getBoundingClientRect();
    const isInView = box.bottom > document.querySelector("header").offsetHeight && box.top < innerHeight;
    return isInView && performance.now() - state.madeAt >= STILL_MS;
  }
  // A finger rests nowhere, unless it has just tapped. A mouse may rest there without our knowing.
  const cameFromElsewhere = state.pointer === "away" || (state.pointer === "unknown" && pointer?.isFinger);
  return cameFromElsewhere && performance.now() - state.since >= STILL_MS;
}

function isNear(box, { x, y }) {
  const margin = TREMOR_PIXELS;
  return x >= box.left - margin && x <= box.right + margin && y >= box.top - margin && y <= box.bottom + margin;
}

function watchButtons() {
  const notice = byId("trouble").getBoundingClientRect();
  for (const [button, state] of guarded) {
    if (!button.isConnected) {
      guarded.delete(button);
      continue;
    }
    const box = button.getBoundingClientRect();
    const isCovered = notice.height > 0 && box.bottom > notice.top && box.top < notice.bottom;
    const place = [box.x, box.y, box.width, box.height, isCovered, screenX, screenY].map(Math.round).join();
    if (place !== state.place) {
      Object.assign(state, { place, since: performance.now(), pointer: pointer ? "over" : "unknown" });
    }
    if (pointer && !isNear(box, pointer)) state.pointer = "away";
    const isDisabled = String(state.pointer === "over" || performance.now() - state.since < STILL_MS);
    if (button.ariaDisabled !== isDisabled) button.ariaDisabled = isDisabled;
  }
}

function followPointer(event) {
  watchButtons(); // A move of a button is judged by where the pointer was before this event.
  const isLost = event.type === "pointercancel" || event.type === "pointerleave";
  if (event.type === "pointerleave" && event.pointerType === "touch") return; // The finger was lifted.
  pointer = isLost ? null : { x: event.clientX, y: event.clientY, isFinger: event.pointerType === "touch" };
  watchButtons();
}

for (const type of ["pointermove", "pointerdown", "pointercancel", "pointerleave"]) {
  document.documentElement.addEventListener(type, followPointer);
}
addEventListener("scroll", watchButtons, { passive: true });
setInterval(watchButtons, 100);
