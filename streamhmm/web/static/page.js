// Asks the daemon what is new, and shows it. The address's fragment names the chosen stream.

import { drawChart } from "./chart.js";
import { byId, clock, duration, html, number, percent, show, swatch } from "./parts.js";

const RATE_SAMPLES = 10,
  MOST_WITH_FIGURES = 5;
const overviews = [];
let chart = null,
  pointer = null,
  shownModel = null,
  firstListed = null;

const age = (time) => duration((overviews.at(-1)?.now ?? time) - time);
const keyOf = ({ decoder, name }) => `${new URLSearchParams({ decoder, name })}`;
const chosen = () => location.hash.slice(1) || firstListed;
const code = (text) => html("code", {}, text);
const quiet = (tag, text) => html(tag, { class: "quiet" }, text);
const offline = () => html("span", { class: "bad" }, "offline");

// One request at a time, and none from a hidden tab. Returns a function that asks again at once.
function poll(seconds, path, render) {
  let timer, running;
  async function ask() {
    clearTimeout(timer);
    running?.abort();
    const { signal } = (running = new AbortController());
    try {
      if (!document.hidden && path()) {
        // Unlike a relative address, this leaves out a login that the page's own may hold.
        const address = new URL(`api/${path()}`, location.origin + location.pathname);
        const response = await fetch(address, {
          signal: AbortSignal.any([signal, AbortSignal.timeout(15000)]),
        });
        render(response.status === 404 ? null : await response.json());
      }
    } catch (error) {
      if (signal.aborted) return;
      console.warn(error);
      showHealth(false, "No answer from the daemon");
    }
    timer = setTimeout(ask, 1000 * seconds);
  }
  document.addEventListener("visibilitychange", ask);
  ask();
  return ask;
}

function showHealth(isGood, text) {
  byId("health").className = isGood ? "good" : "bad";
  show("health", `${isGood ? "✓" : "✕"} ${text}`);
}

function showOverview(overview) {
  if (overviews[0]?.started !== overview.started) overviews.length = 0;
  if (overviews.push(overview) > RATE_SAMPLES) overviews.shift();
  const { decoders, errors, now, received } = overview,
    [oldest] = overviews;
  const total = (key) => decoders.reduce((sum, decoder) => sum + decoder[key], 0);
  const figures = {
    "Messages/s":
      oldest === overview ? "–" : number((received - oldest.received) / (now - oldest.now), 2),
    Streams: number(total("streams")),
    Rejected: number(total("errors")),
    "Up for": age(overview.started),
  };
  showHealth(overview.ready, overview.ready ? "Decoding" : "Not decoding");
  show("problems", ...overview.problems.map((problem) => html("li", {}, problem)));
  show(
    "figures",
    ...Object.entries(figures).map(([name, value]) =>
      html("div", {}, html("dt", {}, name), html("dd", {}, value)),
    ),
  );

  const topics = new Set(decoders.flatMap((decoder) => decoder.topics));
  byId("waiting").hidden = total("streams") > 0;
  byId("finder").hidden = byId("stream").hidden = total("streams") === 0;
  show("broker", overview.broker);
  show("topics", ...[...topics].map((topic) => html("li", {}, code(topic))));
  show(
    "decoders",
    ...decoders.map((decoder) =>
      html(
        "tr",
        {},
        html("th", {}, html("b", {}, decoder.name), ...decoder.topics.map(code)),
        ...["streams", "steps", "errors"].map((key) => html("td", {}, number(decoder[key]))),
      ),
    ),
  );
  show(
    "errors",
    ...(errors.length ? errors.map(rejection) : [quiet("li", "None since the daemon started.")]),
  );
}

function rejection({ time, topic, decoder, reason, suppressed }) {
  const others = suppressed ? `, after ${number(suppressed)} not shown` : "";
  return html(
    "li",
    {},
    code(topic),
    quiet("span", ` ${decoder}, ${clock(time)}${others}`),
    html("p", {}, reason),
  );
}

function lastHeard({ offline, state, heard }) {
  const was = offline && state ? `was ${state}, ` : "";
  return was + (heard === null ? "no reading" : `${age(heard)} ago`);
}

