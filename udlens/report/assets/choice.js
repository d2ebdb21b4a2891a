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

function chooseRuns(root, wanted) {
  for (const box of root.querySelectorAll(".chosen")) {
    box.checked = wanted(box);
    hiddenRuns[box.checked ? "delete" : "add"](box.value);
  }
  const [button, all] = [document.getElementById("choice"), document.querySelectorAll(".chosen").length];
  Object.assign(button, { hidden: !hiddenRuns.size, textContent: `${all - hiddenRuns.size} of ${all} runs. Show all` });
  document.querySelectorAll(".sortable").forEach(hideUnchosen);
  document.querySelectorAll("section:has(.pane[data-run], .pane[data-seeds])").forEach(offerChosenPanes);
  redraw();
}

function hideUnchosen(table) {
  const rows = [...table.querySelectorAll("[data-runs]")];
  for (const row of rows) row.hidden = !anySeedChosen(JSON.parse(row.dataset.runs));
  const count = rows.filter((row) => row.hidden).length;
  const textContent = `Rows that are hidden, because their runs are not chosen: ${count}.`;
  Object.assign(table.closest(".block").querySelector(".unchosen"), { hidden: !count, textContent });
}

// A pane that describes a run leaves with it, and the first that remains takes its place.
function offerChosenPanes(section) {
  const isChosen = ({ dataset }) => (dataset.seeds ? anySeedChosen(JSON.parse(dataset.seeds)) : !hiddenRuns.has(dataset.run));
  const left = [...section.querySelectorAll(".pane")].filter(isChosen);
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
