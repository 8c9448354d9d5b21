/* exported startPlayers */
// Draws the data of flow.py and stepping.py. What comes from a run enters the page only as text nodes.
"use strict";

const ICONS = {
  first: "M1 1h2v10H1zM11 1v10L4 6z",
  back: "M8 0l1.5 1.5L5 6l4.5 4.5L8 12 2 6z",
  play: "M2 0l9 6-9 6z",
  pause: "M2 1h3v10H2zM7 1h3v10H7z",
  next: "M4 0L2.5 1.5 7 6l-4.5 4.5L4 12l6-6z",
  last: "M9 1h2v10H9zM1 1v10l7-5z",
};
const SHAPES = {
  o: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
  s: "M-4-4h8v8h-8z",
  D: "M0-5l5 5-5 5-5-5z",
  v: "M-5-4h10L0 5z",
  P: "M-1-4h2v3h3v2H1v3h-2V1h-3v-2h3z",
  x: "M-4-4l8 8M4-4l-8 8",
  "|": "M-1-5h2v10h-2z",
  ".": "M-1.5 0a1.5 1.5 0 1 0 3 0a1.5 1.5 0 1 0-3 0",
};

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}
const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const colour = (name) => `var(--${name.replace(" ", "-")})`;
const count = (number) => Math.round(number).toLocaleString("en");
const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
const icon = (name) => svg("svg", { viewBox: "0 0 12 12", "aria-hidden": true }, svg("path", { d: ICONS[name] }));
const chips = (labels) => [...new Set(labels)].map((label) => el("span", { class: "chip" }, label));
const duration = (seconds) =>
  seconds < 0.9995 ? `${Number((seconds * 1000).toPrecision(3))} ms` : `${Number(seconds.toFixed(2))} s`;

// The controls. A view has `length` places, plays `pace` of them a second, and draws one with `show`.

