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

/** The x value under a pixel of a chart that spans 0 to `end`. */
export function valueAt(svg, pixel, end) {
  return ((pixel - LEFT) / (svg.clientWidth - LEFT - RIGHT)) * end;
}

/** Each series has `xs`, `ys`, a `name`, a `colour`, and maybe a `width` and `dots`. */
export function drawLines(svg, { end, range: [low, high], series, band, height = 130 }) {
  const { x, right, axis } = frame(svg, end, height);
  const y = (value) => TOP + ((high - value) / (high - low)) * (height - TOP - BOTTOM);
  const across = (className, value) => shape("line", { class: className, x1: LEFT, x2: right, y1: y(value), y2: y(value) });
  const parts = [];
  if (band) {
    parts.push(shape("rect", { class: "band", x: LEFT, width: right - LEFT, y: y(band[1]), height: y(band[0]) - y(band[1]) }));
  }
  for (const value of ticks(low, high, height / 36)) {
    parts.push(across("rule", value), shape("text", { x: LEFT - 5, y: y(value) + 3.5, "text-anchor": "end" }, label(value)));
  }
  for (const { xs, ys, name, colour, width = 1, dots } of series) {
    const points = xs.map((value, index) => [x(value), y(ys[index] ?? NaN)]).filter((point) => Number.isFinite(point[1]));
    parts.push(shape("path", { class: "series", "data-name": name, stroke: colour, "stroke-width": width, d: outline(points) }));
    if (dots) parts.push(...points.map(([cx, cy]) => shape("circle", { cx, cy, r: 2.5, fill: colour })));
  }
  svg.replaceChildren(...parts, ...(band ?? []).map((value) => across("edge", value)), ...axis);
}

/** Each strip has a `name` and `values`; a value holds from its x until the next one. */
export function drawStrips(svg, { end, xs, step, strips, colourOf }) {
  const { x, axis } = frame(svg, end, strips.length * STRIP_PITCH + BOTTOM);
  const parts = strips.flatMap(({ name, values }, row) => {
    const top = (row + 1) * STRIP_PITCH - STRIP, paths = new Map();
    for (let first = 0, next = 1; first < values.length; first = next++) {
      while (values[next] === values[first]) next++;
      const left = x(xs[first]), right = x(Math.min(xs[next - 1] + step, end));
      paths.set(values[first], `${paths.get(values[first]) ?? ""}M${left},${top}H${right}v${STRIP}H${left}z`);
    }
    const runs = [...paths].map(([value, d]) => shape("path", { d, fill: colourOf(value), "data-value": value }));
    return [shape("text", { x: LEFT, y: top - 3 }, name), ...runs];
  });
  svg.replaceChildren(...parts, ...axis);
}

function frame(svg, end, height) {
  svg.setAttribute("height", height);
  const right = svg.clientWidth - RIGHT;
  const x = (value) => LEFT + (value / (end || 1)) * (right - LEFT);
  const tick = (value) => shape("text", { x: x(value), y: height - 5, "text-anchor": "middle" }, label(value));
  return { x, right, axis: ticks(0, end, (right - LEFT) / 70).map(tick) };
}

/** A path through the points. Of those in one pixel column it keeps the extremes, so no dip is lost. */
function outline(points) {
  const kept = [];
  for (let first = 0, next = 0; first < points.length; first = next) {
    let top = first, bottom = first;
    for (; next < points.length && points[next][0] < points[first][0] + 1; next++) {
      if (points[next][1] < points[top][1]) top = next;
      if (points[next][1] > points[bottom][1]) bottom = next;
    }
    for (const index of new Set([Math.min(top, bottom), Math.max(top, bottom)])) kept.push(points[index]);
  }
  return kept.map(([x, y], index) => `${index ? "L" : "M"}${x.toFixed(1)},${y.toFixed(1)}`).join("");
}
