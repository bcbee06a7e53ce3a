// Plotly draws only the points. It reads markup in its labels, so the legend and the tooltip,
// which show the user's text, are built here with textContent.
"use strict";

const SVG_POINTS = 3000; // above this, WebGL draws
const FALLBACK_POINTS = 20000; // what a browser without WebGL gets
const TOOLTIP_COLUMNS = 14;

const byId = (id) => document.getElementById(id);
const unpack = (text, Type) => new Type(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);

const points = JSON.parse(byId("points").textContent);
const [xs, ys] = [points.x, points.y].map((text) => unpack(text, Float64Array));
const rows = unpack(points.rows, Int32Array);
const details = points.details.map((d) => ({ ...d, codes: unpack(d.codes, Int32Array) }));
const useWebgl = xs.length > SVG_POINTS && !!document.createElement("canvas").getContext("webgl");
const stride = useWebgl ? 1 : Math.ceil(xs.length / FALLBACK_POINTS);

function element(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

// One trace for each colour. Large groups come first, so that they do not hide small ones.
function traces(coloring, alone) {
  const codes = unpack(coloring.codes, Uint8Array);
  const groups = coloring.colors.map((color, code) => ({ color, code, members: [] }));
  for (let i = 0; i < codes.length; i += stride) groups[codes[i]].members.push(i);
  const isFaint = ({ code }) =>
    coloring.ticks ? code === groups.length - 1 : alone !== null && code !== alone;
  const size = Math.max(2.5, Math.min(8, 220 / Math.sqrt(xs.length / stride)));
  return groups
    .filter(({ members }) => members.length)
    .sort((a, b) => isFaint(b) - isFaint(a) || b.members.length - a.members.length)
    .map((group) => ({
      type: useWebgl ? "scattergl" : "scatter",
      mode: "markers",
      x: Float64Array.from(group.members, (i) => xs[i]),
      y: Float64Array.from(group.members, (i) => ys[i]),
      customdata: group.members,
      hoverinfo: "none",
      marker: { size, color: isFaint(group) ? "#e6e6e6" : group.color, opacity: 0.85 },
    }));
}

function layout() {
  const axis = (text) => ({ title: { text }, zeroline: false, gridcolor: "#f2f2f2", automargin: true });
  return {
    xaxis: axis(points.axes[0]),
    yaxis: { ...axis(points.axes[1]), ...(points.equalAxes && { scaleanchor: "x" }) },
    margin: { l: 50, r: 0, t: 25, b: 45 },
    showlegend: false,
    hovermode: "closest",
    uirevision: "keep the zoom",
  };
}

function legend(coloring, alone) {
  if (coloring.ticks) {
    const [ramp, ticks] = ["ramp", "ticks"].map((className) => element("div", { className }));
    ramp.style.background = `linear-gradient(to right, ${coloring.colors.slice(0, -1)})`;
    ticks.append(...coloring.ticks.map((textContent) => element("span", { textContent })));
    return [ramp, ticks];
  }
  return (coloring.classes ?? []).map((name, code) => {
    const className = alone === null || alone === code ? "" : "off";
    const onclick = () => draw(alone === code ? null : code);
    const [button, dot] = [element("button", { className, onclick, title: name }), element("i")];
    dot.style.background = coloring.colors[code];
    button.append(dot, name);
    return button;
  });
}

function draw(alone = null) {
  const coloring = points.colorings[byId("coloring").selectedIndex];
  byId("legend").replaceChildren(...legend(coloring, alone));
  return Plotly.react("map", traces(coloring, alone), layout(), {
    scrollZoom: true,
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
  });
}

function showTooltip({ points: [point], event }) {
  const i = point.customdata;
  const colored = byId("coloring").value;
  const shown = details.filter(
    (d, j) => d.codes[i] >= 0 && (j < TOOLTIP_COLUMNS || j >= details.length - 3 || d.name === colored),
  );
  const lines = [["row in file", rows[i]], ...shown.map((d) => [d.name, d.texts[d.codes[i]]])];
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(
    ...lines.flatMap(([name, text]) => [
      element("dt", { textContent: name }),
      element("dd", { textContent: text }),
    ]),
  );
  tooltip.hidden = false;
  const stage = byId("stage").getBoundingClientRect();
  const top = Math.min(event.clientY - stage.top + 12, stage.height - tooltip.offsetHeight);
  tooltip.style.top = `${top}px`;
  tooltip.style.left = `${event.clientX - stage.left + 14}px`;
}

byId("coloring").append(...points.colorings.map(({ name }) => new Option(name, name)));
byId("coloring").selectedIndex = points.first;
byId("coloring").onchange = () => draw();
if (stride > 1) byId("map-note").append(` This browser has no WebGL, so one point in ${stride} is drawn.`);
draw().then((map) => {
  map.on("plotly_hover", showTooltip);
  map.on("plotly_unhover", () => (byId("tooltip").hidden = true));
  document.body.dataset.ready = "yes";
});
