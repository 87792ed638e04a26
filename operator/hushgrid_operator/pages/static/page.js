// The theme switch, and the drawing of figures in the theme's colours.
"use strict";

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

// Plotly reads no CSS variables, so the browser resolves each on a hidden element.
const probe = document.head.appendChild(document.createElement("meta"));

function colour(name, percent = 100) {
  probe.style.color = `var(${name})`;
  return getComputedStyle(probe).color.replace(/rgb\((.*)\)/, `rgba($1, ${percent / 100})`);
}

function themed(key, value) {
  const isColour = typeof value === "string" && key !== "name";
  const match = isColour && /^var\((--[a-z0-9]+)\)(?:\/(\d+))?$/.exec(value);
  return match ? colour(match[1], match[2]) : value;
}

function template() {
  const axis = {
    automargin: true,
    gridcolor: colour("--line", 70),
    linecolor: colour("--line"),
    zerolinecolor: colour("--line"),
    ticklabelstandoff: 5,
    title: { standoff: 10, font: { size: 12 } },
  };
  const clear = "rgba(0,0,0,0)";
  const layout = {
    colorway: [1, 2, 3, 4, 5, 6, 7, 8].map((i) => colour(`--c${i}`)),
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("--muted") },
    paper_bgcolor: clear,
    plot_bgcolor: clear,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    title: { automargin: true, font: { color: colour("--ink"), size: 14 } },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: {
      bgcolor: colour("--card"),
      bordercolor: colour("--line"),
      font: { color: colour("--ink") },
      namelength: 40,
    },
    xaxis: { ...axis, showgrid: false, showline: true, spikethickness: 1 },
    yaxis: axis,
  };
  return { layout };
}

// A plot keeps its zoom when it is drawn again.
function drawPlots() {
  const plots = [...document.querySelectorAll(".plot")].map((plot) => {
    const { data, layout } = JSON.parse(plot.dataset.figure, themed);
    const touch = matchMedia("(pointer: coarse)").matches; // A drag must scroll the page.
    const base = { template: template(), uirevision: "kept" };
    return Plotly.react(plot, data, { ...base, ...(touch && { dragmode: false }), ...layout }, {
      responsive: true,
      displayModeBar: false,
    });
  });
  return Promise.all(plots);
}

function remembered(theme) {
  try {
    if (theme) localStorage.setItem("hushgrid-theme", theme);
    return localStorage.getItem("hushgrid-theme");
  } catch {
    return theme; // Some browsers give a local file no storage.
  }
}

document.getElementById("theme").addEventListener("click", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
  root.dataset.theme = remembered(dark ? "light" : "dark");
  drawPlots();
});
prefersDark.addEventListener("change", drawPlots);
if (remembered()) root.dataset.theme = remembered();
drawPlots();
