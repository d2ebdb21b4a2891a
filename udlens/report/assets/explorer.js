// The unit explorer: a table of every unit along one word, and a chart of the chosen row.

function startExplorer(root) {
  const data = dataOf(root, "activations");
  const [words, units, order] = root.querySelectorAll("select");
  const [grid, table] = [root.querySelector(".units"), root.querySelector(".heat")];
  const chart = charts.get(root.querySelector(".chart"));
  const arrow = (unit) => (unit < data.forward_units ? "→" : "←");
  const visible = (character) => (/\p{M}/u.test(character) ? `◌${character}` : /\s/u.test(character) ? "␣" : character);
  const add = (row, tag, textContent) => Object.assign(row.appendChild(document.createElement(tag)), { textContent });
  data.words.forEach((entry, i) => words.add(new Option(entry.word + (entry.upos ? ` (${entry.upos})` : ""), i)));

  function listUnits() {
    const [chosen, numbers] = [units.value, [...data.pdi.keys()]];
    if (order.value === "pdi") numbers.sort((a, b) => data.pdi[b] - data.pdi[a]);
    units.replaceChildren(...numbers.map((unit) => new Option(`${unit} ${arrow(unit)}`, unit)));
    if (chosen) units.value = chosen;
  }

  function drawTable() {
    const entry = data.words[words.value];
    table.replaceChildren();
    const head = table.createTHead().insertRow();
    for (const name of ["Unit", "PDI"]) add(head, "th", name);
    for (const character of entry.word) add(head, "th", visible(character)).className = "character";
    const body = table.createTBody();
    for (const { value: unit, text } of units.options) {
      const row = body.insertRow();
      add(row, "td", text);
      add(row, "td", data.pdi[unit].toFixed(3));
      for (const percent of entry.percent[unit]) {
        const style = add(row, "td", (percent / 100).toFixed(2)).style;
        style.background = `rgba(${percent > 0 ? "214, 96, 77" : "67, 147, 195"}, ${Math.abs(percent) / 100})`;
      }
      row.onclick = () => {
        units.value = unit;
        drawUnit();
      };
    }
  }

  function drawUnit() {
    const [entry, unit] = [data.words[words.value], Number(units.value)];
    const rows = [...table.tBodies[0].rows];
    rows.forEach((row, i) => row.setAttribute("aria-selected", i === units.selectedIndex));
    const [row, headHeight] = [rows[units.selectedIndex], table.tHead.offsetHeight];
    const lowest = row.offsetTop + row.offsetHeight - grid.clientHeight;
    grid.scrollTop = Math.max(lowest, Math.min(grid.scrollTop, row.offsetTop - headHeight));
    const names = [...entry.word].map(visible);
    const { x } = chart.spec.encoding;
    chart.spec.params.find((param) => param.name === "x_names").value = names;
    x.scale.domain = [-0.5, names.length - 0.5];
    x.axis.values = [...names.keys()];
    chart.spec.datasets.points = entry.percent[unit].map((percent, place) => ({ x: place, y: percent / 100, s: 0, c: 0 }));
    const side = unit < data.forward_units ? "forward" : "backward";
    const title = Object.assign(chart.root.querySelector("h4"), { ariaLive: "polite" });
    title.textContent = `Unit ${unit} (${side}, PDI ${data.pdi[unit].toFixed(3)}) along ${entry.word}`;
    chart.files.name = `unit-${unit}-along-${entry.word.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-")}`;
    chart.files.title = title.textContent;
    chart.draw();
  }

  function drawAll() {
    listUnits();
    drawTable();
    drawUnit();
  }

  grid.onkeydown = (event) => {
    const moves = { ArrowUp: [units, -1], ArrowDown: [units, 1], ArrowLeft: [words, -1], ArrowRight: [words, 1] };
    if (!(event.key in moves)) return;
    event.preventDefault();
    const [choice, move] = moves[event.key];
    choice.selectedIndex = Math.max(0, Math.min(choice.length - 1, choice.selectedIndex + move));
    choice.onchange();
  };
  words.onchange = order.onchange = drawAll;
  units.onchange = drawUnit;
  drawAll();
}
