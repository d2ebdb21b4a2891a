// Downloads: the files of tables, charts and drawings as they stand.

const latex = dataOf(document, "latex");
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

// These three do what their namesakes in `latex.py` do.
const spare = (strips) => latex.rooms[2] - sum(strips.map((own) => own.least + latex.rooms[3]));

function split(strips) {
  let best;
  for (let room = Math.floor(latex.rooms[2] / 3); room >= 0; room -= 3) {
    const parts = [[strips[0]]];
    for (const strip of strips.slice(1)) {
      if (spare([...parts.at(-1), strip]) < room && !strip.key) parts.push(parts.at(-1).filter((own) => own.key));
      parts.at(-1).push(strip);
    }
    if (!best || parts.length < best.length) best = parts;
  }
  return best;
}

function widths(strips) {
  let [found, left] = [strips.map((own) => own.least), spare(strips)];
  for (const wanted of ["cells", "whole"]) {
    const needs = strips.map((own, n) => [Math.max(0, own[wanted] - found[n]), n]).sort((a, b) => a[0] - b[0]);
    needs.forEach(([need, n], served) => {
      const given = Math.min(need, need <= latex.prose ? left : Math.floor(left / (needs.length - served)));
      [found[n], left] = [found[n] + given, left - given];
    });
  }
  return found;
}

function latexPart(strips, rooms, headings) {
  const tallest = Math.max(...strips.map((own, n) => (rooms[n] < own.cells ? Math.ceil((3 * own.cells) / (2 * rooms[n])) : 1)));
  const [opening, place, top, end, together, closing] = latex.frames[Number((strips[0].lines.length + 4) * tallest > latex.lines)];
  const cell = (own, n, line) => {
    const wraps = own.lines[line] && rooms[n] < (line < headings ? own.whole : own.cells);
    return wraps ? `\\udlenscell{${(rooms[n] / 10).toFixed(1)}}${own.side}{${own.lines[line]}}` : own.lines[line];
  };
  const rows = strips[0].lines.map((_, line) => strips.map((own, n) => cell(own, n, line)).join(" & ") + end);
  const places = strips.map((own) => place.replace("@", own.side));
  const body = ["\\toprule\n", rows.slice(0, headings).join(together), "\\midrule\n", ...rows.slice(headings), "\\bottomrule\n"];
  return [opening, ...places, top, ...body, closing].join("");
}

function latexText({ headings, about }, strips, credited) {
  const roomy = sum(strips.map((own) => own.whole + latex.rooms[1])) <= latex.rooms[0];
  const parts = roomy ? [[strips, strips.map((own) => own.whole)]] : split(strips).map((own) => [own, widths(own)]);
  const body = parts.map((part) => latexPart(...part, headings)).join("\\par\\medskip\n");
  return `${about}\n% ${credited}\n${latex.macros}\n${latex.sizes[0][Number(!roomy)]}${body}${latex.sizes[1]}`;
}

// Its chosen rows in their order, and the columns in view. A column's last line is a blank.
function tableFile(table, files, format) {
  const shown = shownHeadings(table).map((cell) => cell.cellIndex);
  const rows = [...table.tBodies[0].rows].filter((row) => !row.hidden && !row.querySelector(".chosen:not(:checked)"));
  const picked = (lines, column, headings) => [
    ...lines.slice(0, headings),
    ...rows.map((row) => lines.at(row.cells[column]?.matches(".unchosen") ? -1 : headings + Number(row.dataset.row))),
  ];
  if (format === "csv") {
    const columns = [...shown, files.csv.length - 1].map((column) => picked(files.csv[column], column, 1));
    return columns[0].map((_, line) => `${columns.map((lines) => lines[line]).join(",")}\n`).join("");
  }
  const { strips, headings } = files.tex;
  const runsOf = (element) => JSON.parse(element.dataset.runs ?? "[]");
  const runs = rows.flatMap((row) => runsOf(row).filter((run) => ![...row.querySelectorAll(".unchosen")].flatMap(runsOf).includes(run)));
  const chosen = shown.map((column) => ({ ...strips[column], lines: picked(strips[column].lines, column, headings) }));
  return latexText(files.tex, chosen, credit(runs, files));
}

