// Drawing on a canvas with a pointer or the keyboard. Gives the function that wipes it.

import { pngFile } from "./dom.js";

const STEP = 16;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function sketchpad(canvas, onDrawn) {
  const context = canvas.getContext("2d");
  const marker = Object.assign(document.createElement("div"), { id: "pen", hidden: true });
  canvas.after(marker);
  let pen = { x: canvas.width / 2, y: canvas.height / 2 };
  let down = false;

  function wipe() {
    context.fillStyle = "#fff";
    context.fillRect(0, 0, canvas.width, canvas.height);
  }

  function moveTo(to) {
    if (down) {
      Object.assign(context, { lineWidth: 30, lineCap: "round", strokeStyle: "#111" });
      context.beginPath();
      context.moveTo(pen.x, pen.y);
      context.lineTo(to.x + 0.01, to.y); // a line of no length would not be drawn
      context.stroke();
    }
    pen = to;
  }

  function lift() {
    if (!down) return;
    down = false;
    // toBlob would answer later, perhaps after the drawing has been cleared.
    onDrawn(pngFile(canvas.toDataURL().split(",")[1], "drawing", Date.now()));
  }

  const scale = () => canvas.width / canvas.clientWidth;
  const place = (event) => ({ x: event.offsetX * scale(), y: event.offsetY * scale() });
  const within = (value) => Math.max(0, Math.min(canvas.width, value));

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    marker.hidden = true;
    pen = place(event);
    down = true;
    moveTo(pen);
  };
  canvas.onpointermove = (event) => down && moveTo(place(event));
  canvas.onpointerup = canvas.onpointercancel = lift;
  canvas.onblur = () => {
    marker.hidden = true;
    lift();
  };
  canvas.onkeydown = (event) => {
    if (event.key !== " " && !ARROWS[event.key]) return;
    event.preventDefault();
    const [dx, dy] = ARROWS[event.key] ?? [0, 0];
    if (event.key === " ") down ? lift() : (down = true);
    moveTo({ x: within(pen.x + dx * STEP), y: within(pen.y + dy * STEP) });
    marker.hidden = false;
    marker.style.left = `${canvas.offsetLeft + pen.x / scale()}px`;
    marker.style.top = `${canvas.offsetTop + pen.y / scale()}px`;
  };

  wipe();
  return wipe;
}
