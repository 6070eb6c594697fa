// Line charts and coloured strips in SVG, drawn to the width that they are given.

import { compact, number, shape } from "./page.js";

const LEFT = 44, RIGHT = 14, TOP = 6, BOTTOM = 20;
const STRIP = 10, STRIP_PITCH = 26;

const label = (value) => (Math.abs(value) < 1e4 ? number(value) : compact(value));

/** Round values from `low` to `high`, about `count` of them. */
export function ticks(low, high, count) {
  const rough = (high - low) / Math.max(count, 1);
  if (!(rough > 0)) return [low];
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8);
  const first = Math.ceil(low / step), last = Math.floor(high / step + 1e-9);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step + 0);
}

/** The [low, high] of some values, with a little room around them. */
export function padded(values) {
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return [0, 1];
  const low = finite.reduce((a, b) => Math.min(a, b)), high = finite.reduce((a, b) => Math.max(a, b));
  const room = Math.max((high - low) * 0.08, Math.abs(high) * 0.002) || 1;
  return [low - room, high + room];
}

/** How far across a chart's plot a pixel is, from 0 to 1. */
export const shareAt = (svg, pixel) => (pixel - LEFT) / (svg.clientWidth - LEFT - RIGHT);

/** The pixel that is so far across a chart's plot. */
export const pixelAt = (svg, share) => LEFT + share * (svg.clientWidth - LEFT - RIGHT);

/** The x value under a pixel of a chart that spans 0 to `end`. */
export const valueAt = (svg, pixel, end) => shareAt(svg, pixel) * end;

/** Each series has rising `xs`, `ys`, a `name`, a `colour`, and maybe a `width`, `dots` and `dashed`. */
export function drawLines(svg, { start = 0, end, range: [low, high], series, band, cursor, height = 130 }) {
  const { x, right, axis } = frame(svg, start, end, height, cursor);
  const y = (value) => TOP + ((high - value) / (high - low)) * (height - TOP - BOTTOM);
  const across = (className, value) => shape("line", { class: className, x1: LEFT, x2: right, y1: y(value), y2: y(value) });
  const parts = [];
  if (band) {
    parts.push(shape("rect", { class: "band", x: LEFT, width: right - LEFT, y: y(band[1]), height: y(band[0]) - y(band[1]) }));
  }
  for (const value of ticks(low, high, height / 36)) {
    parts.push(across("rule", value), shape("text", { x: LEFT - 5, y: y(value) + 3.5, "text-anchor": "end" }, label(value)));
  }
  for (const { xs, ys, name, colour, width = 1, dots, dashed } of series) {
    const points = outline(xs, ys, start, end, (end - start) / (right - LEFT)).map((index) => [x(xs[index]), y(ys[index])]);
    const d = points.map(([x, y], index) => `${index ? "L" : "M"}${x.toFixed(1)},${y.toFixed(1)}`).join("");
    parts.push(shape("path", { class: dashed ? "series dashed" : "series", "data-name": name, stroke: colour, "stroke-width": width, d }));
    if (dots || points.length === 1) parts.push(...points.map(([cx, cy]) => shape("circle", { cx, cy, r: 2.5, fill: colour })));
  }
  svg.replaceChildren(...parts, ...(band ?? []).map((value) => across("edge", value)), ...axis);
}

/** Each strip has a `name` and `values`, of which the nth holds from n to n + 1. */
export function drawStrips(svg, { start, end, strips, colourOf, cursor }) {
  const { x, axis } = frame(svg, start, end, strips.length * STRIP_PITCH + BOTTOM, cursor);
  const parts = strips.flatMap(({ name, values }, row) => {
    const top = (row + 1) * STRIP_PITCH - STRIP, count = Math.min(values.length, end), paths = new Map();
    for (let first = Math.floor(start), next = first + 1; first < count; first = next++) {
      while (next < count && values[next] === values[first]) next++;
      const left = x(Math.max(first, start)), right = Math.max(x(Math.min(next, end)), left + 1); // However brief, it shows.
      paths.set(values[first], `${paths.get(values[first]) ?? ""}M${left.toFixed(1)},${top}H${right.toFixed(1)}v${STRIP}H${left.toFixed(1)}z`);
    }
    const smallestLast = [...paths].sort(([a], [b]) => b - a);
    return [shape("text", { x: LEFT, y: top - 3 }, name), ...smallestLast.map(([value, d]) => shape("path", { d, fill: colourOf(value), "data-value": value }))];
  });
  svg.replaceChildren(...parts, ...axis);
}

function frame(svg, start, end, height, cursor) {
  svg.setAttribute("height", height);
  const right = Math.max(svg.clientWidth - RIGHT, LEFT + 1);
  svg.setAttribute("viewBox", `0 0 ${right + RIGHT} ${height}`);
  const x = (value) => LEFT + ((value - start) / (end - start || 1)) * (right - LEFT);
  const tick = (value) => shape("text", { class: "tick", x: x(value), y: height - 5, "text-anchor": "middle" }, start ? number(value, 8) : label(value));
  const axis = ticks(start, end, (right - LEFT) / 70).map(tick);
  if (cursor >= start && cursor <= end) axis.push(shape("line", { class: "cursor", x1: x(cursor), x2: x(cursor), y1: 0, y2: height - BOTTOM }));
  return { x, right, axis };
}

/** The indices of the points to draw. Of those within one `pixel` of x it keeps both extremes, so no dip is lost. */
function outline(xs, ys, start, end, pixel) {
  const kept = [];
  let first = -1, top, bottom;
  const keep = () => first >= 0 && kept.push(...new Set([Math.min(top, bottom), Math.max(top, bottom)]));
  for (let index = 0; index < xs.length && xs[index] <= end; index++) {
    if (xs[index] < start || !Number.isFinite(ys[index])) continue;
    if (first < 0 || xs[index] >= xs[first] + pixel) {
      keep();
      first = top = bottom = index;
    } else if (ys[index] > ys[top]) top = index;
    else if (ys[index] < ys[bottom]) bottom = index;
  }
  keep();
  return kept;
}
