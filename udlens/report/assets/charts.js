// Charts: drawn when they come near the screen, filtered by the chosen runs, and read point by point.

const charts = new Map();
const reading = document.getElementById("reading");

// The page's policy forbids eval, so Vega interprets its expressions.
function embed(element, spec) {
  return vegaEmbed(element, spec, { ast: true, actions: false, renderer: "svg", tooltip: false, defaultStyle: false });
}

class Chart {
  constructor(root) {
    this.root = root;
    this.plot = root.querySelector(".plot");
    this.spec = dataOf(root, "spec");
    this.files = dataOf(root, "files");
    this.canvas = this.plot.appendChild(document.createElement("div"));
    this.ring = Object.assign(this.plot.appendChild(document.createElement("span")), { className: "ring", hidden: true });
    this.empty = Object.assign(this.plot.appendChild(document.createElement("p")), { className: "empty", hidden: true });
    this.plot.onpointermove = this.plot.onpointerdown = (event) => this.read(this.nearest(event));
    this.plot.onpointerleave = (event) => event.pointerType === "mouse" && this.read(null);
    this.plot.onblur = () => this.read(null);
    this.plot.onkeydown = (event) => this.step(event);
  }

  get chosen() {
    const { series } = this.spec.usermeta;
    return this.spec.datasets.points.filter((row) => (row.runs ? anySeedChosen(row.runs) : anyChosen(series[row.s].runs)));
  }

  keyOf(row) {
    return this.spec.usermeta.series[row.s].key;
  }

  get levels() {
    return Object.entries(this.files.levels).filter(([, runs]) => anySeedChosen(runs));
  }

  runsOf(rows) {
    const own = rows.flatMap((row) => row.runs ?? this.spec.usermeta.series[row.s].runs.filter((run) => !hiddenRuns.has(run)));
    const drawn = this.spec.layer.flatMap((layer) => layer.data?.values.map((level) => level.label));
    return [...own, ...this.levels.flatMap(([label, runs]) => (drawn.includes(label) ? runs : []))];
  }

  get rows() {
    const legend = this.root.closest(".block").querySelectorAll(".keys [aria-pressed=false]");
    const hiddenKeys = new Set([...legend].map((button) => button.value));
    return this.chosen.filter((row) => !hiddenKeys.has(this.keyOf(row)));
  }

  // The specification for these rows alone, with a legend of their styles or with none.
  specFor(rows, withLegend) {
    const spec = structuredClone({ ...this.spec, datasets: { points: rows } });
    const isLeft = ({ label }) => !(label in this.files.levels) || label in Object.fromEntries(this.levels);
    for (const { data } of spec.layer) if (data) data.values = data.values.filter(isLeft);
    const styles = new Set(withLegend ? rows.map((row) => row.c) : []);
    for (const channel of spec.layer.flatMap((layer) => Object.values(layer.encoding ?? {}))) {
      if (channel.field !== "c" || !channel.legend) continue;
      const values = channel.legend.values.filter((style) => styles.has(style));
      channel.legend = values.length ? { ...channel.legend, values } : null;
    }
    return spec;
  }

  // Draws again only if its width or its points have changed. Calls take their turn.
  draw() {
    this.drawing = Promise.resolve(this.drawing).then(async () => {
      const [width, rows] = [this.plot.clientWidth, this.rows];
      this.explain(rows);
      const state = [width, this.levels.length, ...rows];
      if (!width || (state.length === this.state?.length && state.every((own, i) => own === this.state[i]))) return;
      if (this.current) this.read(null);
      const size = { width, height: this.plot.clientHeight, autosize: { type: "fit", contains: "padding" } };
      this.view?.finalize();
      this.view = (await embed(this.canvas, { ...this.specFor(rows, false), ...size })).view;
      Object.assign(this, { state, shown: rows });
      this.plot.dataset.points = rows.length;
    });
    return this.drawing;
  }

