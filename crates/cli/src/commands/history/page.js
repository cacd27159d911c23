"use strict";
// Names come from a file that nobody vouches for, so they only ever become text nodes.

const MAP_PIXELS = 480;
const ROW_PIXELS = 18;
const NAMED = 4;
const [LOW, MIDDLE, HIGH] = [[240, 246, 250], [96, 165, 216], [16, 24, 84]];
const [BAD, UNREAD] = [[221, 51, 51], [136, 136, 136, 90]];
const find = (selector) => document.querySelector(selector);
const isPositive = (value) => typeof value === "number" && value > 0 && value < Infinity;
const count = (number, one, many) => `${number} ${number === 1 ? one : many}`;

function real(value) {
  if (typeof value !== "number") return value ?? "-";
  return value && (value < 1e-3 || value >= 1e6) ? value.toExponential(2) : String(+value.toPrecision(4));
}

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return Object.assign(made, { textContent: text });
}

// What the map can show: each title with a function that gives a leaf's values, one for each step.
// The relative ones put leaves of any size on one scale.
function measures(steps) {
  const of = (key) => (row) => steps.map((step) => step[key][row]);
  const over = (values, base) => values.map((value) => (isPositive(value) ? value / base : value));
  const growth = (key) => (row) => over(of(key)(row), of(key)(row).find(isPositive));
  return {
    "change from the step before": of("change"),
    "norm, relative to the first": growth("norm"),
    "largest value, relative to the first": growth("max_abs"),
    "norm": of("norm"),
    "largest value": of("max_abs"),
  };
}

// A cell's heat is the logarithm of its value. These three sort around all such numbers.
const [NOTHING, ZERO, NOT_FINITE] = [-Infinity, -1e9, Infinity];

function heats(steps, rows, measure) {
  const heat = (value) => (isPositive(value) ? Math.log10(value) : value === 0 ? ZERO : NOTHING);
  const all = Array.from({ length: rows }, (_, row) => Float32Array.from(measure(row).map(heat)));
  steps.forEach((step, at) => step.not_finite.forEach((_, row) => (all[row][at] = NOT_FINITE)));
  return all;
}

// Where leaves outnumber pixels, a band of the map shows the hottest of its leaves, so none is missed.
function bandsOf(shown, heat) {
  const total = Math.min(shown.length, MAP_PIXELS);
  const edge = (band) => Math.ceil((band * shown.length) / total);
  return Array.from({ length: total }, (_, band) => {
    const rows = shown.slice(edge(band), edge(band + 1));
    const hottest = (_, at) => rows.reduce((a, b) => (heat[b][at] > heat[a][at] ? b : a));
    return Array.from(heat[rows[0]], hottest);
  });
}

function colour(heat, low, high) {
  if (heat === NOT_FINITE || heat === NOTHING) return heat > 0 ? BAD : UNREAD;
  const share = 2 * Math.min(1, Math.max(0, (heat - low) / (high - low)));
  const [from, to, part] = share < 1 ? [LOW, MIDDLE, share] : [MIDDLE, HIGH, share - 1];
  return from.map((channel, at) => channel + (to[at] - channel) * part);
}

function drawLegend(low, high) {
  const swatch = (background, width = "") => {
    const made = element("i", "");
    Object.assign(made.style, { background, width });
    return made;
  };
  const scale = swatch(`linear-gradient(90deg, rgb(${LOW}), rgb(${MIDDLE}), rgb(${HIGH}))`, "8em");
  const keys = [swatch("var(--bad)"), "NaN or Inf ", swatch("#8886"), "no value"];
  find("#legend").replaceChildren(`≤ ${real(10 ** low)}`, scale, `${real(10 ** high)} `, ...keys);
}

function drawMap(bands, heat, steps) {
  const canvas = Object.assign(find("canvas"), { width: steps.length, height: bands.length });
  find("#plot").style.height = `${Math.min(MAP_PIXELS, bands.length * ROW_PIXELS)}px`;
  const cells = Float32Array.from(bands.flatMap((rows) => rows.map((row, at) => heat[row][at])));
  const sorted = cells.filter((cell) => cell > ZERO && cell < NOT_FINITE).sort();
  // A few tiny values must not use up the scale.
  const low = sorted[Math.floor(sorted.length / 50)] ?? 0;
  const high = Math.max(sorted.at(-1) ?? 0, low + 0.3);
  drawLegend(low, high);
  if (!bands.length) return;
  const image = new ImageData(steps.length, bands.length);
  image.data.fill(255);
  cells.forEach((cell, at) => image.data.set(colour(cell, low, high), 4 * at));
  canvas.getContext("2d").putImageData(image, 0, 0);
}

// Puts as many of `labels` along an axis as there is room for.
function drawAxis(axis, labels, side, room) {
  const every = Math.ceil(labels.length / Math.max(1, Math.floor(room)));
  const label = (text, at) => {
    const made = element("div", text, { title: text });
    made.style[side] = `${(100 * (at + 0.5)) / labels.length}%`;
    return [made];
  };
  axis.replaceChildren(...labels.flatMap((text, at) => (at % every ? [] : label(text, at))));
}

