// Text from the server or a file enters the page as text nodes alone, so it can never be markup.

export const $ = (id) => document.getElementById(id);
export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Keeps a right-to-left name apart from the numbers beside it.
export const isolated = (text) => element("bdi", {}, text);

// Runs `draw` only when one of its arguments is new, which keeps the focus and any open menu.
export function whenChanged(draw) {
  let before = null;
  return (...values) => {
    if (before?.every((it, at) => it === values[at])) return;
    before = values;
    draw(...values);
  };
}

export const pngFile = (base64, name, lastModified = 0) =>
  new File([Uint8Array.from(atob(base64), (it) => it.charCodeAt(0))], `${name}.png`, { type: "image/png", lastModified });
