// The chosen runs, which every chart and table that compares runs follows.

function dataOf(root, name) {
  return JSON.parse(root.querySelector(`script.${name}`).textContent);
}

const hiddenRuns = new Set();
const repeats = new Map(dataOf(document, "repeats").flatMap((same) => same.map((run) => [run, same])));

function anyChosen(runs) {
  return !runs.length || runs.some((run) => !hiddenRuns.has(run));
}

// A mean counts a repeated seed once, and stays while any run with that seed is chosen.
function anySeedChosen(runs) {
  return anyChosen(runs.flatMap((run) => repeats.get(run) ?? [run]));
}

const sources = dataOf(document, "sources");

// The model, data and name of some runs of a block, as `sources.py` words them.
function credit(runs, files) {
  const own = [...(runs.length ? runs : files.runs), ...files.against].map((run) => sources[run]);
  const said = (heading) => {
    const values = [...new Set(own.map((source) => source[heading]))];
    return `${heading}: ${values.slice(0, 6).join("; ")}${values.length > 6 ? `; and ${values.length - 6} more` : ""}.`;
  };
  return own.length ? ["Model", "Data", "Run"].map(said).join(" ") : "";
}

function chooseRuns(root, wanted) {
  for (const box of root.querySelectorAll(".chosen")) {
    box.checked = wanted(box);
    hiddenRuns[box.checked ? "delete" : "add"](box.value);
  }
  const [button, all] = [document.getElementById("choice"), document.querySelectorAll(".chosen").length];
  Object.assign(button, { hidden: !hiddenRuns.size, textContent: `${all - hiddenRuns.size} of ${all} runs. Show all` });
  document.getElementById("of-all-runs").hidden = !hiddenRuns.size;
  document.querySelectorAll(".sortable").forEach(hideUnchosen);
  document.querySelectorAll("section:has(.left-out)").forEach(offerChosen);
  redraw();
}

function hideUnchosen(table) {
  if (table.querySelector(".chosen")) return;
  const isOut = ({ dataset }) => !anySeedChosen(JSON.parse(dataset.runs));
  const rows = [...table.querySelectorAll("tr[data-runs]")];
  for (const row of rows) row.hidden = isOut(row);
  for (const cell of table.querySelectorAll("td[data-runs]")) cell.classList.toggle("unchosen", isOut(cell));
  const count = rows.filter((row) => row.hidden).length;
  const textContent = `Rows that are hidden, because their runs are not chosen: ${count}.`;
  Object.assign(table.closest(".block").querySelector("p.unchosen"), { hidden: !count, textContent });
}

// A pane leaves with its runs, and the first that remains takes its place. A comparison leaves
// with the runs that it is against.
function offerChosen(section) {
  const comparisons = [...section.querySelectorAll("[data-against]")];
  for (const block of comparisons) block.hidden = !anySeedChosen(JSON.parse(block.dataset.against));
  const isChosen = ({ dataset }) => (dataset.seeds ? anySeedChosen(JSON.parse(dataset.seeds)) : !hiddenRuns.has(dataset.run));
  const panes = [...section.querySelectorAll(".pane")];
  const left = panes.filter(isChosen);
  section.querySelector(".left-out").hidden = left.length === panes.length && !comparisons.some((block) => block.hidden);
  for (const option of section.querySelectorAll(".picker option")) {
    option.hidden = option.disabled = !left.some((pane) => pane.id === option.value);
  }
  showPane(left.find((pane) => !pane.hidden) ?? left[0], section);
}

function chooseAll(root, wanted) {
  for (const filter of root.querySelectorAll(".filter")) filter.value = "";
  chooseRuns(root, () => wanted);
}

function startChoice() {
  document.getElementById("choice").onclick = () => chooseAll(document, true);
  document.addEventListener("change", ({ target }) => target.matches(".chosen") && chooseRuns(document, (box) => box.checked));
  for (const button of document.querySelectorAll(".choose")) {
    button.onclick = () => chooseAll(button.closest(".block"), Boolean(button.value));
  }
  for (const filter of document.querySelectorAll(".filter")) {
    filter.oninput = () => {
      const [block, words] = [filter.closest(".block"), filter.value.toLowerCase().split(/\s+/)];
      const shown = shownHeadings(block.querySelector("table"));
      chooseRuns(block, (box) => {
        const text = shown.map(({ cellIndex }) => box.closest("tr").cells[cellIndex].textContent).join(" ").toLowerCase();
        return words.every((word) => text.includes(word));
      });
    };
  }
  // A browser that goes back to the page may have kept the boxes as they were.
  if (document.querySelector(".chosen:not(:checked)")) chooseRuns(document, (box) => box.checked);
}
