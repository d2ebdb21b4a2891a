// Which point of a chart the pointer is on, and which one an arrow key leads to.
//
// A chart is of `lines`, of upright bars (`columns`), of `cells`, or of `rows` that have names. In
// the last two, y counts the rows from the top.

const ARROWS = { ArrowLeft: ["x", -1], ArrowRight: ["x", 1], ArrowUp: ["y", -1], ArrowDown: ["y", 1] };

function least(rows, cost) {
  return rows.reduce((best, row) => (cost(row) < cost(best) ? row : best), rows[0]) ?? null;
}

// `place` gives a point's pixels. The whole of a cell, a row or a bar counts as near.
function pointAt(kind, rows, place, [x, y]) {
  const [origin, corner] = [place({ x: 0, y: 0 }), place({ x: 1, y: 1 })];
  const distance = (row) => {
    const [across, down] = [place(row)[0] - x, place(row)[1] - y];
    if (kind === "cells") return 120 * Math.max(Math.abs(across / (corner[0] - origin[0])), Math.abs(down / (corner[1] - origin[1])));
    return Math.hypot(across * (kind === "rows" ? 0.1 : 1), down * (kind === "columns" ? 0.1 : 1));
  };
  const best = least(rows, distance);
  return best && distance(best) <= 60 ? best : null;
}

// `nameOf` gives the name of a point's line, which may be drawn as several series.
function nextPoint(kind, rows, nameOf, now, axis, move) {
  const named = kind === "cells" || kind === "rows";
  const turn = (items) => items[(items.indexOf(now) + move + items.length) % items.length];
  const onward = (items) => items[items.indexOf(now) + move] ?? now;
  const sorted = (items, ...keys) => [...items].sort((a, b) => keys.reduce((order, key) => order || key(a) - key(b), 0));
  const [across, line, series] = [(row) => row.x, (row) => Math.round(row.y), (row) => row.s];
  if (!now) return named ? sorted(rows, line)[0] : sorted(rows, series, across)[0];
  if (named && axis === "x") return onward(sorted(rows.filter((row) => line(row) === line(now)), across));
  if (kind === "cells") return onward(sorted(rows.filter((row) => row.x === now.x), line));
  if (kind === "rows") {
    // The next row that has any point, and in it the same series if it is there.
    const ahead = rows.filter((row) => move * (line(row) - line(now)) > 0);
    return least(ahead, (row) => 2 * Math.abs(line(row) - line(now)) + (row.s !== now.s)) ?? now;
  }
  const all = [...new Set(rows.map(nameOf))];
  if (axis === "x" || all.length === 1) return turn(sorted(rows, series, across));
  const beside = all.map((name) => (name === nameOf(now) ? now : least(rows.filter((row) => nameOf(row) === name), (row) => Math.abs(row.x - now.x))));
  return onward(sorted(beside, (row) => -row.y));
}
