// The page: panes that unpack when chosen, links to them, downloads and printing.

const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

function startBlocks(root) {
  startCharts(root);
  startTables(root);
  root.querySelectorAll(".explorer").forEach(startExplorer);
}

async function showPane(pane, section = pane.closest("section")) {
  for (const other of section.querySelectorAll(".pane")) other.hidden = other !== pane;
  const picker = section.querySelector(".picker select");
  if (picker) picker.value = pane?.id;
  section.querySelector(".no-pane").hidden = Boolean(pane);
  const holder = pane?.querySelector("[data-packed]");
  if (!holder) return;
  const packed = new Blob([bytesOf(holder.dataset.packed)]).stream();
  delete holder.dataset.packed;
  holder.innerHTML = await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).text();
  startBlocks(holder);
}

// Every chart's box has its size before it is drawn, so nothing moves after this scroll.
async function followLink() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (!target?.matches(".pane")) return;
  await showPane(target);
  target.scrollIntoView();
}

async function fileOf(block, chart, files, format) {
  if (format === "csv" || format === "tex") return tableFile(block.querySelector("table"), files[format]);
  if (format in files) return format === "pdf" ? bytesOf(files.pdf) : files.svg;
  const svg = (await chart?.svg()) ?? new XMLSerializer().serializeToString(block.querySelector("svg"));
  return format === "pdf" ? pdfOf(svg) : svg;
}

async function download(button) {
  const files = dataOf(button.parentNode, "files");
  const format = button.dataset.format;
  const chart = charts.get(button.closest(".chart"));
  const content = await fileOf(button.closest(".block"), chart, files, format);
  const link = document.createElement("a");
  link.download = `${chart?.fileName ?? files.name}.${format}`;
  link.href = URL.createObjectURL(new Blob([content]));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function start() {
  startBlocks(document);
  startChoice();
  for (const picker of document.querySelectorAll(".picker select")) {
    picker.onchange = () => showPane(document.getElementById(picker.value));
    if (picker.value) picker.onchange();
  }
  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-format]")) download(target);
    if (target.closest("a")?.hash === location.hash) followLink();
  });
  addEventListener("hashchange", followLink);
  addEventListener("resize", redraw);
  addEventListener("beforeprint", () => charts.forEach((chart) => chart.draw()));
  followLink();
}
