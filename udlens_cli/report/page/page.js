"use strict";

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "descending" ? 1 : -1;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent; // blanks last
    if (a.dataset.number && b.dataset.number) return sign * (a.dataset.number - b.dataset.number);
    return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
  });
  body.append(...rows);
}

function startExplorer(root) {
  if (root.dataset.started) return;
  root.dataset.started = "yes";
  const data = JSON.parse(root.querySelector("script").textContent);
  const [words, order] = root.querySelectorAll("select");
  const table = root.querySelector("table");
  const isForward = (unit) => unit < data.forward_units;
  data.words.forEach((entry, i) => words.add(new Option(entry.word + (entry.upos ? ` (${entry.upos})` : ""), i)));

  function addRow(label) {
    const row = table.insertRow();
    row.appendChild(document.createElement("th")).textContent = label;
    return row;
  }

  function draw() {
    const entry = data.words[words.value];
    const units = [...data.pdi.keys()];
    if (order.value === "pdi") units.sort((a, b) => data.pdi[b] - data.pdi[a]);
    table.replaceChildren();
    const sides = addRow("");
    for (const unit of units) {
      const cell = Object.assign(sides.insertCell(), { className: "side", textContent: isForward(unit) ? "→" : "←" });
      cell.style.background = isForward(unit) ? "#a9d3ec" : "#f6d58c";
    }
    [...entry.word].forEach((character, place) => {
      const row = addRow(/\p{M}/u.test(character) ? "◌" + character : /\s/u.test(character) ? "␣" : character);
      for (const unit of units) {
        const value = entry.percent[unit][place] / 100;
        const cell = row.insertCell();
        cell.style.background = `rgba(${value > 0 ? "178, 24, 43" : "33, 102, 172"}, ${Math.abs(value)})`;
        cell.title = `unit ${unit} (PDI ${data.pdi[unit]}): ${value}`;
      }
    });
  }
  words.onchange = order.onchange = draw;
  draw();
}

for (const heading of document.querySelectorAll(".sortable th")) heading.onclick = () => sortBy(heading);

for (const run of document.querySelectorAll(".run")) {
  const start = () => run.open && run.querySelectorAll(".explorer").forEach(startExplorer);
  run.addEventListener("toggle", start);
  start();
}

function openLinkedRun() {
  const target = document.getElementById(location.hash.slice(1));
  if (target && target.matches(".run")) target.open = true;
}
addEventListener("hashchange", openLinkedRun);
openLinkedRun();