function mount(host, data) {
  const slider = el("input", { type: "range", min: 0, "aria-label": data.view === "steps" ? "Step" : "Time" });
  const head = el("div", { class: "head" });
  const sentence = el("div", { class: "sentence", role: "status" });
  const track = (picture) => el("div", { class: "track" }, picture, head, slider);
  const view = (data.view === "steps" ? stepsView : flowView)(data, track, sentence);
  const last = view.length - 1;
  const clock = el("span", { class: "clock" });
  const speeds = [0.25, 0.5, 1, 2, 4].map((factor) => new Option(`${factor}×`, factor, false, factor === 1));
  const speed = el("select", { "aria-label": "Speed", title: "Speed" }, speeds);
  let place = 0;
  let timer = null;

  function go(to) {
    place = Math.max(0, Math.min(last, to));
    slider.value = Math.floor(place);
    head.style.left = `${(100 * (view.smooth ? place : Math.floor(place))) / Math.max(1, last)}%`;
    clock.textContent = view.show(place, Number(speed.value));
    slider.setAttribute("aria-valuetext", clock.textContent);
    sentence.classList.toggle("wrong", Boolean(data.flagged) && Math.floor(place) === data.opening);
    for (const name of ["first", "back"]) buttons[name].setAttribute("aria-disabled", place === 0);
    for (const name of ["next", "last"]) buttons[name].setAttribute("aria-disabled", place === last);
  }

  function setPlaying(playing) {
    cancelAnimationFrame(timer);
    timer = null;
    buttons.play.replaceChildren(icon(playing ? "pause" : "play"), el("span", {}, playing ? "Pause" : "Play"));
    sentence.setAttribute("aria-live", playing && view.smooth ? "off" : "polite");
    if (!playing) return;
    if (place === last) go(0);
    let before = null;
    let exact = place;
    timer = requestAnimationFrame(function advance(now) {
      exact += (Math.min(now - (before ?? now), 250) / 1000) * view.pace * speed.value;
      before = now;
      const stride = matchMedia("(prefers-reduced-motion: reduce)").matches ? view.stride : view.smooth ? 0 : 1;
      if (Math.abs(exact - place) >= stride || exact >= last) go(stride ? Math.floor(exact) : exact);
      if (place < last && host.isConnected) timer = requestAnimationFrame(advance);
      else setPlaying(false);
    });
  }

  const jump = (to) => () => {
    setPlaying(false);
    go(to());
  };
  const actions = {
    first: jump(() => 0),
    back: jump(() => Math.floor(place) - view.stride),
    play: () => setPlaying(timer === null),
    next: jump(() => Math.floor(place) + view.stride),
    last: jump(() => last),
    wrong: jump(() => data.opening),
  };
  const buttons = {
    first: el("button", { "aria-label": "To the start", title: "To the start (Home)" }, icon("first")),
    back: el("button", { title: "Left arrow" }, icon("back"), el("span", {}, "Back")),
    next: el("button", { title: "Right arrow" }, el("span", {}, "Next"), icon("next")),
    last: el("button", { "aria-label": "To the end", title: "To the end (End)" }, icon("last")),
    play: el("button", { class: "play", title: "Space" }),
    wrong: el("button", data.flagged ? {} : { hidden: "" }, "To the failure"),
  };
  for (const name in buttons) buttons[name].addEventListener("click", actions[name]);
  slider.max = last;
  slider.addEventListener(
    "input",
    jump(() => Number(slider.value)),
  );
  speed.addEventListener("change", () => go(place));

  const { first, back, next, play, wrong } = buttons;
  const player = el(
    "div",
    { class: `player ${data.view}`, tabindex: 0, role: "group", "aria-label": `Player: ${data.title}` },
    el("p", { class: "title" }, data.title),
    el("div", { class: "controls" }, first, back, next, buttons.last, play, speed, wrong, clock),
    view.parts,
    data.note ? el("p", { class: "soft" }, data.note) : null,
  );
  for (const [name, value] of Object.entries(data.colours)) {
    if (name !== "fault") player.style.setProperty(`--${name.replace(" ", "-")}`, value);
  }
  const keys = { ArrowLeft: "back", PageUp: "back", ArrowRight: "next", PageDown: "next", Home: "first", End: "last" };
  player.addEventListener("keydown", (event) => {
    if (event.shiftKey || event.ctrlKey || event.altKey || event.metaKey) return;
    // A notebook takes these keys for its own shortcuts, unless they stop here.
    if (event.key in keys || [" ", "Enter", "ArrowUp", "ArrowDown"].includes(event.key)) event.stopPropagation();
    const action = event.key === " " && !event.target.matches("button") ? "play" : keys[event.key];
    if (action && event.target !== speed) {
      event.preventDefault();
      actions[action]();
    }
  });
  // A button that kept the focus after a click would take the next Space for another click.
  player.addEventListener("click", (event) => {
    if (event.pointerType && event.target.closest("button")) player.focus({ preventScroll: true });
  });
  host.attachShadow({ mode: "open" }).append(el("style", {}, data.style), player);
  setPlaying(false);
  go(data.opening);
  // A notebook may lay an output out long after its script has run.
  new ResizeObserver(() => go(place)).observe(player);
}

// A few requests, one event at a time.

