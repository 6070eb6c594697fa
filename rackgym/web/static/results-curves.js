// Validation curves beside the baselines. A chart outlives each refresh, so that its menu stays open.

import { drawLines, padded, valueAt } from "./charts.js";
import { addTooltip, element, facts, legendItem, number, setOptions, shape } from "./page.js";
import { card, keep, meaningText, quiet, setting } from "./results-parts.js";

const COLOURS = ["#3b7ddd", "#e09112", "#1f9d74", "#d65c9f", "#8b5cd6", "#cf5a1e", "#8a9a1b", "#22a3b8"];
const BEST = "var(--ink)", OTHER = "var(--ghost)";
const MOST_IN_A_TOOLTIP = 16;
const charts = new Map();

const bestOf = ({ baselines }) => Object.entries(baselines)[0];
const distinct = (values) => [...new Set(values)];

/** A card for each env and ranking metric, since others do not belong on one scale. */
export function curveCards(curves) {
  const keyOf = ({ env, ranking }) => `${env} ${ranking}`;
  return distinct(curves.map(keyOf)).map((key) => {
    if (!charts.has(key)) charts.set(key, new Chart());
    return charts.get(key).holding(curves.filter((curve) => keyOf(curve) === key));
  });
}

export function drawCurves() {
  for (const chart of charts.values()) if (chart.card.isConnected) chart.draw();
}

export const forgetCurves = () => charts.clear();

class Chart {
  title = element("h2");
  menu = element("select", { "aria-label": "Metric", change: () => this.changed() });
  subtracts = element("input", { type: "checkbox", change: () => this.changed() });
  choice = element("label", { class: "inline" }, this.subtracts, "Subtract each run's best baseline, since their validation episodes differ");
  about = quiet();
  svg = shape("svg", { class: "curves" });
  below = element("div");
  card = card(element("div", { class: "bar" }, this.title, this.menu), this.about, this.choice, this.svg, this.below);

  constructor() {
    this.subtracts.checked = !setting("raw");
    addTooltip(this.svg, (x) => this.pointedAt(valueAt(this.svg, x, this.end)));
  }

  holding(curves) {
    this.curves = curves;
    const [{ env, ranking, validations }] = curves;
    this.title.textContent = `${env ?? "Unknown env"}: validation, over training steps`;
    if (!this.menu.length) {
      const names = distinct([ranking, ...Object.keys(validations[0])]).filter((name) => name !== "steps");
      setOptions(this.menu, names.map((name) => [name]), setting("metric") ?? ranking);
    }
    return this.card;
  }

  changed() {
    keep("metric", this.menu.value);
    keep("raw", this.subtracts.checked ? "" : "1");
    this.draw();
  }

  draw() {
    const { curves } = this, [{ meanings }] = curves, metric = this.menu.value, judged = curves.filter(bestOf);
    const isShared = distinct(judged.map((curve) => JSON.stringify(bestOf(curve)))).length === 1;
    this.choice.hidden = isShared || judged.length < curves.length;
    const isRelative = !this.choice.hidden && this.subtracts.checked;
    const names = distinct(curves.map(({ name }) => name));
    const colourOf = (name) => COLOURS[names.indexOf(name) % COLOURS.length];
    const levelOf = (curve) => bestOf(curve)[1][metric] ?? NaN;

    this.end = curves.reduce((most, curve) => Math.max(most, curve.total_steps ?? 0, curve.validations.at(-1).steps), 0);
    this.runs = curves.map((curve) => ({
      name: curve.name, seed: curve.seed, colour: colourOf(curve.name), width: 2, dots: true,
      xs: curve.validations.map((row) => row.steps),
      ys: curve.validations.map((row) => (row[metric] ?? NaN) - (isRelative ? levelOf(curve) : 0)),
    }));
    const flat = (name, value, colour) => ({ name, colour, dashed: true, xs: [0, this.end], ys: [value, value] });
    const best = `best baseline: ${distinct(judged.map((curve) => bestOf(curve)[0])).join(" or ")}`;
    const levels = isRelative || isShared
      ? [flat(best, isRelative ? 0 : levelOf(judged[0]), BEST)]
      : judged.map((curve) => flat(bestOf(curve)[0], levelOf(curve), colourOf(curve.name)));

    // The scale is that of the runs and the best baseline, which those far behind would squash.
    const range = padded([...this.runs, ...levels].flatMap(({ ys }) => ys));
    const all = isShared ? Object.entries(judged[0].baselines).map(([name, means]) => [name, means[metric] ?? NaN]) : [];
    const isInside = (value) => range[0] <= value && value <= range[1];
    const others = all.slice(1).filter(([, value]) => isInside(value)).map(([name, value]) => flat(name, value, OTHER));
    drawLines(this.svg, { end: this.end, range, series: [...others, ...levels, ...this.runs], height: 280 });

    const keys = names.map((name) => legendItem(colourOf(name), name ?? "run"));
    if (judged.length) keys.push(legendItem(BEST, isRelative || isShared ? `${best} (dashed)` : "dashed: each run's best baseline"));
    if (others.length) keys.push(legendItem(OTHER, "other baselines"));
    const valued = all.map(([name, value]) => [name, `${number(value, 5)}${isInside(value) || Number.isNaN(value) ? "" : " (off the chart)"}`]);
    this.about.textContent = meanings[metric] ? meaningText(meanings[metric]) : "";
    this.below.replaceChildren(element("div", { class: "legend" }, keys));
    if (valued.length) this.below.append(element("h3", {}, "The baselines on the same episodes"), facts("pairs options baselines", valued));
    if (judged.length < curves.length) this.below.append(quiet("A run from before release 0.3.0 has its baselines in TensorBoard only."));
  }

  pointedAt(steps) {
    const pairs = this.runs.slice(0, MOST_IN_A_TOOLTIP).map(({ name, seed, xs, ys }) => {
      const at = xs.reduce((nearest, x, index) => (Math.abs(x - steps) < Math.abs(xs[nearest] - steps) ? index : nearest), 0);
      return [`${name}, seed ${seed}, step ${number(xs[at])}`, number(ys[at], 5)];
    });
    return [this.menu.value, pairs];
  }
}
