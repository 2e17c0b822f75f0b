// Lets a long tag name wrap after its separators rather than in the middle of a word.
function allowBreaks(element) {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), long = [];
  while (texts.nextNode()) if (/\S{18}/.test(texts.currentNode.data)) long.push(texts.currentNode);
  for (const text of long) {
    text.replaceWith(...text.data.split(/(?<=[_.:\/\\])(?=\p{L}{2})/u).flatMap((part) => [part, document.createElement("wbr")]));
    element.classList.add("named");
  }
}

// A table that is too wide for its place is shown as one card a row, with each value under its heading.
function fitTables() {
  const tables = [...document.querySelectorAll("table")];
  for (const table of tables) table.classList.remove("stacked");
  const tooWide = tables.filter((table) => table.offsetWidth > table.parentElement.clientWidth);
  for (const table of tooWide) table.classList.add("stacked");
}

async function drawPlots() {
  const linked = [];
  const follow = (source) => {
    const range = source.layout.xaxis.range;
    for (const box of linked) {
      if (String(box.layout.xaxis.range) !== String(range)) Plotly.update(box, {}, { "xaxis.range": [...range] });
    }
  };
  for (const box of document.querySelectorAll(".plot")) {
    await new Promise((resume) => setTimeout(resume)); // the page can be read and scrolled while the plots are drawn
    const { data, layout } = JSON.parse(box.textContent);
    box.replaceChildren();
    const displayModeBar = layout.height > 370 ? "hover" : false;
    const config = { responsive: true, displaylogo: false, showSendToCloud: false, doubleClick: "reset", displayModeBar };
    await Plotly.newPlot(box, data, layout, config).catch(console.error); // the other plots are still drawn
    if (layout.meta === "linked") {
      linked.push(box);
      box.on("plotly_relayout", (change) => Object.keys(change).some((key) => key.startsWith("xaxis")) && follow(box));
    }
  }
}

for (const cell of document.querySelectorAll("td")) {
  cell.dataset.heading = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
}
document.querySelectorAll("h1, h3, p, li, th, td").forEach(allowBreaks);
fitTables();
addEventListener("resize", fitTables);
addEventListener("toggle", fitTables, true);
drawPlots();
