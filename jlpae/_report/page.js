// The page's controls. It follows data.js and map.js in one script. The user's text reaches the
// page only as text nodes and as letters on a canvas, never as markup.

const TOOLTIP_COLUMNS = 10;
const MATCHES = 8;
const [RAISED, LOWERED, CLASS_FEATURES] = [10, 5, 5]; // lengths of the lists of features
const FILTERED_CLASSES = 15; // more than these get a box to search them
const CSV_VALUES = 2e7; // of features, which a download leaves out beyond this
const ZOOM_STEP = 1.5;
const DRAG = 4; // pixels before a press becomes a drag
const MISSING = "#d9d9d9";
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const GET_FEATURES = "make the report with features=True, or --features";

const byId = (id) => document.getElementById(id);
const count = (n) => n.toLocaleString("en");
const short = (value) =>
  typeof value !== "number" ? value : `${Math.abs(value) >= 1000 ? Math.round(value) : Number(value.toPrecision(4))}`;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const terms = (pairs) => pairs.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);

const points = await unpackAll(JSON.parse(byId("points").textContent));
const { features, ramps, axes } = points;
const n = axes[0].values.length;
const map = new MapView(byId("map"), axes[0].values, axes[1].values, points.box, points.dimensions > 1);
const units = points.logCounts ? "log(1 + count), after scaling each row to 10,000" : "the data's own units";

// ---- Colourings. Each has a name, values, a meaning, and either classes or a colour scale.

const measures = [
  {
    name: "trust",
    limits: [0, 1],
    meaning:
      "How near a row's neighbours on the map are to it in the data. 1: the same rows in the same " +
      "order. About 0.1: any rows. Doubt the rows that are darker than those around them.",
  },
  {
    name: "stretch",
    ramp: ramps.coolwarm,
    transform: Math.log2,
    limits: [-2, 2],
    ticks: ["≤ ¼", "½", "1", "2", "≥ 4"],
    meaning:
      "A row's distance to its true neighbours on the map, over that in the data. " +
      "Under 1 they were pressed together, and over 1 torn apart. Of many rows, each is measured within a random group.",
  },
  {
    name: "score",
    menu: "novelty",
    meaning: "The model's score of how typical a row is. Dark rows, with low scores, are the more novel.",
  },
].map((measure, i) => ({ ...measure, values: points.measures[i] }));

const colorings = [
  { name: "nothing", values: new Float64Array(n), meaning: "Each dot is a row." },
  ...points.columns.map((column) => ({
    ...column,
    meaning: `The ${column.classes ? "classes" : "values"} in the column ${column.name}.`,
    limits: column.ticks && [0, column.values.reduce((most, time) => (time > most ? time : most), 0)],
  })),
  ...measures,
];
const FEATURE_SLOT = colorings.length; // the menu's last entry is the feature that was last chosen
const coloring = () => colorings[byId("coloring").selectedIndex];
const isPlain = () => coloring() === colorings[0];

/** A colour scale's shades, and the labels along it. */
function scaleOf({ values, ramp = ramps.viridis, limits = colorRange(values), ticks }) {
  const [low, high] = limits;
  const end = (limit, sign, isBeyond) => `${values.some(isBeyond) ? sign : ""}${short(limit)}`;
  ticks ??= [end(low, "≤ ", (v) => v < low), short((low + high) / 2), end(high, "≥ ", (v) => v > high)];
  return { ramp, low, high, ticks };
}

function rowColors() {
  const { values, colors, transform = (value) => value } = coloring();
  const asNumber = (color) => parseInt(color.slice(1), 16);
  if (isPlain()) return new Int32Array(n).fill(asNumber(points.plain));
  if (colors) return new Int32Array(n).map((_, row) => asNumber(colors[values[row]]));
  const { ramp, low, high } = scaleOf(coloring());
  const shades = ramp.map(asNumber);
  const place = (value) => Math.round((ramp.length - 1) * clamp((transform(value) - low) / (high - low || 1), 0, 1));
  return new Int32Array(n).map((_, row) => shades[place(values[row])] ?? asNumber(MISSING));
}

