// Tables: sorting, columns that start hidden, and the boxes that choose runs.

// Numbers inside names count as numbers, so beta-0.03 comes before beta-0.2.
function sortKey(text, numeric) {
  if (numeric && !Number.isNaN(parseFloat(text))) return [["", parseFloat(text)]];
  const parts = text.toLowerCase().matchAll(/(\D*)(\d+(?:\.\d+)?(?:e-\d+)?)?/g);
  return [...parts].map(([, words, number]) => [words, Number(number ?? -1)]);
}

function compareKeys(a, b) {
  for (let i = 0; i < Math.min(a.length, b.length); i++) {
    const order = a[i][0].localeCompare(b[i][0]) || a[i][1] - b[i][1];
    if (order) return order;
  }
  return a.length - b.length;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const numeric = heading.classList.contains("n");
  const before = heading.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : !numeric;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const keyed = [...body.rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent.trim();
    return { row, blank: !text, key: sortKey(text, numeric) };
  });
  keyed.sort((a, b) => a.blank - b.blank || (ascending ? 1 : -1) * compareKeys(a.key, b.key));
  body.append(...keyed.map(({ row }) => row));
}

function chooseRuns(block, wanted) {
  for (const box of block.querySelectorAll(".chosen")) {
    box.checked = wanted(box);
    hiddenRuns[box.checked ? "delete" : "add"](box.value);
  }
  redraw();
}

function startTables(root) {
  for (const table of root.querySelectorAll(".sortable")) {
    const block = table.closest(".block");
    for (const heading of table.tHead.rows[0].cells) heading.onclick = () => sortBy(heading);
    for (const box of block.querySelectorAll(".switch")) {
      box.onchange = () => table.classList.toggle(`with${box.value}`, box.checked);
      box.onchange();
    }
    const filter = block.querySelector(".filter");
    if (!filter) continue;
    table.onchange = () => chooseRuns(block, (box) => box.checked);
    table.onchange();
    filter.oninput = () => {
      const words = filter.value.toLowerCase().split(/\s+/);
      chooseRuns(block, (box) => {
        const text = box.closest("tr").innerText.toLowerCase();
        return words.every((word) => text.includes(word));
      });
    };
    for (const button of block.querySelectorAll(".choose")) {
      button.onclick = () => {
        filter.value = "";
        chooseRuns(block, () => Boolean(button.value));
      };
    }
  }
}
