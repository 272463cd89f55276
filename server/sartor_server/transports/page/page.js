// Ties the page's controls to its actions.

import { $ } from "./dom.js";
import { sketchpad } from "./drawing.js";
import { choose, classifyAll, select, sendFeedback, setMode, start, state, take, useToken } from "./state.js";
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
$("draw-mode").onclick = () => setMode("draw");
$("choose").onclick = $("empty").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  takePhotos(target.files);
  target.value = "";
};
$("clear").onclick = () => {
  if (state.mode === "draw") wipe();
  take([], state.mode);
};
$("retry").onclick = classifyAll;
$("model").onchange = ({ target }) => choose(JSON.parse(target.value));
$("login").onsubmit = withoutDefault(() => useToken($("token").value.trim()));
$("files").onkeydown = (event) => {
  const at = state.items.indexOf(state.current);
  const item = state.items[{ ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: state.items.length - 1 }[event.key]];
  if (!item) return;
  event.preventDefault();
  select(item);
  $("files").querySelector("[aria-current=true]").focus();
};
$("actual").onchange = ({ target }) => (state.current.actual = target.value);
$("feedback").onsubmit = withoutDefault(() => sendFeedback($("actual").value));
document.onpaste = (event) => takePhotos(event.clipboardData.files);
document.ondragover = withoutDefault(() => {});
document.ondrop = withoutDefault((event) => takePhotos(event.dataTransfer.files));

start(render);
