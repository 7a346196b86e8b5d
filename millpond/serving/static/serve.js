// What the served pages add to charts.js. Every view is a URL, so each action loads one.
const REFRESH_MS = 60_000;

for (const select of document.querySelectorAll("form select")) {
  select.addEventListener("change", () => select.form.requestSubmit());
}

// An empty field means its default, so it stays out of the URL.
for (const form of document.forms) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const fields = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    const path = (form.dataset.path ?? location.pathname).replace(/{(\w+)}/g, (_, name) => {
      const value = fields.get(name);
      fields.delete(name);
      return encodeURIComponent(value);
    });
    location.assign(`${path}?${fields}`);
  });
}

for (const chart of document.querySelectorAll(".chart")) {
  if (chart.layout.meta === "links") {
    chart.on("plotly_click", ({ points }) => location.assign(points[0].customdata));
  } else if (chart.layout.meta === "zoom") {
    chart.on("plotly_relayout", (change) => {
      if (!change["xaxis.range[0]"]) return;
      const fields = new URLSearchParams(new FormData(document.querySelector("form.range")));
      fields.set("from", change["xaxis.range[0]"].replace(" ", "T"));
      fields.set("to", change["xaxis.range[1]"].replace(" ", "T"));
      location.assign(`?${fields}`);
    });
  }
}

// A wide genealogy opens at the part that was asked for.
for (const drawing of document.querySelectorAll(".genealogy.backward")) {
  drawing.scrollLeft = drawing.scrollWidth;
}

// A screen on the shop floor keeps itself current, and outlasts a restart of the server.
if (document.querySelector("[data-refresh]")) {
  const reload = (answer) => answer.ok && location.reload();
  setInterval(() => fetch(location.href).then(reload, () => {}), REFRESH_MS);
}
