// A chart or a sentence as a vector PDF. It is made here, since only the page knows what it shows.

// Text in a script that the embedded font cannot set is a stencil, at so many dots to the point.
const STENCIL_DOTS = 16;

const operands = (...numbers) => numbers.map((number) => Number(number.toFixed(3))).join(" ");
const hex = (number, digits) => number.toString(16).padStart(digits, "0");

// What is transparent lies on white.
function paint(colour, opacity) {
  return operands(...colour.match(/[\d.]+/g).slice(0, 3).map((level) => 1 - opacity * (1 - level / 255)));
}

// The only curves that a chart has are the two halves of a dot.
function halfCircle([left, y], [right]) {
  const [middle, radius] = [(left + right) / 2, (left - right) / 2];
  const pull = 0.5523 * radius;
  const first = operands(left, y + pull, middle + pull, y + radius, middle, y + radius);
  return `${first} c ${operands(middle - pull, y + radius, right, y + pull, right, y)} c`;
}

function outline(element) {
  const [x1, y1, x2, y2] = ["x1", "y1", "x2", "y2"].map((name) => element.getAttribute(name) ?? 0);
  const path = element.matches("line") ? `M${x1},${y1}L${x2},${y2}` : (element.getAttribute("d") ?? "");
  let at = [0, 0];
  const steps = Array.from(path.matchAll(/([MLHVAZ])([^MLHVAZ]*)/gi), ([, letter, rest]) => {
    const [from, command] = [at, letter.toUpperCase()];
    if (command === "Z") return "h";
    const [x, y] = letter === command ? [0, 0] : from;
    const [first, last] = [-2, -1].map((place) => Number(rest.trim().split(/[\s,]+/).at(place)));
    at = { H: [x + last, from[1]], V: [from[0], y + last] }[command] ?? [x + first, y + last];
    return command === "A" ? halfCircle(from, at) : `${operands(...at)} ${command === "M" ? "m" : "l"}`;
  });
  return steps.join(" ");
}

function shape(element, style) {
  const [filled, stroked, path] = [style.fill !== "none" && style.fillOpacity !== "0", style.stroke !== "none", outline(element)];
  if (!path || !(filled || stroked)) return "";
  const dashes = operands(...(style.strokeDasharray.match(/[\d.]+/g) ?? []).map(Number));
  const fill = filled ? `${paint(style.fill, style.opacity)} rg` : "";
  const stroke = stroked ? `${paint(style.stroke, style.opacity)} RG ${parseFloat(style.strokeWidth)} w [${dashes}] 0 d` : "";
  return `${fill} ${stroke} ${path} ${filled && stroked ? "B" : filled ? "f" : "S"}`;
}

function stencil(text, font, box, baseline) {
  const [width, height] = [8 * Math.ceil((box.width * STENCIL_DOTS) / 8), Math.ceil(box.height * STENCIL_DOTS)];
  const context = Object.assign(document.createElement("canvas"), { width, height }).getContext("2d");
  context.scale(STENCIL_DOTS, STENCIL_DOTS);
  Object.assign(context, { font }).fillText(text, 0, baseline - box.y);
  const [{ data }, bytes] = [context.getImageData(0, 0, width, height), new Uint8Array((width * height) / 8)];
  for (let dot = 0; dot < width * height; dot++) if (data[4 * dot + 3] > 127) bytes[dot >> 3] |= 128 >> (dot & 7);
  const place = operands(width / STENCIL_DOTS, 0, 0, -height / STENCIL_DOTS, box.x, box.y + height / STENCIL_DOTS);
  return `${place} cm BI /IM true /W ${width} /H ${height} /D [1 0] /F /AHx ID ${Array.from(bytes, (byte) => hex(byte, 2)).join("")}> EI`;
}