function recolor() {
  const { meaning, values } = coloring();
  const grey = values.some(Number.isNaN) ? " Grey rows have no value." : "";
  byId("meaning").textContent = meaning + grey;
  map.colors = rowColors();
  map.fades = !coloring().classes && !isPlain();
  showLegend();
  showSelection();
}

function colorByFeature(j) {
  const name = features.names[j];
  const meaning = `The feature ${name}, in ${units}.`;
  colorings[FEATURE_SLOT] = { name, meaning, values: featureValues(features, j, n) };
  byId("coloring").options[FEATURE_SLOT] = new Option(`feature: ${name}`);
  byId("coloring").selectedIndex = FEATURE_SLOT;
  recolor();
}

/** Names that hold the typed text: the name itself first, then those that start with it. */
function showMatches() {
  const typed = byId("search").value.trim().toLowerCase();
  const found = features.names
    .map((name, j) => ({ name, j, at: name.toLowerCase().indexOf(typed) }))
    .filter(({ at }) => typed && at >= 0)
    .sort((a, b) => a.at - b.at || a.name.length - b.name.length)
    .slice(0, MATCHES)
    .map(({ name, j }) => element("button", { onclick: () => colorByFeature(j) }, name));
  byId("matches").replaceChildren(...(typed && !found.length ? ["No feature has that in its name."] : found));
}

// ---- The legend

/** For each class of the colouring, how many of its rows a mask holds. */
function classSizes(mask = null) {
  const { classes = [], values } = coloring();
  const sizes = classes.map(() => 0);
  if (classes.length) values.forEach((code, row) => (sizes[code] += mask ? mask[row] : 1));
  return sizes;
}

function showLegend() {
  const { classes = [], colors, values } = coloring();
  const parts = classSizes().map((size, code) => {
    const dot = element("i");
    dot.style.background = colors[code];
    const onclick = ({ shiftKey, currentTarget }) => {
      const mask = new Uint8Array(n).map((_, row) => values[row] === code);
      if (!shiftKey && currentTarget.getAttribute("aria-pressed") === "true") select(null);
      else select(mask, shiftKey);
    };
    const name = element("span", { className: "name" }, classes[code]);
    const rows = element("span", { className: "count" }, count(size));
    return element("button", { onclick, title: classes[code] }, dot, name, rows);
  });
  if (!classes.length && !isPlain()) {
    const { ramp, ticks } = scaleOf(coloring());
    parts.push(element("div", { className: "ramp" }));
    parts[0].style.background = `linear-gradient(to right, ${ramp})`;
    parts.push(element("div", { className: "ticks" }, ...ticks.map((tick) => element("span", {}, tick))));
  }
  byId("legend").replaceChildren(...parts);
  Object.assign(byId("filter"), { value: "", hidden: classes.length <= FILTERED_CLASSES });
}

function filterLegend() {
  const typed = byId("filter").value.trim().toLowerCase();
  for (const button of byId("legend").children) button.hidden = !button.title.toLowerCase().includes(typed);
}

// ---- The selection

let selectedRows = [];
let figures = null; // the selection's contrast, as from `contrast`; null if the page cannot know it

function select(mask, adds = false) {
  if (mask && adds && map.mask) mask = mask.map((one, row) => one | map.mask[row]);
  selectedRows = mask ? [...mask.keys()].filter((row) => mask[row]) : [];
  map.mask = selectedRows.length ? mask : null;
  const isSome = map.mask && selectedRows.length < n;
  figures = !isSome ? null : features ? contrast(features, mask) : storedContrast(mask);
  read(-1);
  showContrast();
  showSelection();
}

/** Without feature values, the page knows the top features of whole classes only. */
function storedContrast(mask) {
  for (const { top, values } of points.columns) {
    const code = top && values[selectedRows[0]];
    if (top?.[code]?.length && mask.every((one, row) => one === +(values[row] === code))) return top[code];
  }
  return null;
}

