"use strict";
// Names come from a file that nobody vouches for, so they only ever become text nodes.

const ROWS_AT_ONCE = 200;
const MOST_TILES = 400;
const find = (selector) => document.querySelector(selector);
const total = (items, size) => items.reduce((sum, item) => sum + size(item), 0);
const isBad = (leaf) => leaf.nan + leaf.inf > 0;
const real = (value) => (typeof value === "number" ? String(+value.toPrecision(4)) : (value ?? "-"));

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function size(bytes) {
  const unit = Math.min(5, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${+(bytes / 1024 ** unit).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][unit]}`;
}

// Each column: its heading, what it sorts by, and its text.
const COLUMNS = [
  ["leaf", null, (leaf) => leaf.name],
  ["type", null, (leaf) => `${leaf.dtype} [${leaf.shape.join(", ")}]`],
  ["size", "bytes", (leaf) => size(leaf.bytes)],
  ...["min", "max", "mean", "std"].map((key) => [key, key, (leaf) => real(leaf[key])]),
  ...["zeros", "NaN", "Inf"].map((name) => [name, name.toLowerCase(), (leaf) => leaf[name.toLowerCase()]]),
];

function histogram({ start, width, counts }) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [picture, bars, title] = ["svg", "path", "title"].map(make);
  const tallest = Math.max(...counts);
  // A bin that holds anything is drawn, so that outliers show.
  const bar = (count, at) => (count ? `M${at} 28v-${Math.max(1, (28 * count) / tallest)}h1V28z` : "");
  bars.setAttribute("d", counts.map(bar).join(""));
  title.textContent = `${real(start)} to ${real(start + width * counts.length)}`;
  picture.setAttribute("viewBox", `0 0 ${Math.max(counts.length, 8)} 28`);
  picture.setAttribute("preserveAspectRatio", "none");
  picture.append(title, bars);
  return picture;
}

function row(leaf) {
  const [line, picture] = [element("tr", "", { className: isBad(leaf) ? "bad" : "" }), element("td", "")];
  picture.append(histogram(leaf.histogram));
  line.append(...COLUMNS.map(([, , text]) => element("td", text(leaf))), picture);
  return line;
}

// Cuts the box in two along its longer side, where the groups, largest first, are half used up.
function layOut(groups, [x, y, width, height], place) {
  if (groups.length === 1) return place(groups[0], [x, y, width, height]);
  const all = total(groups, (group) => group.bytes);
  let [count, first] = [1, groups[0].bytes];
  while (count < groups.length - 1 && first + groups[count].bytes / 2 < all / 2) first += groups[count++].bytes;
  const [across, down] = width >= height ? [(width * first) / all, 0] : [0, (height * first) / all];
  layOut(groups.slice(0, count), [x, y, across || width, down || height], place);
  layOut(groups.slice(count), [x + across, y + down, width - across, height - down], place);
}

function groupsBelow(leaves, depth) {
  const members = new Map();
  for (const leaf of leaves.filter((leaf) => leaf.bytes > 0)) {
    const key = leaf.path[depth] ?? null;
    if (!members.has(key)) members.set(key, []);
    members.get(key).push(leaf);
  }
  const group = (key, leaves, label) => ({ key, leaves, label, bytes: total(leaves, (leaf) => leaf.bytes) });
  const groups = [...members].map(([key, leaves]) => group(key, leaves, key ?? leaves[0].name));
  const rest = groups.sort((a, b) => b.bytes - a.bytes).splice(MOST_TILES);
  if (rest.length) groups.push(group(null, rest.flatMap((small) => small.leaves), `${rest.length} more`));
  return groups;
}

function drawMap(leaves, branch, go) {
  // Levels without a fork would be one big tile.
  let path = branch;
  let groups = groupsBelow(leaves, path.length);
  while (groups.length === 1 && groups[0].leaves.length > 1 && groups[0].key !== null) {
    path = [...path, groups[0].key];
    groups = groupsBelow(leaves, path.length);
  }
  const map = find("#map");
  map.replaceChildren();
  if (!groups.length) return;
  layOut(groups, [0, 0, map.clientWidth, map.clientHeight], (group, [left, top, width, height]) => {
    const label = `${group.label}\n${size(group.bytes)}`;
    const className = group.leaves.some(isBad) ? "bad" : "";
    const onclick = () => group.key !== null && go([...path, group.key]);
    const tile = element("button", width > 36 && height > 28 ? label : "", { title: label, className, onclick });
    tile.style.background = `hsl(${(210 + 47 * map.children.length) % 360} 55% 76%)`;
    for (const [side, pixels] of Object.entries({ left, top, width, height })) tile.style[side] = `${pixels}px`;
    map.append(tile);
  });
}

function start({ location, leaves }) {
  const view = { branch: [], sortBy: null, rows: ROWS_AT_ONCE };
  const change = (changes) => draw(Object.assign(view, { rows: ROWS_AT_ONCE }, changes));

  function draw({ branch, sortBy, rows }) {
    const wanted = find("#filter").value.toLowerCase();
    const isShown = (leaf) =>
      branch.every((key, at) => leaf.path[at] === key) && leaf.name.toLowerCase().includes(wanted);
    const shown = leaves.filter(isShown);
    if (sortBy) shown.sort((a, b) => b[sortBy] - a[sortBy]);
    const bad = shown.filter(isBad).length;
    find("#summary").textContent =
      `${shown.length} of ${leaves.length} arrays, ${size(total(shown, (leaf) => leaf.bytes))}` +
      (bad ? `; ${bad} with NaN or Inf` : "");
    const crumb = (key, at) => element("button", key, { onclick: () => change({ branch: branch.slice(0, at) }) });
    find("nav").replaceChildren(...["all", ...branch].map(crumb));
    drawMap(shown, branch, (branch) => change({ branch }));
    find("tbody").replaceChildren(...shown.slice(0, rows).map(row));
    find("#more").hidden = shown.length <= rows;
  }

  document.title = find("h1").textContent = location;
  const heading = ([name, sortBy]) => element("th", name, { onclick: () => change({ sortBy }) });
  find("thead tr").append(...[...COLUMNS, ["histogram", null]].map(heading));
  find("#filter").oninput = () => change({});
  find("#more").onclick = () => change({ rows: view.rows + 5 * ROWS_AT_ONCE });
  window.onresize = () => draw(view);
  draw(view);
}
