// Tables: sorting, and choosing columns.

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
  return [...table.tHead.rows[0].cells].filter((cell) => !cell.hidden);
}

function showColumns(table, headings, shown) {
  for (const row of table.rows) for (const { cellIndex } of headings) row.cells[cellIndex].hidden = !shown;
  const block = table.closest(".block");
  block.querySelectorAll(".column-list input").forEach((box, i) => (box.checked = !table.rows[0].cells[i].hidden));
  for (const button of block.querySelectorAll("[data-format]")) button.disabled = !shownHeadings(table).length;
}

// The column with the boxes that choose runs cannot be hidden.
function listColumns(table, list) {
  for (const heading of table.rows[0].cells) {
    const disabled = heading.cellIndex === 0 && Boolean(table.querySelector(".chosen"));
    const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: !heading.hidden, disabled });
    box.onchange = () => showColumns(table, [heading], box.checked);
    list.appendChild(document.createElement("label")).append(box, ` ${heading.firstChild.textContent}`);
  }
}

// On a phone only the first column is pinned, so it also carries what else tells its row apart.
function nameRows(table) {
  const others = [...table.querySelectorAll("th.naming")];
  for (const { cells } of others.length ? table.tBodies[0].rows : []) {
    const said = others.map(({ cellIndex, classList, firstChild }) => {
      const text = cells[cellIndex].textContent.trim().replace(/(?<=^.{48}).+/su, "…");
      return text && (others[1] || classList.contains("n")) ? `${firstChild.textContent}: ${text}` : text;
    });
    cells[0].dataset.also = said.filter(Boolean).join("\n");
  }
}

function startTables(root) {
  for (const table of root.querySelectorAll(".sortable")) {
    const [block, headings] = [table.closest(".block"), [...table.rows[0].cells]];
    for (const heading of headings) heading.onclick = () => sortBy(heading);
    for (const box of block.querySelectorAll(".switch")) {
      box.onchange = () => showColumns(table, headings.filter(({ dataset }) => dataset.switch === box.value), box.checked);
      if (box.checked) box.onchange();
    }
    const list = block.querySelector(".column-list");
    block.querySelector(".columns")?.addEventListener("click", ({ target }) => {
      if (!list.children.length) listColumns(table, list);
      list.hidden = !list.hidden;
      target.ariaExpanded = !list.hidden;
    });
    nameRows(table);
    hideUnchosen(table);
  }
}
