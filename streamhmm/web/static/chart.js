// One stream on one axis: its readings, its probabilities, and its path with a lane for each state.

import { clock, html, number, percent, svg, swatch } from "./parts.js";

const CAPTION = 30,
  MOST_INPUTS = 6,
  MOST_READ_OUT = 12,
  LINE = 13,
  LETTER = 6.6;
const TICK_SECONDS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200,
];

class Chart {
  constructor(data, model, width) {
    Object.assign(this, { data, model, width });
    const labels = [...model.states, ...model.inputs.flatMap((input) => input.symbols ?? [])];
    const longest = labels.reduce((most, label) => Math.max(most, label.length), 6);
    this.left = Math.min(LETTER * longest + 12, width / 4, 130);
    this.bottom = 0;
    this.root = svg("svg", {
      width,
      role: "img",
      "aria-label": "Readings, probabilities and path",
    });
    this.xs = data.edges.map((edge) => this.x(edge));
  }

  x(value) {
    const { edges } = this.data;
    return (
      this.left + ((value - edges[0]) / (edges.at(-1) - edges[0])) * (this.width - this.left - 1)
    );
  }

  add(tag, attributes, ...children) {
    this.root.append(svg(tag, attributes, ...children));
  }

  panel(caption, height) {
    const top = this.bottom + CAPTION;
    this.add("text", { class: "caption", x: this.left, y: top - 8 }, caption);
    this.add("rect", {
      class: "ground",
      x: this.left,
      y: top,
      width: this.width - this.left,
      height,
    });
    this.bottom = top + height;
    return top;
  }

  label(text, y) {
    const room = Math.floor((this.left - 10) / LETTER);
    const short = text.length > room ? `${text.slice(0, room - 1)}…` : text;
    this.add(
      "text",
      { x: this.left - 7, y: y + 4, "text-anchor": "end" },
      short,
      svg("title", {}, text),
    );
  }

  readings(column, height) {
    const { name, symbols } = this.model.inputs[column];
    const lowest = this.data.lowest[column],
      highest = this.data.highest[column];
    const seen = symbols
      ? [0, symbols.length - 1]
      : [...lowest, ...highest].filter((v) => v !== null);
    const least = Math.min(...seen),
      most = Math.max(...seen);
    const top = this.panel(name, height);
    if (!seen.length) return;
    const share = (value) =>
      most > least ? (value / 2 - least / 2) / (most / 2 - least / 2) : 0.5;
    const y = (value) => top + 7 + (1 - share(value)) * (height - 14);
    const marks =
      symbols && symbols.length <= height / LINE ? symbols.keys() : new Set([least, most]);
    for (const value of marks) {
      this.add("path", { class: "grid", d: `M${this.left} ${y(value)}H${this.width}` });
      this.label(symbols ? symbols[value] : number(value), y(value));
    }
    const strokes = lowest.map((low, at) => {
      if (low === null) return "";
      const start = at && lowest[at - 1] !== null ? "V" : `M${this.xs[at]} `;
      return `${start}${y(highest[at])}V${y(low)}H${this.xs[at + 1]}`;
    });
    this.add("path", { class: "reading", d: strokes.join("") });
  }

  // Stacked in the order of the lanes. Each layer reaches the floor, and the next one covers it.
  probabilities(height) {
    const top = this.panel("Probability of each state", height);
    const above = this.data.probabilities[0].map((first) => (first === null ? 1 : 0));
    this.data.probabilities.forEach((row, state) => {
      const edge = above.map((sum, at) => `V${top + height * Math.min(sum, 1)}H${this.xs[at + 1]}`);
      const d = `M${this.left} ${this.bottom}${edge.join("")}V${this.bottom}Z`;
      this.add("path", { class: "layer", d, fill: this.model.colours[state] });
      row.forEach((probability, at) => (above[at] += probability));
    });
    this.label("100%", top + 5);
    this.label("0%", this.bottom - 5);
  }

  // Where the stream took no steps. The word is left out where it has no room.
  silences(y) {
    this.data.probabilities[0].forEach((first, at) => {
      const [left, right] = this.xs.slice(at, at + 2);
      if (first === null && right - left > 10 * LETTER)
        this.add("text", { x: (left + right) / 2, y, "text-anchor": "middle" }, "no steps");
    });
  }

  path() {
    const { states, colours } = this.model;
    const lane = Math.min(22, 420 / states.length),
      every = Math.ceil(LINE / lane);
    const top = this.panel("Decoded path", lane * states.length);
    for (let at = 0; at < states.length; at += every) {
      const y = top + lane * (at + 0.5);
      this.add("path", { class: "grid", d: `M${this.left} ${y}H${this.width}` });
      this.label(states[at], y);
    }
    for (const { state, kind, spans } of this.data.path) {
      const boxes = spans.map(([from, to]) => [
        this.x(from),
        Math.max(1.5, this.x(to) - this.x(from)),
      ]);
      this.band(kind, colours[state], boxes, top + lane * (state + 0.12), lane * 0.76, {
        "data-state": state,
      });
    }
    return top;
  }

