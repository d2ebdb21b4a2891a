// The page: panes that unpack when chosen, links to them, scrolling and printing.

const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

// Marks the sides on which a box has more than it shows.
function markOverflow(box) {
  box.classList.toggle("more-left", box.scrollLeft > 1);
  box.classList.toggle("more-right", box.scrollLeft + box.clientWidth < box.scrollWidth - 1);
}

const sizes = new ResizeObserver((entries) =>
  requestAnimationFrame(() => entries.forEach(({ target }) => markOverflow(target.closest(".scroll, nav")))),
);

function startBlocks(root) {
  for (const element of root.querySelectorAll("nav, .scroll, .sortable")) sizes.observe(element);
  for (const menu of root.querySelectorAll(".options")) {
    const blocks = menu.closest(".pane").querySelectorAll("[data-option]");
    menu.onchange = () => blocks.forEach((block, i) => (block.hidden = i !== menu.selectedIndex));
    menu.onchange();
  }
  startCharts(root);
  startTables(root);
  root.querySelectorAll(".explorer").forEach(startExplorer);
}

async function showPane(pane, section = pane.closest("section")) {
  for (const other of section.querySelectorAll(".pane")) other.hidden = other !== pane;
  const picker = section.querySelector(".picker select");
  if (picker) picker.value = pane?.id;
  if (picker) picker.parentNode.hidden = !pane;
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
  document.addEventListener("scroll", ({ target }) => target.matches?.(".scroll, nav") && markOverflow(target), true);
  addEventListener("hashchange", followLink);
  addEventListener("resize", redraw);
  addEventListener("beforeprint", () => charts.forEach((chart) => chart.draw()));
  followLink();
}