function showSelection() {
  // The legend's buttons are kept, so that the one that was pressed keeps the focus.
  const chosen = map.mask && classSizes(map.mask);
  classSizes().forEach((size, code) => {
    byId("legend").children[code].setAttribute("aria-pressed", !!size && chosen?.[code] === size);
  });
  byId("selected").textContent = `${map.mask ? count(selectedRows.length) : "None"} of ${count(n)} rows selected.`;
  byId("download").disabled = byId("clear").disabled = !map.mask;
  showClassFeatures();
  map.draw();
}

function showContrast() {
  const line = ([name, auc, inside, outside, j]) => {
    const title = features ? element("button", { onclick: () => colorByFeature(j) }, name) : name;
    const numbers = [auc.toFixed(3), short(inside), short(outside)];
    return element("tr", {}, element("td", {}, title), ...numbers.map((text) => element("td", { className: "number" }, text)));
  };
  const [raised, rest] = [figures?.slice(0, RAISED) ?? [], figures?.slice(RAISED) ?? []];
  byId("raised").replaceChildren(...raised.map(line));
  byId("lowered").replaceChildren(...rest.slice(-LOWERED).map(line));
  byId("contrast").hidden = !figures;
  byId("contrast-note").textContent = contrastNote();
}

function contrastNote() {
  if (selectedRows.length === n) return "All rows are selected, which leaves none to contrast them with.";
  const sample = !features && points.contrastedRows < n ? ` Among a seeded sample of ${count(points.contrastedRows)} rows.` : "";
  const batches = points.byBatch ? " Rows are compared within each batch, if any holds both sides." : "";
  const notes = [
    figures &&
      "The AUC is the chance that a selected row has a higher value than another: 0.5 is no difference. " +
        `The highest come first${features ? ", and the lowest last" : ""}. Means are in ${units}.${sample}${batches}`,
    !map.mask && "Select rows on the map or in the legend, to see what sets them apart.",
    !features &&
      "This file has the top features of each class of five rows or more. " +
        `To contrast any selection, and to colour by a feature, ${GET_FEATURES}.`,
    features && !downloadsFeatures() && "So many rows are downloaded without their features.",
  ];
  return notes.filter(Boolean).join(" ");
}

/** While nothing is selected, each class's most raised features. */
function showClassFeatures() {
  const { classes, top } = coloring();
  const shown = !map.mask && top ? top.map((list, code) => [classes[code], raisedNames(list)]) : [];
  byId("class-features").replaceChildren(...terms(shown.filter(([, names]) => names)));
}

function raisedNames(list) {
  return list.slice(0, CLASS_FEATURES).filter(([, auc]) => auc > 0.5).map(([name]) => name).join(", ");
}

// ---- Downloads

const downloadsFeatures = () => features && features.names.length * selectedRows.length <= CSV_VALUES;

