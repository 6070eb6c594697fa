// One controller's stream, and the card that shows it. Every simulated second is kept, so no dip is lost.

import { drawLines, drawStrips, pixelAt, shareAt } from "./charts.js";
import { addTooltip, awaited, compact, element, facts, legendItem, number, shape, showTooltip, UNREACHABLE } from "./page.js";

const BATCH_COLOURS = ["#440f76", "#3e4a89", "#2c728e", "#21918c", "#3fbc73", "#a5d63a", "#f5d327"]; // 8 to 512
const LINES = {
  highest: { field: "max_monitored_voltage", colour: "#d9822b" },
  lowest: { field: "min_monitored_voltage", colour: "var(--accent)" },
  bus: { field: "target_bus_voltage", colour: "#d65c9f", dashed: true },
  power: { field: "gpu_power_kW", colour: "#8b5cd6" },
};
const GHOST = { name: "ghost", colour: "var(--ghost)", dashed: false };

const batchColour = (size) => BATCH_COLOURS[Math.min(Math.round(Math.log2(size)) - 3, BATCH_COLOURS.length - 1)];

export class Card {
  /** "Done", "Failed" or "Stopped", once the stream has ended. */
  outcome = null;
  /** The lowest and highest value so far of each line. */
  extremes = {};
  #columns = Object.fromEntries(["time", "tokens_per_s", ...Object.values(LINES).map(({ field }) => field)].map((field) => [field, []]));
  #batches = new Map();