  // Says why it is empty, if it is, and keeps its legends and its credit to the chosen runs.
  explain(rows) {
    const why = this.chosen.length
      ? "Every line is hidden. Press an entry of the legend to bring it back."
      : "None of the chosen runs has a point here. Choose more of them under Runs.";
    Object.assign(this.empty, { hidden: rows.length > 0, textContent: why });
    for (const button of this.root.querySelectorAll("[data-format]")) button.disabled = !rows.length;
    const block = this.root.closest(".block");
    const siblings = [...block.querySelectorAll(".chart")].map((element) => charts.get(element));
    const keys = new Set(siblings.flatMap((chart) => chart.chosen.map((row) => chart.keyOf(row))));
    for (const button of block.querySelectorAll(".keys button")) button.hidden = !keys.has(button.value);
    const runs = siblings.flatMap((chart) => chart.runsOf(chart.rows));
    for (const line of block.querySelectorAll(".credit")) line.textContent = credit(runs, this.files);
  }

  async svg() {
    const { view } = await embed(document.createElement("div"), this.specFor(this.rows, true));
    return view.toSVG().finally(() => view.finalize());
  }

  // Gives where a row lies, in pixels from the plot's corner.
  placer() {
    const [left, top] = this.view.origin();
    const [x, y, padding] = [this.view.scale("x"), this.view.scale("y"), this.view.padding()];
    return (row) => [padding.left + left + x(row.x), padding.top + top + y(row.y)];
  }

  nearest(event) {
    if (!this.view) return null;
    const [box, place] = [this.plot.getBoundingClientRect(), this.placer()];
    return pointAt(this.spec.usermeta.kind, this.shown, place, [event.clientX - box.left, event.clientY - box.top]);
  }

  step(event) {
    if (event.key === "Escape") return this.read(null);
    if (!(event.key in ARROWS) || !this.shown?.length) return;
    event.preventDefault();
    const [{ kind, series }, now] = [this.spec.usermeta, this.shown.includes(this.current) && this.current];
    this.read(nextPoint(kind, this.shown, (row) => series[row.s].name, now, ...ARROWS[event.key]));
  }

  valueText(row, name) {
    const axis = this.spec.usermeta[name];
    if (!axis) return "";
    const names = this.spec.params.find((param) => param.name === `${name}_names`).value;
    if (names.length) return [axis.name, names[Math.round(row[name])]].filter(Boolean).join(": ");
    const number = (value) => (axis.digits > 3 ? Number(value.toPrecision(4)) : value.toFixed(axis.digits));
    const unit = axis.unit === "%" ? "%" : axis.unit && ` ${axis.unit}`;
    const bits = axis.bits ? ` (${(row[name] / Math.LN2).toFixed(2)} bits)` : "";
    const interval = `${name}0` in row ? `, from ${number(row[`${name}0`])} to ${number(row[`${name}1`])}` : "";
    return `${axis.name}: ${number(row[name])}${unit}${bits}${interval}`;
  }

  read(row) {
    this.current = row;
    this.ring.hidden = reading.hidden = !row;
    if (!row) return;
    const lines = [this.spec.usermeta.series[row.s].name, row.label, row.said ?? this.valueText(row, "y"), this.valueText(row, "x")];
    reading.textContent = lines.filter(Boolean).join("\n");
    const [x, y] = this.placer()(row);
    Object.assign(this.ring.style, { left: `${x}px`, top: `${y}px` });
    const box = this.plot.getBoundingClientRect();
    const room = document.documentElement.clientWidth - reading.offsetWidth - 6;
    const above = box.top + y - reading.offsetHeight - 14;
    reading.style.left = `${scrollX + Math.max(6, Math.min(room, box.left + x - reading.offsetWidth / 2))}px`;
    reading.style.top = `${scrollY + (above > 50 ? above : box.top + y + 14)}px`;
  }
}

const nearScreen = new Set();
const watcher = new IntersectionObserver(
  (entries) => {
    for (const entry of entries) nearScreen[entry.isIntersecting ? "add" : "delete"](charts.get(entry.target));
    redraw();
  },
  { rootMargin: "400px" },
);

function redraw() {
  for (const chart of nearScreen) chart.draw();
}

function startCharts(root) {
  for (const element of root.querySelectorAll(".chart")) {
    charts.set(element, new Chart(element));
    watcher.observe(element);
  }
  for (const button of root.querySelectorAll(".keys button")) {
    button.onclick = () => {
      const pressed = button.getAttribute("aria-pressed") === "false";
      for (const other of button.closest(".block").querySelectorAll(".keys button")) {
        if (other.value === button.value) other.setAttribute("aria-pressed", pressed);
      }
      redraw();
    };
  }
}
