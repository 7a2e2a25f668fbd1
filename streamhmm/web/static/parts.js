// Building elements and wording numbers. Text only ever becomes a text node, never markup.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Touches only what differs, so that focus, selections and clicks outlive a refresh.
export function show(id, ...children) {
  update(byId(id), html("div", {}, ...children));
}

function update(shown, wanted) {
  const nodes = [...wanted.childNodes];
  while (shown.childNodes.length > nodes.length) shown.lastChild.remove();
  nodes.forEach((node, index) => {
    const old = shown.childNodes[index];
    if (!old) shown.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) update(old, node);
    else old.replaceWith(node);
  });
}

export function swatch(colour) {
  const element = html("span", { class: "swatch" });
  element.style.background = colour ?? "transparent";
  return element;
}

export function number(value, digits = 4) {
  const size = Math.abs(value);
  const notation = size >= 1e15 || (size > 0 && size < 1e-6) ? "scientific" : "standard";
  const whole = notation === "standard" && size >= 10 ** digits;
  const precision = whole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return value.toLocaleString(undefined, { notation, ...precision });
}

export const percent = (probability) => `${Math.round(100 * probability)}%`;

export function duration(seconds) {
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(0, Math.round(seconds / size))} ${unit}`;
}

export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}
