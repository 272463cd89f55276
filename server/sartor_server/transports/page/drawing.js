// Drawing on a canvas with a pointer or the keyboard.

const STEP = 16;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function sketchpad(canvas, onDrawn) {
  const context = canvas.getContext("2d");
  const marker = Object.assign(document.createElement("div"), { id: "pen", hidden: true });
  canvas.after(marker);
  let pen = { x: canvas.width / 2, y: canvas.height / 2 };
  let down = false;
  let showsPhoto = false;

  function clear() {
    context.fillStyle = "#fff";
    context.fillRect(0, 0, canvas.width, canvas.height);
    showsPhoto = false;
  }

  function moveTo(to) {
    if (down) {
      if (showsPhoto) clear();
      Object.assign(context, { lineWidth: 30, lineCap: "round", strokeStyle: "#111" });
      context.beginPath();
      context.moveTo(pen.x, pen.y);
      context.lineTo(to.x, to.y);
      context.stroke();
    }
    pen = to;
  }

  function lift() {
    if (down) canvas.toBlob(onDrawn);
    down = false;
  }

  const scale = () => canvas.width / canvas.clientWidth;
  const place = (event) => ({ x: event.offsetX * scale(), y: event.offsetY * scale() });
  const within = (value) => Math.max(0, Math.min(canvas.width, value));

  canvas.onpointerdown = (event) => {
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

  async function show(file) {
    // The server reads formats that the browser cannot, such as HEIC.
    const photo = await createImageBitmap(file).catch(() => null);
    clear();
    if (!photo) return;
    const fit = canvas.width / Math.max(photo.width, photo.height);
    const [width, height] = [photo.width * fit, photo.height * fit];
    context.drawImage(photo, (canvas.width - width) / 2, (canvas.height - height) / 2, width, height);
    showsPhoto = true;
  }

  clear();
  return { clear, show };
}