function download(blob, name) {
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function downloadSelection() {
  const columns = [points.ids, ...points.columns, ...axes.slice(0, points.dimensions), ...measures].map((column) => ({
    name: column.name,
    at: (i) => entry(column, selectedRows[i]),
  }));
  if (downloadsFeatures()) {
    const places = new Int32Array(n).fill(-1);
    selectedRows.forEach((row, i) => (places[row] = i));
    features.names.forEach((name, j) => {
      const values = featureValues(features, j, selectedRows.length, places);
      columns.push({ name, at: (i) => values[i] });
    });
  }
  download(new Blob(csvLines(columns, selectedRows.length), { type: "text/csv" }), "selection.csv");
}

/** The view as it stands, with the legend to its right in as many columns as that needs. */
function downloadPicture() {
  const [DENSITY, LINE, COLUMN, TOP] = [3, 20, 250, 44];
  const { name, classes = [], colors } = coloring();
  const [mapWidth, height] = map.size;
  const lines = Math.floor((height - TOP) / LINE);
  const width = mapWidth + (isPlain() ? 0 : COLUMN * Math.ceil((classes.length || 1) / lines));
  const canvas = element("canvas", { width: width * DENSITY, height: height * DENSITY });
  const pen = canvas.getContext("2d");
  pen.scale(DENSITY, DENSITY);
  const fill = (fillStyle, ...area) => Object.assign(pen, { fillStyle }).fillRect(...area);
  const write = (text, x, y, textAlign = "left") =>
    Object.assign(pen, { fillStyle: INK, font: FONT, textAlign }).fillText(text, x, y, COLUMN - 40);
  fill("white", 0, 0, width, height);
  pen.drawImage(map.render(DENSITY), 0, 0, mapWidth, height);
  const left = mapWidth + PADDING;
  write(name, left, TOP - LINE);
  classSizes().forEach((size, code) => {
    const [x, y] = [left + COLUMN * Math.floor(code / lines), TOP + LINE * (code % lines)];
    fill(colors[code], x, y, 11, 11);
    write(`${classes[code]} (${count(size)})`, x + 18, y + 10);
  });
  if (!classes.length) {
    const { ramp, ticks } = scaleOf(coloring());
    const length = COLUMN - 3 * PADDING;
    ramp.forEach((color, i) => fill(color, left + (length * i) / ramp.length, TOP, length / ramp.length + 1, 14));
    ticks.forEach((tick, i) => {
      const share = i / (ticks.length - 1);
      write(tick, left + length * share, TOP + 32, { 0: "left", 1: "right" }[share] ?? "center");
    });
  }
  canvas.toBlob((blob) => download(blob, "map.png"));
}

// ---- Reading a row, with a pointer or with the keyboard

/** Mark a row and show its entries; -1 for none. */
function read(row) {
  const tooltip = byId("tooltip");
  map.marked = row;
  tooltip.hidden = row < 0;
  if (map.image) map.drawMarks();
  if (row < 0) return;
  const own = colorings.slice(1, 1 + Math.min(points.columns.length, TOOLTIP_COLUMNS));
  const columns = new Set([points.ids, ...own, ...(isPlain() ? [] : [coloring()]), ...measures]);
  if (map.wild.includes(row)) axes.forEach((axis) => columns.add(axis));
  const entries = [...columns].map((column) => [column.name, entry(column, row)]);
  tooltip.replaceChildren(...terms(entries.filter(([, value]) => value !== null).map(([name, value]) => [name, short(value)])));
  // On the side of the row that has room, and never outside the map.
  const size = [tooltip.offsetWidth, tooltip.offsetHeight];
  const [left, top] = map.position(row).map((at, axis) => {
    const start = at + REACH + size[axis] <= map.size[axis] ? at + REACH : at - REACH - size[axis];
    return Math.max(0, Math.min(start, map.size[axis] - size[axis]));
  });
  Object.assign(tooltip.style, { left: `${left}px`, top: `${top}px` });
}

function changeView(change) {
  change();
  map.draw();
  const isInSight = map.marked >= 0 && map.position(map.marked).every((at, axis) => at >= 0 && at <= map.size[axis]);
  read(isInSight ? map.marked : -1);
}

const zoom = (factor) => changeView(() => map.zoomBy(factor, map.marked < 0 ? undefined : map.position(map.marked)));
const showAll = () => changeView(() => map.reset());

function listenToPointer(canvas) {
  const place = (event) => [event.offsetX, event.offsetY];
  let press = null;
  canvas.onpointerdown = (event) => {
    if (event.button || !event.isPrimary) return;
    canvas.setPointerCapture(event.pointerId);
    const isLasso = event.shiftKey || canvas.classList.contains("lasso");
    press = { last: place(event), isLasso, isDrag: false };
    map.outline = isLasso ? [press.last] : [];
  };
  canvas.onpointermove = (event) => {
    if (!press) return read(map.nearest(place(event)));
    const step = place(event).map((at, axis) => at - press.last[axis]);
    if (!event.isPrimary || (!press.isDrag && Math.hypot(...step) < DRAG)) return;
    Object.assign(press, { last: place(event), isDrag: true });
    if (press.isLasso) map.outline.push(press.last);
    read(-1);
    if (!press.isLasso) changeView(() => map.move(step));
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    const [ended, corners] = [event.type === "pointerup" && press, map.outline];
    [press, map.outline] = [null, []];
    if (ended?.isDrag && ended.isLasso) select(map.enclosed(corners), event.shiftKey);
    else read(ended && !ended.isDrag ? map.nearest(place(event)) : -1);
  };
  // A finger leaves as soon as it is lifted, and its row should stay.
  canvas.onpointerleave = (event) => event.pointerType === "mouse" && read(-1);
  canvas.ondblclick = showAll;
  const onWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // the page scrolls
    event.preventDefault();
    changeView(() => map.zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 50, -1, 1), place(event)));
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