function showStreams({ streams, more }) {
  if (!firstListed && streams.length) {
    firstListed = keyOf(streams[0]);
    askStream();
  }
  show(
    "streams",
    ...streams.map((stream) =>
      html(
        "li",
        {},
        html(
          "a",
          { href: `#${keyOf(stream)}`, "aria-current": keyOf(stream) === chosen() },
          html("b", { title: stream.name }, stream.name),
          stream.offline ? offline() : html("span", {}, swatch(stream.colour), stream.state ?? "–"),
          quiet("span", stream.decoder),
          stream.anomalous && !stream.offline
            ? html("span", { class: "bad" }, "anomalous")
            : quiet("span", lastHeard(stream)),
        ),
      ),
    ),
  );
  show(
    "list-note",
    more ? "There are more. Type to narrow the list." : streams.length ? "" : "No stream matches.",
  );
}

function showStream(stream) {
  byId("model").hidden = !stream;
  if (stream) {
    showHeading(stream);
    // A large one takes a phone too long to draw every second.
    const model = JSON.stringify(stream.model);
    if (model !== shownModel) showModel(stream.model);
    shownModel = model;
  } else {
    show("title", "No such stream");
    show("details");
  }
  chart = stream?.chart && drawChart(stream.chart, stream.model, byId("chart").clientWidth || 800);
  const nothing = stream ? "No recent steps are in memory. The chart starts with the next." : "";
  byId("chart").replaceChildren(chart?.picture ?? quiet("p", nothing));
  showReadout();
}

function showHeading(stream) {
  const sure = stream.chart?.newest[stream.model.states.indexOf(stream.state)];
  const state = [stream.state ?? "no state yet", sure === undefined ? "" : percent(sure)].join(" ");
  const now = stream.offline ? offline() : html("span", {}, swatch(stream.colour), state);
  const since = `since ${stream.approximate ? "about " : ""}${clock(stream.since)}`;
  show("title", html("b", {}, stream.name), now);
  show(
    "details",
    [
      stream.decoder,
      stream.offline && stream.heard !== null && `last reading ${age(stream.heard)} ago`,
      stream.since && (stream.offline ? `was ${stream.state}` : `${stream.state} ${since}`),
      stream.ended
        ? "episode ended"
        : !stream.offline && `episode ${stream.episode}, ${number(stream.undecided)} undecided`,
      stream.idle && "kept on disk",
      stream.anomalous && `${stream.offline ? "did" : "does"} not fit its model`,
    ]
      .filter(Boolean)
      .join(" · "),
  );
}

function showReadout() {
  show("readout", ...(chart?.point(pointer) ?? []));
}

function showModel({ states, colours, matrix, rates }) {
  const isDense = byId("matrix").classList.toggle("dense", states.length > MOST_WITH_FIGURES);
  const hint = isDense ? " Columns are in the order of the rows. Point at a cell for more." : "";
  const meaning = rates ? "Moves per hour" : "The chance of each move in one step";
  show(
    "model-note",
    matrix
      ? `${meaning}, from the row's state to the column's.${hint}`
      : "It has too many states to draw.",
  );
  if (!matrix) return show("matrix");
  const most = Math.max(...matrix.flat()) || 1;
  const heading = (scope, name, ...marks) => html("th", { scope, title: name }, ...marks, name);
  function cell(value, from, to) {
    const figure = number(rates ? 3600 * value : value, !rates && value > 0.99 ? 6 : 3);
    const title = `${states[from]} to ${states[to]}: ${figure}`;
    const element = html("td", { title }, isDense ? "" : value ? figure : "·");
    element.style.setProperty("--heat", (value / most) ** 0.35); // so that rare moves still show
    return element;
  }
  show(
    "matrix",
    html(
      "thead",
      {},
      html("tr", {}, html("th"), ...states.map((name) => heading("col", name))),
    ),
    html(
      "tbody",
      {},
      ...matrix.map((row, from) =>
        html(
          "tr",
          {},
          heading("row", states[from], swatch(colours[from])),
          ...row.map((value, to) => cell(value, from, to)),
        ),
      ),
    ),
  );
}

poll(1, () => "overview", showOverview);
const askStream = poll(
  1,
  () => chosen() && `stream?${chosen()}&last=${byId("last").value}`,
  showStream,
);
const askStreams = poll(
  2,
  () => `streams?${new URLSearchParams({ search: byId("search").value.trim() })}`,
  showStreams,
);

byId("search").addEventListener("input", askStreams);
byId("last").addEventListener("change", askStream);
addEventListener("hashchange", askStream);
addEventListener("hashchange", askStreams);
new ResizeObserver(askStream).observe(byId("stream"));
for (const type of ["pointerdown", "pointermove", "pointerleave"]) {
  byId("chart").addEventListener(type, (event) => {
    const isGone = type === "pointerleave" && event.pointerType === "mouse";
    pointer = isGone ? null : event.clientX - byId("chart").getBoundingClientRect().left;
    showReadout();
  });
}