  /** The `page` has what all cards share: `zoom`, `cursor`, `point(time)`, `explain(message)` and `changed()`. */
  constructor({ mode, name, description }, request, { band_pu: band, datacenter_bus: bus }, page) {
    Object.assign(this, { mode, name, band, bus, page });
    this.status = element("span", { class: "quiet", role: "status" });
    this.problem = element("p", { class: "problem", role: "alert" });
    this.tiles = tiles({});
    this.ghostKeys = [legendItem(GHOST.colour, "Lowest with no control"), legendItem(GHOST.colour, "With no control")];
    this.charts = {};
    this.plots = element(
      "div",
      {},
      this.#chart("voltage", "Voltage, pu", [
        legendItem(LINES.highest.colour, "Highest"),
        legendItem(LINES.lowest.colour, "Lowest"),
        legendItem(LINES.bus.colour, `Bus ${bus}`),
        legendItem("var(--good-wash)", "Band"),
        this.ghostKeys[0],
      ]),
      this.#chart("power", "Datacenter power, kW", [this.ghostKeys[1]]),
      this.#chart("batch", "Batch size", BATCH_COLOURS.map((colour, doublings) => legendItem(colour, 8 << doublings))),
    );
    const title = element("div", { class: "bar" }, element("h2", {}, name), this.status);
    this.node = element("section", { class: "card", "data-mode": mode }, title, element("p", { class: "quiet" }, description), this.problem, this.tiles, this.plots);
    this.socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/sim-stream`);
    this.socket.onopen = () => this.socket.send(JSON.stringify({ ...request, controlMode: mode, withMetrics: true, columns: true }));
    this.socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.socket.onclose = () => this.#receive({ error: UNREACHABLE });
    awaited(new Promise((resolve) => (this.onFinish = resolve)));
  }

  finish(outcome) {
    if (this.outcome) return;
    this.outcome = outcome;
    this.socket.onopen = this.socket.onmessage = this.socket.onclose = null;
    this.socket.close();
    this.onFinish();
    this.page.changed();
  }

  line(name) {
    return { name, ...LINES[name], xs: this.#columns.time, ys: this.#columns[LINES[name].field] };
  }

  /** The card of no control, if given, is drawn behind. */
  draw(ranges, uncontrolled) {
    const last = this.#columns.time.at(-1), hasGhost = Boolean(uncontrolled) && uncontrolled !== this;
    const reached = last === undefined ? "" : `${number(last)} s`;
    const status = this.outcome === "Done" ? "Done" : [this.outcome, reached].filter(Boolean).join(" at ") || "Starting; a first run compiles";
    if (this.status.textContent !== status) this.status.textContent = status;
    this.plots.hidden = Boolean(this.outcome) && !reached;
    if (this.plots.hidden) return;
    for (const key of this.ghostKeys) {
      key.hidden = !uncontrolled;
      key.style.visibility = hasGhost ? "" : "hidden";
    }
    const [start, end] = this.page.zoom.window, frame = { start, end, cursor: this.page.cursor };
    const lines = (ghost, ...own) => [...(hasGhost ? [{ ...uncontrolled.line(ghost), ...GHOST }] : []), ...own.map((name) => this.line(name))];
    drawLines(this.charts.voltage, { ...frame, band: this.band, height: 170, range: ranges.voltage, series: lines("lowest", "highest", "lowest", "bus") });
    drawLines(this.charts.power, { ...frame, height: 110, range: ranges.power, series: lines("power", "power") });
    drawStrips(this.charts.batch, { ...frame, strips: [...this.#batches].map(([name, values]) => ({ name, values })), colourOf: batchColour });
  }

  #chart(name, heading, keys) {
    const { page } = this, { zoom } = page;
    const chart = shape("svg", { class: name, tabindex: 0, role: "application", "aria-label": `${this.name}: ${heading}`, "aria-describedby": "hint" });
    zoom.attach(chart, (x) => shareAt(chart, x), () => page.cursor);
    addTooltip(chart, (x) => this.#visit(zoom.timeAt(Math.max(0, Math.min(shareAt(chart, x), 1)))), () => page.point(undefined));
    chart.addEventListener("keydown", (event) => {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key], [start, end] = zoom.window;
      if (!direction || event.altKey || event.metaKey) return;
      event.preventDefault();
      const next = page.cursor === undefined ? Math.ceil(start) : page.cursor + direction * Math.ceil((end - start) / 100);
      const time = Math.max(0, Math.min(next, this.#columns.time.length - 1)), { left, top } = chart.getBoundingClientRect();
      zoom.reveal(time);
      showTooltip(this.#visit(time), left + pixelAt(chart, zoom.shareOf(time)), top);
    });
    this.charts[name] = chart;
    return element("figure", {}, element("figcaption", { class: "legend" }, element("h3", {}, heading), keys), chart);
  }

  #receive({ done, metrics, error, batch_size_by_model: batches, ...columns }) {
    if (done) {
      this.tiles.replaceWith(tiles(metrics));
      this.finish("Done");
    } else if (error) {
      this.problem.textContent = this.page.explain(error);
      this.finish("Failed");
    } else {
      for (const [field, values] of Object.entries(this.#columns)) values.push(...columns[field]);
      for (const [model, sizes] of Object.entries(batches)) {
        if (!this.#batches.has(model)) this.#batches.set(model, []);
        this.#batches.get(model).push(...sizes);
      }
      for (const [name, { field }] of Object.entries(LINES)) {
        const values = [...(this.extremes[name] ?? []), ...columns[field]];
        this.extremes[name] = [Math.min(...values), Math.max(...values)];
      }
      this.page.changed();
    }
  }

  /** Move every card's cursor to a time, and describe this card there. */
  #visit(time) {
    const second = Math.round(time), at = (name) => this.line(name).ys[second];
    this.page.point(second);
    return second in this.#columns.time && [
      `${this.name} at ${number(second)} s`,
      [
        ["Voltage, pu", `${at("lowest").toFixed(4)} to ${at("highest").toFixed(4)}`],
        [`Bus ${this.bus}, pu`, at("bus").toFixed(4)],
        ["Power, kW", number(at("power"))],
        ["Tokens/s", compact(this.#columns.tokens_per_s[second])],
        ...[...this.#batches].map(([model, sizes]) => [model, `batch ${sizes[second]}`]),
      ],
    ];
  }
}

function tiles(metrics) {
  const shown = (name, format = (value) => number(value, 3)) => (name in metrics ? format(metrics[name]) : "–");
  return facts("tiles", [
    ["Violation, pu·s", shown("violation_pu_s")],
    ["Out of band, s", shown("violation_time_s")],
    ["Tokens/s", shown("tokens_per_s", compact)],
    ["Late, %", shown("slo_miss_pct")],
    ["Batch changes", shown("batch_changes")],
    ["Return", shown("return")],
  ]);
}
