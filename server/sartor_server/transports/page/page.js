// Ties the page's controls to its actions.

import { $ } from "./dom.js";
import { sketchpad } from "./drawing.js";
import { choose, classifyAll, sendFeedback, setMode, start, state, take, useToken } from "./state.js";
import { render } from "./view.js";

const wipe = sketchpad($("canvas"), (file) => state.mode === "draw" && take([file], "draw"));

function takePhotos(files) {
  if (files.length) take([...files]);
}

const withoutDefault = (action) => (event) => {
  event.preventDefault();
  action(event);
};

$("photo-mode").onclick = () => setMode("photo");
$("draw-mode").onclick = () => {
  if (state.mode !== "draw") wipe();
  setMode("draw");
};
$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  takePhotos(target.files);
  target.value = "";
};
$("clear").onclick = () => {
  wipe();
  take([], state.mode);
};
$("retry").onclick = classifyAll;
$("model").onchange = ({ target }) => choose(JSON.parse(target.value));
$("login").onsubmit = withoutDefault(() => useToken($("token").value.trim()));
$("feedback").onsubmit = withoutDefault(() => sendFeedback($("actual").value));
document.onpaste = (event) => takePhotos(event.clipboardData.files);
document.ondragover = withoutDefault(() => {});
document.ondrop = withoutDefault((event) => takePhotos(event.dataTransfer.files));

start(render);
