// Draws every element made by millpond.core.pages.chart, in the shared look.
const axis = { gridcolor: "#e8ecf0", zeroline: false, automargin: true };
const look = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 12, color: "#33414e" },
    colorway: ["#1f6f9f", "#d9922e", "#3b8a5a", "#c8402f", "#7a5ea8", "#8794a1"],
    margin: { l: 50, r: 16, t: 28, b: 40 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: axis,
    yaxis: axis,
  },
};
for (const element of document.querySelectorAll(".chart[data-figure]")) {
  const { data, layout } = JSON.parse(element.dataset.figure);
  Plotly.newPlot(element, data, { template: look, ...layout }, { responsive: true, displayModeBar: false });
}