// The font is stretched over the width that the text has on the screen.
function lettering(element, style, glyphs) {
  const [text, box] = [element.textContent, element.getBBox()];
  if (!box.width) return "";
  const [colour, baseline] = [`${paint(style.fill, 1)} rg`, element.getStartPositionOfChar(0).y];
  const own = [...text].map((character) => glyphs[character]);
  if (!own.every(Boolean)) return `${colour} ${stencil(text, `${style.fontSize} ${style.fontFamily}`, box, baseline)}`;
  const wide = (1000 * element.getComputedTextLength()) / own.reduce((sum, [, width]) => sum + width, 0);
  const place = operands(wide, 0, 0, -0.93 * parseFloat(style.fontSize), element.getStartPositionOfChar(0).x, baseline);
  return `${colour} BT /F 1 Tf ${place} Tm <${own.map(([glyph]) => hex(glyph, 4)).join("")}> Tj ET`;
}

function pdfFile(width, height, marks, font) {
  const stream = (content, more = "") => `<</Length ${content.length}${more}>>\nstream\n${content}\nendstream`;
  const [glyphs, file] = [Object.entries(font.glyphs), atob(font.file)];
  const letters = glyphs.map(([letter, [glyph]]) => `1 beginbfchar <${hex(glyph, 4)}> <${hex(letter.charCodeAt(0), 4)}> endbfchar`);
  const objects = [
    "<</Type/Catalog/Pages 2 0 R>>",
    "<</Type/Pages/Kids[3 0 R]/Count 1>>",
    `<</Type/Page/Parent 2 0 R/MediaBox[0 0 ${width} ${height}]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>`,
    stream(`1 0 0 -1 0 ${height} cm 1 j\n${marks.join("\n")}`),
    "<</Type/Font/Subtype/Type0/BaseFont/UDLENS+DejaVuSans/Encoding/Identity-H/DescendantFonts[6 0 R]/ToUnicode 9 0 R>>",
    "<</Type/Font/Subtype/CIDFontType2/BaseFont/UDLENS+DejaVuSans/CIDToGIDMap/Identity/FontDescriptor 7 0 R" +
      `/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>/W[${glyphs.map(([, [glyph, wide]]) => `${glyph}[${wide}]`).join("")}]>>`,
    "<</Type/FontDescriptor/FontName/UDLENS+DejaVuSans/Flags 4/FontBBox[-1021 -463 1794 1233]/ItalicAngle 0" +
      "/Ascent 928/Descent -236/CapHeight 729/StemV 80/FontFile2 8 0 R>>",
    stream(file, `/Length1 ${file.length}`),
    stream(
      "/CIDInit /ProcSet findresource begin 12 dict begin begincmap /CMapName /Letters def /CMapType 2 def\n" +
        `1 begincodespacerange <0000> <ffff> endcodespacerange\n${letters.join("\n")}\n` +
        "endcmap CMapName currentdict /CMap defineresource pop end end",
    ),
  ];
  let [body, index] = ["%PDF-1.4\n%\xe2\xe3\xcf\xd3\n", `xref\n0 ${objects.length + 1}\n0000000000 65535 f \n`];
  objects.forEach((object, i) => {
    index += `${String(body.length).padStart(10, "0")} 00000 n \n`;
    body += `${i + 1} 0 obj\n${object}\nendobj\n`;
  });
  const trailer = `trailer\n<</Size ${objects.length + 1}/Root 1 0 R>>\nstartxref\n${body.length}\n%%EOF\n`;
  return Uint8Array.from(body + index + trailer, (character) => character.charCodeAt(0));
}

// From SVG that has only paths, lines and text. The browser lays it out, and so measures the text.
function pdfOf(svg) {
  document.body.append(svg);
  const font = dataOf(document, "font");
  const marks = [...svg.querySelectorAll("path, line, text:not(:has(tspan)), tspan")].map((element) => {
    const [style, { a, b, c, d, e, f }] = [getComputedStyle(element), element.getCTM()];
    if (element.closest("defs") || style.display === "none" || getComputedStyle(element.closest("text") ?? element).opacity === "0") return "";
    const drawn = element.matches("path, line") ? shape(element, style) : lettering(element, style, font.glyphs);
    return `q ${operands(a, b, c, d, e, f)} cm ${drawn} Q`;
  });
  const [width, height] = [svg.width.baseVal.value, svg.height.baseVal.value];
  svg.remove();
  return pdfFile(width, height, marks, font);
}
