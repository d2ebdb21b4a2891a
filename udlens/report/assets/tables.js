// Tables: sorting, columns that start hidden, and files of what is shown.

// Numbers inside names count as numbers, so beta-0.03 comes before beta-0.2.
function sortKey(text, numeric, literal) {
  if (literal) return [[text, 0]];
  if (numeric && text.startsWith("<")) return [["", 0]];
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
    return { row, blank: !text, key: sortKey(text, numeric, heading.classList.contains("literal")) };
  });
  keyed.sort((a, b) => a.blank - b.blank || (ascending ? 1 : -1) * compareKeys(a.key, b.key));
  body.append(...keyed.map(({ row }) => row));
}

function shownHeadings(table) {
  return [...table.tHead.rows[0].cells].filter((cell) => getComputedStyle(cell).display !== "none");
}

// The file of a table as it stands: its chosen rows in their order, and the columns in view.
function tableFile(table, layout) {
  const shown = shownHeadings(table);
  const chosen = [...table.tBodies[0].rows].filter((row) => !row.hidden && !row.querySelector(".chosen:not(:checked)"));
  const line = (number) => shown.map((cell) => layout.columns[cell.cellIndex][number]).join(layout.between) + layout.line_end;
  const [opening, top, middle, bottom] = layout.frame;
  const alignments = shown.map((cell) => layout.alignments.charAt(cell.cellIndex));
  const headings = [...Array(layout.headings).keys()].map(line);
  const rows = chosen.map((row) => line(layout.headings + Number(row.dataset.row)));
  return [opening, ...alignments, top, ...headings, middle, ...rows, bottom].join("");
}

function startTables(root) {
  for (const table of root.querySelectorAll(".sortable")) {
    for (const heading of table.tHead.rows[0].cells) heading.onclick = () => sortBy(heading);
    for (const box of table.closest(".block").querySelectorAll(".switch")) {
      box.onchange = () => table.classList.toggle(`with${box.value}`, box.checked);
      box.onchange();
    }
  }
}
