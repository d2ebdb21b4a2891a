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
    this.title = this.spec.usermeta.title;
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

  get rows() {
    const legend = this.root.closest(".block").querySelectorAll(".keys [aria-pressed=false]");
    const hiddenKeys = new Set([...legend].map((button) => button.value));
    return this.chosen.filter((row) => !hiddenKeys.has(this.keyOf(row)));
  }

  // The specification for these rows alone, with a legend of their styles or with none.
  specFor(rows, withLegend) {
    const spec = structuredClone({ ...this.spec, datasets: { points: rows } });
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
      const same = rows.length === this.shown?.length && rows.every((row, i) => row === this.shown[i]);
      if (!width || (same && width === this.width)) return;
      if (this.current) this.read(null);
      const size = { width, height: this.plot.clientHeight, autosize: { type: "fit", contains: "padding" } };
      this.view?.finalize();
      this.view = (await embed(this.canvas, { ...this.specFor(rows, false), ...size })).view;
      Object.assign(this, { width, shown: rows });
      this.plot.dataset.points = rows.length;
    });
    return this.drawing;
  }

  // Says why it is empty, if it is, and keeps its legends to the chosen runs.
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
  }

  async svg() {
    const { view } = await embed(document.createElement("div"), { ...this.specFor(this.rows, true), title: this.title });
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
    const box = this.plot.getBoundingClientRect();
    const place = this.placer();
    const byRow = this.spec.params[2].value.length && !this.spec.params[1].value.length;
    let [best, least] = [null, 60];
    for (const row of this.shown) {
      const [x, y] = place(row);
      const distance = Math.hypot((box.left + x - event.clientX) * (byRow ? 0.1 : 1), box.top + y - event.clientY);
      if (distance < least) [best, least] = [row, distance];
    }
    return best;
  }

  // Left and right move along a series; up and down move to the next one, near the same x.
  step(event) {
    if (event.key === "Escape") return this.read(null);
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!move || !this.shown?.length) return;
    event.preventDefault();
    const turn = (items, item) => items[(items.indexOf(item) + move + items.length) % items.length];
    const series = [...new Set(this.shown.map((row) => row.s))];
    const now = this.current;
    if (!this.shown.includes(now)) return this.read(this.shown[0]);
    if (series.length === 1 || /Left|Right/.test(event.key)) return this.read(turn(this.shown, now));
    const next = turn(series, now.s);
    const gap = (row) => Math.abs(row.x - now.x);
    this.read(this.shown.filter((row) => row.s === next).reduce((a, b) => (gap(b) < gap(a) ? b : a)));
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