// These two do what their namesakes in `vector.py` do.
function wrapped(text, ems) {
  const [{ glyphs }, lines] = [dataOf(document, "font"), [""]];
  for (const [word] of text.trim().replace(/\s+/g, " ").matchAll(/ ?(?:\S{1,30}(?!\S)|\S{0,24}[-+/_]|\S{25})/gu)) {
    if (sum([...(lines.at(-1) + word)].map((letter) => glyphs[letter]?.[1] ?? 1000)) > 1020 * ems) lines.push("");
    lines.push((lines.pop() + word).trimStart());
  }
  return lines;
}

function captioned(svg, title, paragraphs) {
  const unit = svg.getAttribute("width").endsWith("pt") ? "pt" : "";
  const [drawn, height] = ["width", "height"].map((side) => parseFloat(svg.getAttribute(side)));
  const size = unit ? Math.min(11, drawn / 36) : 11;
  const [width, step] = [Math.round(Math.max(drawn, 36 * size)), 1.3 * size];
  const lines = (text, points) => wrapped(text, Math.min(70, width / points));
  const made = (tag, attributes, textContent = "") => {
    const element = Object.assign(document.createElementNS(svg.namespaceURI, tag), { textContent });
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  };
  const above = lines(title, 1.25 * size);
  let [top, bottom] = [Math.round(-step * (1.2 * above.length + 0.8)), height];
  const text = (line, points, y) => made("text", { x: 4, y, "font-size": points, "font-family": "Liberation Sans, Helvetica, Arial, sans-serif", fill: "#222" }, line);
  svg.append(...above.map((line, n) => text(line, 1.25 * size, top + 1.2 * step * (n + 1))));
  for (const paragraph of paragraphs.filter(Boolean)) {
    bottom += 0.4 * step;
    svg.append(...lines(paragraph, size).map((line) => text(line, size, (bottom += step))));
  }
  bottom = Math.round(bottom + 0.6 * step);
  svg.prepend(made("path", { d: `M0 ${top}H${width}V${bottom}H0Z`, fill: "#fff" }));
  const frame = { width: width + unit, height: bottom - top + unit, viewBox: `0 ${top} ${width} ${bottom - top}` };
  for (const [name, value] of Object.entries(frame)) svg.setAttribute(name, value);
}

async function fileOf(block, chart, files, format) {
  if (format === "csv" || format === "tex") return tableFile(block.querySelector("table"), files, format);
  if (format in files) return format === "pdf" ? bytesOf(files.pdf) : files.svg;
  const svg = chart ? new DOMParser().parseFromString(await chart.svg(), "image/svg+xml").documentElement : block.querySelector("svg").cloneNode(true);
  const credited = credit(chart?.runsOf(chart.rows) ?? [], files);
  // A method is explained only while a run of it is shown.
  const methods = Object.values(sources).map(({ Model }) => Model.split(/,? /)[0]);
  const paragraphs = files.paragraphs.filter((text) => !methods.some((own) => text.startsWith(`${own}: `) && !credited.includes(own)));
  if (document.getElementById("captioned").checked) captioned(svg, files.title, [credited, ...paragraphs]);
  return format === "pdf" ? pdfOf(svg) : new XMLSerializer().serializeToString(svg);
}

async function download(button) {
  const chart = charts.get(button.closest(".chart"));
  const [files, format] = [chart?.files ?? dataOf(button.parentNode, "files"), button.dataset.format];
  const content = await fileOf(button.closest(".block"), chart, files, format);
  const link = document.createElement("a");
  link.download = `${files.name}.${format}`;
  link.href = URL.createObjectURL(new Blob([content]));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