function curve(title, steps, row, key) {
  const values = steps.map((step) => step[key][row]);
  const logs = values.filter(isPositive).map(Math.log10);
  const [low, high] = [Math.min(...logs), Math.max(...logs)];
  const x = (at) => 60 + (330 * (at + 0.5)) / steps.length;
  const y = (value) => (high > low ? 120 - (110 * (Math.log10(value) - low)) / (high - low) : 65);
  const point = (value, at) =>
    isPositive(value) ? `${isPositive(values[at - 1]) ? "L" : "M"}${x(at)} ${y(value)}h0` : "";
  const text = (x, y, anchor, words) => shape("text", { x, y, "text-anchor": anchor }, words);
  const picture = shape("svg", { viewBox: "0 0 400 145", role: "img", "aria-label": title });
  picture.append(shape("path", { d: values.map(point).join("") }));
  steps.forEach((step, at) => {
    const dot = (cy, fill, why) => {
      const made = shape("circle", { cx: x(at), cy, r: 3, fill });
      made.append(shape("title", {}, `${why} at step ${step.step}`));
      picture.append(made);
    };
    if (step.not_finite.has(row)) dot(6, "var(--bad)", "NaN or Inf");
    else if (step.jumps.has(row) && isPositive(values[at])) dot(y(values[at]), "var(--jump)", "a jump");
  });
  const ends = logs.length ? new Set([10 ** low, 10 ** high]) : [];
  for (const value of ends) picture.append(text(56, y(value) + 4, "end", real(value)));
  if (!logs.length) picture.append(text(225, 69, "middle", values.includes(0) ? "zero" : "no value"));
  picture.append(text(60, 139, "start", steps[0].step), text(392, 139, "end", steps.at(-1).step));
  const figure = element("figure", "");
  figure.append(element("figcaption", title), picture);
  return figure;
}

function listFindings({ steps, first_not_finite: first, jumps, frozen }, pick) {
  const finding = (text, names, className = "") => {
    const item = element("li", `${text} ${count(names.length, "leaf", "leaves")}:`, { className });
    const link = (name) => element("button", name, { onclick: () => pick(name) });
    item.append(...names.slice(0, NAMED).map(link), names.length > NAMED ? "…" : "");
    return item;
  };
  const items = [];
  if (first) items.push(finding(`First NaN or Inf at step ${first.step} in`, first.leaves, "bad"));
  for (const step of [...new Set(jumps.map((jump) => jump.step))].slice(0, 3)) {
    const names = jumps.filter((jump) => jump.step === step).map((jump) => jump.name);
    items.push(finding(`First jump at step ${step} in`, names));
  }
  if (frozen.length) items.push(finding("No change ever in", frozen));
  const unread = steps.filter((step) => step.problem);
  items.push(...unread.slice(0, NAMED).map((step) => element("li", `Step ${step.step}: ${step.problem}`)));
  if (unread.length > NAMED) items.push(element("li", `${unread.length - NAMED} more steps are not whole`));
  find("#findings").replaceChildren(...items);
}

function start(data) {
  const { location, names, steps } = data;
  for (const step of steps) Object.assign(step, { not_finite: new Map(step.not_finite), jumps: new Set(step.jumps) });
  const [choices, canvas] = [measures(steps), find("canvas")];
  let [heat, shown, bands, picked] = [[], [], [], -1];

  function pick(row) {
    picked = row;
    const at = shown.indexOf(row);
    find("#marker").hidden = at < 0;
    Object.assign(find("#marker").style, { top: `${(100 * at) / shown.length}%`, height: `${100 / shown.length}%` });
    if (row < 0) return;
    find("h2").textContent = names[row];
    const curves = [["change from the step before", "change"], ["norm", "norm"], ["largest finite value", "max_abs"]];
    find("#curves").replaceChildren(...curves.map(([title, key]) => curve(title, steps, row, key)));
  }

  function draw() {
    const wanted = find("#filter").value.toLowerCase();
    shown = [...names.keys()].filter((row) => names[row].toLowerCase().includes(wanted));
    bands = bandsOf(shown, heat);
    find("#summary").textContent =
      `${shown.length} of ${count(names.length, "leaf", "leaves")}, ${count(steps.length, "step", "steps")}` +
      (shown.length > bands.length ? "; each line of the map shows the highest of its leaves" : "");
    drawMap(bands, heat, steps);
    drawAxis(find("#names"), shown.map((row) => names[row]), "top", canvas.clientHeight / 14);
    drawAxis(find("#steps"), steps.map((step) => step.step), "left", canvas.clientWidth / 64);
    pick(picked);
  }

  function changeMeasure() {
    heat = heats(steps, names.length, choices[find("#measure").value]);
    draw();
  }

  function cellAt({ clientX, clientY }) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    const index = (share, total) => Math.max(0, Math.min(total - 1, Math.floor(share * total)));
    const at = index((clientX - left) / width, steps.length);
    return [bands[index((clientY - top) / height, bands.length)][at], steps[at]];
  }

  canvas.onclick = (event) => pick(cellAt(event)[0]);
  canvas.onmousemove = (event) => {
    const [row, step] = cellAt(event);
    const [change, norm, largest] = ["change", "norm", "max_abs"].map((key) => real(step[key][row]));
    const notes = [`change ${change}`, `norm ${norm}`, `largest ${largest}`];
    if (step.not_finite.has(row)) notes.push(`${step.not_finite.get(row)} NaN or Inf`);
    if (step.jumps.has(row)) notes.push("a jump");
    find("#pointed").textContent = `step ${step.step}, ${names[row]}: ${notes.join(", ")}`;
  };
  canvas.onkeydown = (event) => {
    const row = shown[shown.indexOf(picked) + { ArrowUp: -1, ArrowDown: 1 }[event.key]];
    if (row === undefined) return;
    event.preventDefault();
    pick(row);
  };
  document.title = find("h1").textContent = location;
  listFindings(data, (name) => pick(names.indexOf(name)));
  picked = names.indexOf(data.first_not_finite?.leaves[0] ?? data.jumps[0]?.name ?? names[0]);
  find("#measure").append(...Object.keys(choices).map((title) => element("option", title)));
  find("#measure").onchange = changeMeasure;
  find("#filter").oninput = window.onresize = draw;
  changeMeasure();
}
