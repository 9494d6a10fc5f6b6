"use strict";

const plots = [...document.querySelectorAll(".plot")];
// On a touch screen a drag must scroll the page.
const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
const config = { displaylogo: false, showTips: false, modeBarButtons: [["autoScale2d", "resetScale2d", "toImage"]] };

function draw(plot) {
  const size = { width: plot.clientWidth, height: plot.clientHeight };
  if (!size.width) return; // in a hidden frame
  if (plot.layout) {
    if (plot.layout.width !== size.width) Plotly.relayout(plot, size);
    return;
  }
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  Plotly.newPlot(plot, data, { ...layout, ...size, dragmode }, config);
  plot.on("plotly_relayout", () => follow(plot));
}

// Stacked charts zoom together.
function follow(leader) {
  const range = leader.layout.xaxis.range;
  for (const plot of leader.closest(".stack")?.querySelectorAll(".plot") ?? []) {
    if (plot.layout && String(plot.layout.xaxis.range) !== String(range)) {
      Plotly.update(plot, {}, { "xaxis.range": [...range] });
    }
  }
}

// One at a time, so that a long page can be read while its end is drawn.
async function drawAll() {
  for (const plot of plots) {
    await new Promise((resume) => setTimeout(resume));
    draw(plot);
  }
  document.body.dataset.drawn = "all";
}

// The browser takes its picture as soon as this returns.
function onPaper(printing) {
  document.body.classList.toggle("paper", printing);
  plots.forEach(draw);
}

addEventListener("beforeprint", () => onPaper(true));
addEventListener("afterprint", () => onPaper(false));
new ResizeObserver(drawAll).observe(document.querySelector("main")); // it also fires at the start