  band(kind, colour, boxes, y, height, attributes = {}) {
    const d = boxes.map(([x, width]) => `M${x} ${y}h${width}v${height}h${-width}Z`).join("");
    const stroke = kind === "provisional" ? colour : "none";
    this.add("path", { class: kind, d, fill: colour, stroke, ...attributes });
    if (kind === "forced") this.add("path", { d, fill: "url(#stripes)" });
  }

  key(y) {
    const stripe = svg("path", { class: "stripe", d: "M0 0V6" });
    const tile = {
      width: 6,
      height: 6,
      patternUnits: "userSpaceOnUse",
      patternTransform: "rotate(45)",
    };
    this.add("pattern", { id: "stripes", ...tile }, stripe);
    ["final", "forced", "provisional"].forEach((kind, at) => {
      const x = this.width - 222 + [0, 60, 132][at];
      this.band(kind, "#8c8c8c", [[x, 18]], y - 10, 11);
      this.add("text", { x: x + 23, y }, kind);
    });
  }

  axis() {
    const count = Math.max(3, Math.floor((this.width - this.left) / 95));
    for (const [x, text] of this.data.is_time ? this.timeTicks(count) : this.stepTicks(count)) {
      this.add("path", { class: "grid", d: `M${x} ${this.bottom}v5` });
      if (x < this.width - 32)
        this.add("text", { x, y: this.bottom + 17, "text-anchor": "middle" }, text);
    }
    this.bottom += 26;
  }

  *timeTicks(count) {
    const first = this.data.edges[0],
      last = this.data.edges.at(-1),
      least = (last - first) / count;
    const every =
      TICK_SECONDS.find((seconds) => seconds >= least) ?? Math.ceil(least / 86400) * 86400;
    const zone = new Date(first * 1000).getTimezoneOffset() * 60;
    for (let time = Math.ceil((first - zone) / every) * every + zone; time <= last; time += every) {
      const date = new Date(time * 1000);
      const text =
        every >= 86400 || date.toTimeString().startsWith("00:00:00")
          ? date.toLocaleDateString(undefined, { month: "short", day: "numeric" })
          : date.toLocaleTimeString(undefined, { timeStyle: every < 60 ? "medium" : "short" });
      yield [this.x(time), text];
    }
  }

  *stepTicks(count) {
    const { steps } = this.data;
    for (let at = 0; at < steps.length; at += Math.ceil(steps.length / count)) {
      yield [this.xs[at], `step ${number(steps[at])}`];
    }
  }
}

function readout({ data, model }, at) {
  if (data.probabilities[0][at] === null) {
    const [from, to] = data.edges.slice(at, at + 2).map((edge) => clock(edge * 1000));
    return [html("span", { class: "quiet" }, `No steps from ${from} to ${to}`)];
  }
  const readings = model.inputs.slice(0, MOST_INPUTS).map(({ name, symbols }, column) => {
    const ends = new Set([data.lowest[column][at], data.highest[column][at]]);
    const words = [...ends].map((v) =>
      v === null ? "missing" : symbols ? symbols[v] : number(v, 6),
    );
    return html("span", {}, `${name} `, html("b", {}, words.join(" to ")));
  });
  const states = model.states
    .map((name, state) => ({ name, state, probability: data.probabilities[state][at] }))
    .filter(({ probability }) => model.states.length <= MOST_READ_OUT || probability >= 0.05)
    .map(({ name, state, probability }) =>
      html(
        "span",
        {},
        swatch(model.colours[state]),
        `${name} `,
        html("b", {}, percent(probability)),
      ),
    );
  const when = `${clock(data.times[at] * 1000)}, step ${number(data.steps[at])}`;
  return [html("span", { class: "quiet" }, when), ...readings, ...states];
}

// Returns the picture, and a function that marks a place in it and words the values there.
export function drawChart(data, model, width) {
  const chart = new Chart(data, model, width);
  const inputs = Math.min(model.inputs.length, MOST_INPUTS),
    isNarrow = width < 480;
  for (let column = 0; column < inputs; column++) chart.readings(column, inputs > 1 ? 64 : 130);
  chart.probabilities(80);
  chart.silences(chart.bottom - 36);
  const pathTop = chart.path(),
    floor = chart.bottom;
  chart.axis();
  chart.key(isNarrow ? (chart.bottom += 20) - 8 : pathTop - 8);
  const cursor = svg("path", { class: "cursor" });
  chart.root.append(cursor);
  chart.root.setAttribute("height", chart.bottom);

  function point(x) {
    const isInside = x !== null && x >= chart.left;
    const at = isInside ? chart.xs.findLastIndex((edge) => edge <= x) : Infinity;
    cursor.setAttribute("d", isInside ? `M${x} ${CAPTION}V${floor}` : "");
    return readout(chart, Math.min(at, data.steps.length - 1));
  }
  return { picture: chart.root, point };
}