function onKey(event) {
  const arrow = ARROWS[event.key];
  const actions = {
    "+": () => zoom(ZOOM_STEP),
    "=": () => zoom(ZOOM_STEP),
    "-": () => zoom(1 / ZOOM_STEP),
    0: showAll,
    Escape: () => select(null),
    Enter: () => map.marked >= 0 && select(new Uint8Array(n).fill(1, map.marked, map.marked + 1)),
  };
  if ((!arrow && !actions[event.key]) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!arrow) actions[event.key]();
  else if (event.shiftKey) changeView(() => map.move(arrow.map((sign) => -5 * KEY_STEP * sign)));
  else changeView(() => (map.marked = map.step(arrow)));
}

// ---- The start

function mapNote() {
  const notes = [
    n < points.totalRows && `The map and its contrasts are of a seeded sample: ${count(n)} of ${count(points.totalRows)} rows.`,
    points.dimensions === 1 && "The map has one dimension, which is drawn against the order of the rows.",
    points.dimensions > 2 &&
      `The map's ${points.dimensions} dimensions are seen along their two principal axes, so rows that ` +
        "overlap here may lie apart. Trust and stretch are measured in all of them.",
    map.wild.length && `△ marks rows that lie far outside, and are drawn at the edge: ${count(map.wild.length)}.`,
    "The bar is a length on the map. Gaps between clusters are not to scale.",
  ];
  return notes.filter(Boolean).join(" ");
}

const held = [points.ids, ...points.columns].map(({ name }) => name);
byId("held-columns").textContent = `Beside each row's place, it holds: ${held.join(", ")}.`;
byId("map-note").textContent = mapNote();
byId("coloring").append(...colorings.map(({ name, menu }) => new Option(menu ?? name)));
byId("coloring").selectedIndex = 1 + points.columns.findIndex(({ name }) => name === points.label);
byId("coloring").onchange = recolor;
addEventListener("pageshow", recolor); // after Back, a browser may have put its own choice in the menu
if (!features) Object.assign(byId("search"), { disabled: true, placeholder: "Not in this file", title: `To search, ${GET_FEATURES}.` });
byId("search").oninput = showMatches;
byId("search").onkeydown = ({ key }) => key === "Enter" && byId("matches").firstElementChild?.click();
byId("filter").oninput = filterLegend;
byId("lasso").onclick = () => byId("lasso").setAttribute("aria-pressed", byId("map").classList.toggle("lasso"));
byId("zoom-in").onclick = () => zoom(ZOOM_STEP);
byId("zoom-out").onclick = () => zoom(1 / ZOOM_STEP);
byId("reset").onclick = showAll;
byId("picture").onclick = downloadPicture;
byId("download").onclick = downloadSelection;
byId("clear").onclick = () => select(null);
byId("map").onkeydown = onKey;
byId("map").onblur = () => read(-1);
listenToPointer(byId("map"));
recolor();
showContrast();
document.body.dataset.ready = "yes";
