// Any module may ask for the page to be drawn again. app.js says how, so that no module has to import it.

let draw = () => {};

/** @param {() => void} drawPage */
export function drawWith(drawPage) {
  draw = drawPage;
}

/** Draws at once, so that the caller can focus what has appeared before the next key arrives. */
export function redraw() {
  draw();
}