// For each kind of step: its shape, its colour, whether it is filled, and its name in the key if that is not the kind.
const STEP_MARKERS = {
  arrival: ["|", "waiting", true],
  "query queued": ["s", "queue", true],
  query: ["s", "database", true, "query starts"],
  "query ends": ["s", "database", false],
  end: ["|", "good", true, "right answer"],
  "bad end": ["x", "database", true, "bad answer, or none"],
  fault: ["v", "fault", true],
  "fault ends": ["v", "fault", false],
  expiry: ["x", "cache", true, "expiry or eviction"],
  switch: ["|", "lock", true, "thread switch"],
  reply: ["o", "timed out", false, "late reply"],
};
const OTHER_MARKER = [".", "timed out", true, "wait or other step"];
const ENDINGS = ["end", "bad end", "task ends"];
const TOKENS =
  /(#.*)|("[^"]*"|'[^']*')|\b(async|await|def|return|if|elif|else|while|for|try|except|finally|with|raise)\b/g;

function highlighted(code) {
  const kinds = [null, "comment", "string", "keyword"];
  const parts = code.split(TOKENS).map((text, n) => text && (n % 4 ? el("span", { class: kinds[n % 4] }, text) : text));
  return parts.filter(Boolean);
}

// Returns the picture, and a key to the marks that it has.
function lanesPicture(data, steps) {
  const ROW = 19;
  const x = (n) => `${(100 * n) / Math.max(1, steps.length - 1)}%`;
  const y = (lane) => (lane + 1.5) * ROW;
  const picture = svg("svg", { height: (data.lanes.length + 1) * ROW, "aria-hidden": true });
  const samples = new Map();
  const bar = (lane, from, to, stroke, width, name) => {
    const look = { stroke, "stroke-width": width };
    picture.append(svg("line", { x1: x(from), x2: x(to), y1: y(lane), y2: y(lane), ...look }));
    if (name) samples.set(name, svg("line", { x1: -9, x2: 9, ...look }));
  };
  const mark = (n, name, shape) => {
    picture.append(svg("svg", { x: x(n), y: y(steps[n].lane), overflow: "visible" }, shape));
    samples.set(name, shape.cloneNode());
  };
  data.lanes.forEach((_, lane) => {
    const own = steps.flatMap((step, n) => (step.lane === lane ? [n] : []));
    if (own.length) bar(lane, own[0], own.at(-1), "var(--rule)", 2);
  });
  const querying = data.lanes.map(() => 0);
  steps.slice(0, -1).forEach((step, n) => {
    if (step.faults.length) bar(-1, n, n + 1, "var(--rule)", 9, "fault in force");
    if (step.lane >= 0) querying[step.lane] += { query: 1, "query ends": -1 }[step.kind] ?? 0;
    querying.forEach((queries, lane) => queries > 0 && bar(lane, n, n + 1, colour("database"), 5, "query runs"));
  });
  steps.forEach(({ kind }, n) => {
    const [shape, hue, solid, name = kind] = data.markers[kind] ?? STEP_MARKERS[kind] ?? OTHER_MARKER;
    const look = { stroke: colour(hue), fill: solid ? colour(hue) : "none", "stroke-width": 1.4 };
    mark(n, name, svg("path", { d: SHAPES[shape], ...look }));
  });
  if (data.flagged) {
    const ring = svg("circle", { r: 9, fill: "none", stroke: colour("database"), "stroke-width": 2 });
    mark(data.opening, "the failure", ring);
  }
  const entry = (name) =>
    el("span", {}, svg("svg", { viewBox: "-10 -10 20 20", "aria-hidden": true }, samples.get(name)), name);
  return [picture, el("p", { class: "legend soft" }, [...samples.keys()].sort().map(entry))];
}

function sourcePanel(data) {
  const node = el("div", { class: "source", tabindex: 0, role: "region", "aria-label": "The code" });
  const rows = data.functions.map(([name, first, source]) => {
    const lines = source.split("\n").map((code, n) => {
      const text = el("span", { style: `--indent: ${Math.max(0, code.search(/\S/)) + 4}ch` }, highlighted(code));
      return el("div", { class: "line" }, el("span"), el("span", {}, String(first + n)), text);
    });
    node.append(el("div", { class: "name soft" }, name), ...lines);
    return lines;
  });
  const row = ([where, number]) => rows[where][number - data.functions[where][1]];

  // The pane keeps the line of the lane `followed` in sight. If that lane is at none, any lane's line will do.
  function show(step, followed) {
    for (const line of rows.flat()) {
      line.className = "line";
      line.firstChild.replaceChildren();
    }
    for (const [lane, stack] of step.positions) {
      const here = row(stack.at(-1));
      here.firstChild.append(badge(data, lane, lane === step.lane));
      here.classList.add("occupied");
      if (lane !== step.lane) continue;
      for (const place of stack) row(place).classList.add("calling");
      if (!ENDINGS.includes(step.kind)) here.classList.add("here");
    }
    const own = step.positions.filter(([lane]) => lane === followed);
    const wanted = (own.length ? own : step.positions).map(([, stack]) => row(stack.at(-1)));
    const inSight = (line) =>
      Math.abs(line.offsetTop - node.scrollTop - node.clientHeight / 2) < node.clientHeight / 2 - 36;
    if (wanted.length && !wanted.some(inSight)) node.scrollTop = wanted[0].offsetTop - node.clientHeight / 2;
  }
  return { node, show, code: (stack) => row(stack.at(-1)).lastChild.textContent.trim() };
}

function badge(data, lane, acting) {
  const [name] = data.lanes[lane];
  const classes = `badge${name.includes("'s ") ? " task" : ""}${acting ? " acting" : ""}`;
  return el("span", { class: classes, title: name }, `${name.startsWith("worker") ? "w" : ""}${name.match(/\d+/)}`);
}

function keysTable(data, step, before) {
  const earlier = before?.keys ?? step.keys;
  const alive = step.keys.map(([key]) => key);
  const crowdedOut = step.moreKeys && step.keys.length >= earlier.length;
  const gone = crowdedOut ? [] : earlier.filter(([key]) => !alive.includes(key));
  const rows = [...step.keys, ...gone]
    .sort(([one], [other]) => (one < other ? -1 : 1))
    .map((entry) => {
      const [key, value, expires, writer] = entry;
      const left = expires === null ? "none" : `${Math.max(0, expires - step.time).toFixed(3)} s`;
      return el(
        "tr",
        { class: gone.includes(entry) ? "changed gone" : earlier.includes(entry) ? "" : "changed" },
        el("td", {}, el("code", {}, key)),
        el("td", {}, el("code", {}, data.texts[value]), writer ? el("span", { class: "soft" }, ` by ${writer}`) : null),
        el("td", {}, gone.includes(entry) ? "gone" : left),
      );
    });
  const rest = step.moreKeys ? "Redis has other keys too." : rows.length ? "" : "Redis is empty.";
  const heading = el(
    "tr",
    {},
    ["Keys in Redis, and their values", "", "TTL"].map((name) => el("th", {}, name)),
  );
  return el("div", {}, el("table", {}, heading, rows), el("p", { class: "soft" }, rest));
}

function stepsView(data, track, sentence) {
  const text = (number) => data.texts[number];
  const steps = data.steps.map(([time, kind, lane, told, command, reply, positions, keys, moreKeys, rows, faults]) => ({
    time,
    kind,
    lane,
    moreKeys,
    sentence: text(told),
    command: text(command),
    reply: text(reply),
    rows: rows.map(text),
    faults: faults.map(text),
    positions: positions.map(([row, stack]) => [row, data.stacks[stack]]),
    keys: keys && keys.map((entry) => data.entries[entry]),
  }));
  const source = sourcePanel(data);
  const [names, lines, state] = [el("div"), el("div", { class: "standing" }), el("div", { class: "state" })];
  const panels = data.functions.length ? el("div", { class: "panels" }, source.node, state) : state;
  const section = (name, ...content) => el("div", {}, el("p", { class: "soft" }, name), ...content);

  function standing(lane, n) {
    const over = lane === steps[n].lane && ENDINGS.includes(steps[n].kind);
    const stacks = steps[n].positions.filter(([row]) => row === lane).map(([, stack]) => stack);
    const latest = steps.slice(0, n + 1).findLast((step) => step.lane === lane);
    const code = el("code", {}, [...new Set(stacks.map(source.code))].join("  |  "));
    if (stacks.length) return over ? el("span", { class: "soft" }, "last waited at ", code) : code;
    return el("span", { class: "soft" }, latest?.sentence.replace(/^Request \d+('s \w+ in \S+)? /, "") ?? "");
  }

  function show(place) {
    const n = Math.floor(place);
    const step = steps[n];
    const row = (lane, ...content) => el("div", { class: lane === step.lane ? "row acting" : "row" }, ...content);
    names.replaceChildren(
      el("div", { class: "row soft" }, "faults, expiries"),
      ...data.lanes.map(([name, worker], lane) =>
        row(lane, name, worker === null ? null : el("span", { class: "soft worker" }, ` on worker ${worker}`)),
      ),
    );
    lines.replaceChildren(
      el(
        "div",
        { class: "row faults" },
        step.faults.length ? chips(step.faults) : el("span", { class: "soft" }, "no fault in force"),
      ),
      ...data.lanes.map((_, lane) => row(lane, badge(data, lane, lane === step.lane), " ", standing(lane, n))),
    );
    const quoted = ["wait", "switch"].includes(step.kind) && step.sentence.match(/^(.*?)`(.*)`\.$/);
    sentence.replaceChildren(el("p", {}, quoted ? [quoted[1], el("code", {}, quoted[2])] : step.sentence));
    const exchange = [step.command, step.reply && `→ ${step.reply}`].map((part) => el("p", {}, el("code", {}, part)));
    state.replaceChildren(
      section("Command and reply", el("div", { class: "command" }, exchange)),
      step.keys ? keysTable(data, step, steps[n - 1]) : "",
      step.rows.length
        ? section(
            "In the database",
            step.rows.map((product) => el("p", {}, product)),
          )
        : "",
    );
    source.show(step, steps.slice(n).find(({ lane }) => lane >= 0)?.lane); // at a fault, the lane that acts next
    const since = n && step.time - steps[n - 1].time;
    return `Step ${n + 1} of ${steps.length}, at ${step.time.toFixed(4)} s (${since ? `+${duration(since)}` : "+0"})`;
  }

  const [picture, key] = lanesPicture(data, steps);
  const lanes = el("div", { class: "lanes" }, names, track(picture), lines, key);
  return { parts: [lanes, sentence, panels], length: steps.length, pace: 0.6, stride: 1, smooth: false, show };
}

// Heavy traffic. The counts are exact. A trip takes far less time than a frame, so its dot is slowed down to be seen.

const HOP = 8; // frames
const [TOP, HEIGHT] = [40, 150];
const [NARROW, WIDE] = [260, 900]; // pixels
const TRIP_LOOKS = {
  arrival: ["waiting"],
  hit: ["cache"],
  miss: ["cache", "hollow"],
  lock: ["lock"],
  busy: ["lock", "hollow"],
  other: ["timed out"],
  unanswered: ["fault"],
  "miss and query": ["database"],
  query: ["database"],
  row: ["database"],
};
const dot = (x, y, r) =>
  `M${(x - r).toFixed(1)} ${y.toFixed(1)}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

// The left and right edges of the stage's boxes. A stage is laid out for its width, so that its words keep their size.
function columns(width) {
  const edge = (narrow, wide) => narrow + ((wide - narrow) * (width - NARROW)) / (WIDE - NARROW);
  return {
    workers: [edge(2, 100), edge(94, 258)],
    redis: [edge(102, 400), edge(170, 500)],
    queue: [edge(176, 588), edge(212, 766)],
    pool: [edge(216, 772), edge(258, 898)],
  };
}
const centre = ([left, right]) => (left + right) / 2;

// The points of a trip, each with its time in hops from the event. `y` is its worker, and `spread` is from 0 to 1.
function route(boxes, kind, y, spread) {
  const middle = TOP + 20 + spread * (HEIGHT - 40);
  const [shopper, door, worker, redis, queue] = [
    [0, middle],
    [boxes.workers[0] - 4, y],
    [boxes.workers[1] + 4, y],
    [boxes.redis[0] - 4, middle],
    [boxes.queue[0] + 2, middle],
  ];
  const below = TOP + HEIGHT + 12 + 14 * spread;
  if (kind === "arrival")
    return [
      [-3, shopper],
      [-2, door],
    ];
  if (kind === "miss and query")
    return [
      [-2, worker],
      [-1, redis],
      [0, queue],
    ];
  if (kind === "query")
    return [
      [-1.5, worker],
      [-1, [boxes.redis[0] - 10, below]],
      [-0.4, [boxes.redis[1] + 10, below]],
      [0, queue],
    ];
  if (kind === "row")
    return [
      [0, [centre(boxes.pool), TOP + HEIGHT]],
      [0.1, [centre(boxes.pool) - 26, below]],
      [1.1, [boxes.redis[0] - 10, below]],
      [1.5, worker],
    ];
  if (kind === "unanswered")
    return [
      [-2, worker],
      [-1, redis],
    ];
  return kind in TRIP_LOOKS
    ? [
        [-2, worker],
        [-1, redis],
        [0, worker],
      ]
    : [
        [0, door],
        [1, shopper],
      ];
}

function movingDots(data, boxes, rowY) {
  const looks = { ...TRIP_LOOKS, ...Object.fromEntries(data.endings.map(([label, hue]) => [label, [hue]])) };
  const node = svg("g", { class: "moving" });
  const kinds = Object.entries(data.trips).map(([kind, [gaps, rows]]) => {
    let tenths = 0;
    const trips = gaps.map((gap, n) => {
      const spread = (n * 0.618) % 1;
      return [(tenths += gap) / 10, route(boxes, kind, rowY(rows[n]) + 10 * (spread - 0.5), spread)];
    });
    const [hue, hollow] = looks[kind];
    const path = svg("path", { fill: hollow ? "none" : colour(hue), stroke: colour(hue), "stroke-width": 1.2 });
    node.append(path);
    return [path, trips];
  });

  function show(place) {
    for (const [path, trips] of kinds) {
      let outline = "";
      for (const [frame, points] of trips) {
        const hops = (place + 1 - frame) / HOP;
        const leg = hops < points[0][0] ? -1 : points.findIndex(([time]) => time > hops);
        if (leg < 1) continue;
        const [[start, [x1, y1]], [end, [x2, y2]]] = points.slice(leg - 1);
        const share = (hops - start) / (end - start);
        outline += dot(x1 + share * (x2 - x1), y1 + share * (y2 - y1), 2.5);
      }
      path.setAttribute("d", outline);
    }
  }
  return { node, show };
}

// Returns a function that outlines so many cells, column by column from the right edge of a box that holds `most`.
function grid(box, most) {
  const [right, width] = [box[1] - 3, box[1] - box[0] - 6];
  const each = Math.ceil(most / (9 * width));
  let size = 30;
  while (Math.floor(width / size) * Math.floor(HEIGHT / size) * each < most) size -= 0.5;
  const rows = Math.floor(HEIGHT / size);
  return (cells) =>
    Array.from({ length: Math.ceil(cells / (each || 1)) }, (_, n) =>
      dot(right - size * (Math.floor(n / rows) + 0.5), TOP + size * ((n % rows) + 0.5), Math.round(size * 3.8) / 10),
    ).join("");
}

function loadChart(data) {
  const [frames, height] = [data.running.length, 84];
  const all = data.running.map((running, n) => running + data.queued[n]);
  const top = 1.3 * Math.max(data.pool, ...all);
  const x = (frame) => `${Math.min(100, (100 * frame) / (frames - 1))}%`;
  const area = (levels, hue) =>
    svg("path", {
      fill: colour(hue),
      d: `M0 ${top}${levels.map((level, n) => `V${top - level}H${n + 1}`).join("")}V${top}z`,
    });
  const label = (frame, y, words) =>
    svg(
      "text",
      { x: x(frame), y, dx: frame > 0.75 * frames ? -4 : 4, "text-anchor": frame > 0.75 * frames ? "end" : "start" },
      words,
    );
  const band = (from, to) => svg("rect", { x: x(from), width: x(to - from), height, fill: "var(--wash)" });
  const level = height * (1 - data.pool / top);
  const named = data.faults.filter(([name], n) => data.faults.findIndex(([other]) => other === name) === n).slice(0, 4);
  return svg(
    "svg",
    { height: height + 16, "aria-hidden": true },
    svg(
      "svg",
      { height, viewBox: `0 0 ${frames} ${top}`, preserveAspectRatio: "none" },
      area(all, "queue"),
      area(data.running, "database"),
    ),
    svg("line", { x2: "100%", y1: level, y2: level, stroke: "var(--soft)", "stroke-dasharray": "5 4" }),
    svg("line", { x2: "100%", y1: height, y2: height, stroke: "var(--soft)" }),
    data.faults.flatMap(([, from, to]) => [
      band(from, to),
      svg("line", { x1: x(from), x2: x(from), y2: height, stroke: "currentColor", "stroke-dasharray": "1 3" }),
    ]),
    named.map(([name, from], n) => label(from, 11 + 13 * n, name)),
    data.silences.map(([from, to]) =>
      svg("line", {
        x1: x(from),
        x2: x(to),
        y1: height,
        y2: height,
        stroke: "currentColor",
        "stroke-width": 7,
        "stroke-dasharray": "1 3",
      }),
    ),
    [0, 0.25, 0.5, 0.75, 1].map((share) =>
      svg(
        "text",
        {
          class: share % 0.5 ? "minor" : "",
          x: `${100 * share}%`,
          y: height + 15,
          "text-anchor": ["start", "middle", "end"][Math.ceil(share) + Math.floor(share)],
        },
        `${data.times[share * frames].toFixed(2)} s`,
      ),
    ),
  );
}

function runningTotals(counts) {
  let sum = 0;
  return counts.map((each) => (sum += each));
}

function stagePicture(data, width) {
  const boxes = columns(width);
  const roomy = width > 600;
  const commands = runningTotals(data.commands);
  const pitch = Math.min(44, (HEIGHT + 24) / data.workers.length);
  const rowY = (row) => TOP + (HEIGHT + 24) / 2 + pitch * (row + 0.5 - data.workers.length / 2) - 6;
  const text = (x, y, words = "", more = {}) => svg("text", { x, y, "text-anchor": "middle", ...more }, words);
  const figure = (x, y, more) => text(x, y, "", { class: "figure", ...more });
  const box = ([x, end], y, height, look) => svg("rect", { x, y, width: end - x, height, rx: 4, ...look });
  const busiest = Math.max(10, ...data.workers.map(([, waiting]) => Math.max(...waiting)));
  const [left, right] = boxes.workers;
  const workers = data.workers.map(([name, waiting], row) => {
    const y = rowY(row);
    const bar = box(boxes.workers, y - pitch / 2 + 2, pitch - 4, { fill: colour("waiting"), opacity: 0.55 });
    const frame = box(boxes.workers, y - pitch / 2 + 2, pitch - 4, { fill: "var(--wash)", stroke: "var(--soft)" });
    const label = text(left + 4, y + 5, roomy ? name : name.replace("workers ", ""), { "text-anchor": "start" });
    const number = figure(right - 4, y + 5, { "text-anchor": "end" });
    return { waiting, bar, number, node: svg("g", {}, bar, frame, label, number) };
  });
  const [queueCells, poolCells] = [grid(boxes.queue, Math.max(...data.queued)), grid(boxes.pool, data.pool)];
  const [queue, pool] = [svg("path", { fill: colour("queue") }), svg("path", { fill: colour("database") })];
  const sent = figure(centre(boxes.redis), TOP + 76);
  const queueEnd = Math.min(boxes.queue[1], width - 68); // where its words end, clear of the database's
  const queued = figure(queueEnd, 30, { "text-anchor": "end" });
  const running = figure(boxes.pool[1], 30, { "text-anchor": "end" });
  const outlined = { fill: colour("cache"), "fill-opacity": 0.16, stroke: colour("cache"), "stroke-width": 2 };
  const redis = svg(
    "g",
    {},
    box(boxes.redis, TOP, HEIGHT, outlined),
    text(centre(boxes.redis), 30, "Redis"),
    sent,
    text(centre(boxes.redis), TOP + 94, "commands"),
  );
  const dots = movingDots(data, boxes, rowY);
  const node = svg(
    "svg",
    { viewBox: `0 0 ${width} ${TOP + HEIGHT + 32}`, "aria-hidden": true },
    roomy && text(0, 30, "shoppers", { "text-anchor": "start" }),
    text(centre(boxes.workers), 13, "requests"),
    text(centre(boxes.workers), 30, "under way"),
    text(queueEnd, 13, "queue", { "text-anchor": "end" }),
    text(boxes.pool[1], 13, "database", { "text-anchor": "end" }),
    workers.map((worker) => worker.node),
    redis,
    box(boxes.queue, TOP - 2, HEIGHT + 4, { fill: "none", stroke: "var(--rule)", "stroke-dasharray": "4 3" }),
    box(boxes.pool, TOP - 2, HEIGHT + 4, { fill: "none", stroke: colour("database"), "stroke-width": 2 }),
    svg("path", { d: poolCells(data.pool), fill: "var(--wash)", stroke: "var(--rule)" }),
    queue,
    pool,
    queued,
    running,
    dots.node,
  );

  // `stopped` names the rows of workers, and Redis, that a fault has stopped.
  function show(place, stopped) {
    const n = Math.floor(place);
    workers.forEach(({ waiting, bar, number, node }, row) => {
      bar.setAttribute("width", ((right - left) * waiting[n]) / busiest);
      number.textContent = count(waiting[n]);
      node.classList.toggle("stopped", stopped.includes(String(row)));
    });
    redis.classList.toggle("stopped", stopped.includes("Redis"));
    queue.setAttribute("d", queueCells(data.queued[n]));
    pool.setAttribute("d", poolCells(data.running[n]));
    queued.textContent = count(data.queued[n]);
    running.textContent = `${count(data.running[n])} of ${count(data.pool)}`;
    sent.textContent = count(commands[n]);
    dots.show(place);
  }
  return { node, width, show };
}

function flowView(data, track, sentence) {
  const frames = data.running.length;
  const queries = runningTotals(data.queries);
  const stage = el("div", { class: "stage" });
  let picture = null;
  const key = (hue, hollow, ...words) =>
    el(
      "span",
      {},
      el("i", { style: `color: ${colour(hue)}; background: ${hollow ? "none" : "currentColor"}` }),
      ...words,
    );
  const endings = data.endings.map(([label, hue, counts]) => [runningTotals(counts), el("b"), label, hue]);
  const trips = {
    hit: "hit",
    miss: "miss",
    "miss and query": "miss, then a query",
    lock: "lock taken",
    busy: "lock busy",
    other: "other command",
    unanswered: "no reply",
  };
  const moving = Object.keys(trips)
    .filter((kind) => kind in data.trips)
    .map((kind) => key(TRIP_LOOKS[kind][0], TRIP_LOOKS[kind][1], trips[kind]));
  const peak = Math.max(...data.running.map((busy, n) => busy + data.queued[n]));
  const total = el("b");

  function describe(n) {
    const silence = data.silences.find(([from, to]) => from <= n && n + 1 <= to);
    const waiting = data.workers.reduce((sum, [, counts]) => sum + counts[n], 0);
    if (silence) return `Nothing happens for ${silence[2]}, which is skipped.`;
    if (data.queued[n])
      return `Every connection is busy, and the queue holds ${plural(data.queued[n], "query", "queries")}.`;
    const doing = data.running[n] ? `runs ${plural(data.running[n], "query", "queries")}` : "is idle";
    return `The database ${doing}, with ${plural(waiting, "request")} under way.`;
  }

  function show(place, speed) {
    const n = Math.floor(place);
    const faults = data.faults.filter(([, from, to]) => from < n + 1 && n < Math.max(to, from + 3 * HOP));
    const stopped = faults.filter(([, , to]) => n < to).map((fault) => fault[3]);
    const width = Math.max(NARROW, stage.clientWidth);
    if (picture?.width !== width) {
      picture = stagePicture(data, width);
      stage.replaceChildren(picture.node);
    }
    picture.show(place, stopped);
    total.textContent = plural(queries[n], "query", "queries");
    for (const [sum, number] of endings) number.textContent = count(sum[n]);
    sentence.replaceChildren(
      el("p", {}, describe(n)),
      el("p", { class: "faults" }, chips(faults.map(([label]) => label))),
    );
    const factor = (data.seconds / frames) * pace * speed;
    const rate =
      factor < 1
        ? `${Number((1 / factor).toPrecision(2))} times slower`
        : `${Number(factor.toPrecision(2))} times faster`;
    return `${data.times[n + 1].toFixed(3)} s, played ${rate}`;
  }

  const pace = 22;
  const parts = [
    stage,
    el(
      "p",
      { class: "legend soft moving" },
      moving,
      data.every > 1 && `A moving dot stands for about ${count(data.every)}.`,
    ),
    sentence,
    el(
      "p",
      { class: "soft" },
      `Queries running and queued (peak ${count(peak)}; the dashed line is the pool). Drag along it to move in time.`,
    ),
    track(loadChart(data)),
    el(
      "p",
      { class: "legend" },
      el("span", {}, "So far: ", total),
      endings.map(([, number, label, hue]) => key(hue, false, number, ` ${label}`)),
    ),
  ];
  return { parts, length: frames, pace, stride: 10, smooth: true, show };
}

function startPlayers(className) {
  for (const host of document.getElementsByClassName(className)) {
    const data = host.querySelector("script");
    if (data && !host.shadowRoot) mount(host, JSON.parse(data.textContent));
  }
}
