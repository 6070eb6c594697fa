import { drawLines, drawStrips, padded, valueAt } from "./charts.js";
import { $, addTooltip, api, compact, element, facts, latestOnly, legendItem, number, setOptions, shape, showError, UNREACHABLE } from "./page.js";

const MODE_NAMES = new Map([["baseline", "No control"], ["ofo", "OFO"], ["ppo", "PPO"], ["ofo-tuned", "OFO, tuned"], ["rule", "Rule"], ["tap_schedule", "Tap schedule"]]);
const OPENING_MODES = ["baseline", "ofo", "ppo"];
const BATCH_COLOURS = ["#440f76", "#3e4a89", "#2c728e", "#21918c", "#3fbc73", "#a5d63a", "#f5d327"]; // 8 to 512
const COLOURS = { lowest: "var(--accent)", highest: "#d9822b", power: "#8b5cd6", ghost: "var(--ghost)" };
const ONE_MODEL = { duration_s: 300, band_pu: [0.95, 1.05] };
const MOST_ROWS = 3600, FRAME_MS = 160;
const fields = $("form").elements;
let offer, runs = [], band, isStale = false;

const nameOf = (mode) => MODE_NAMES.get(mode) ?? mode;
const batchColour = (size) => BATCH_COLOURS[Math.min(Math.round(Math.log2(size)) - 3, BATCH_COLOURS.length - 1)];
const scenario = () => offer.scenarios[fields.scenario.value] ?? ONE_MODEL;

/** One controller's stream, and the card that shows it. */
class Run {
  rows = [];

  constructor(mode, request) {
    Object.assign(this, { mode, end: Number(request.durationS), step: request.sampleInterval });
    this.status = element("span", { class: "quiet", role: "status" }, "Starting");
    this.tiles = tiles({});
    this.charts = Object.fromEntries(["voltage", "power", "batch"].map((name) => [name, shape("svg", { class: name })]));
    this.card = element(
      "section",
      { class: "card", "data-mode": mode },
      element("div", { class: "bar" }, element("h2", {}, nameOf(mode)), this.status),
      this.tiles,
      element("h3", {}, "Voltage, pu"), this.charts.voltage,
      element("h3", {}, "Datacenter power, kW"), this.charts.power,
      element("h3", {}, "Batch sizes, over time in s"), this.charts.batch,
    );
    for (const chart of Object.values(this.charts)) addTooltip(chart, (x) => this.#describe(valueAt(chart, x, this.end)));
    this.socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/sim-stream`);
    this.socket.onopen = () => this.socket.send(JSON.stringify({ ...request, controlMode: mode, withMetrics: true }));
    this.socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.socket.onclose = () => this.#fail(UNREACHABLE);
  }

  finish(outcome) {
    if (this.outcome) return;
    this.outcome = outcome;
    this.socket.onmessage = this.socket.onclose = null;
    this.socket.close();
    isStale = true;
  }

  column(name) {
    return this.rows.map((row) => row[name]);
  }

  draw(ranges, baseline) {
    const { end, step, rows } = this, last = rows.at(-1);
    this.status.textContent = this.outcome ?? (last ? `${number(last.time)} s` : "Starting; a first run compiles");
    const line = (run, name, field, colour = COLOURS[name]) => ({ name, colour, xs: run.column("time"), ys: run.column(field) });
    const ghost = (field) => (baseline && baseline !== this ? [line(baseline, "ghost", field)] : []);
    const voltages = [line(this, "highest", "max_monitored_voltage"), line(this, "lowest", "min_monitored_voltage")];
    drawLines(this.charts.voltage, { end, band, height: 170, range: ranges.voltage, series: [...ghost("min_monitored_voltage"), ...voltages] });
    drawLines(this.charts.power, { end, range: ranges.power, series: [...ghost("gpu_power_kW"), line(this, "power", "gpu_power_kW")] });
    const strips = Object.keys(last?.batch_size_by_model ?? {}).map((name) => ({ name, values: rows.map((row) => row.batch_size_by_model[name]) }));
    drawStrips(this.charts.batch, { end, step, strips, xs: this.column("time"), colourOf: batchColour });
  }

  #receive(message) {
    if (message.done) {
      this.tiles.replaceWith(tiles(message.metrics));
      this.finish("Done");
    } else if (message.error) this.#fail(message.error);
    else this.rows.push(message);
    isStale = true;
  }

  #fail(message) {
    showError(message);
    this.card.hidden = !this.rows.length;
    this.finish("Failed");
  }

  #describe(time) {
    const row = this.rows[Math.round(time / this.step)];
    return row && [
      `${nameOf(this.mode)} at ${number(row.time)} s`,
      [
        ["Voltage, pu", `${row.min_monitored_voltage.toFixed(4)} to ${row.max_monitored_voltage.toFixed(4)}`],
        ["Power, kW", number(row.gpu_power_kW)],
        ["Tokens/s", compact(row.tokens_per_s)],
        ...Object.entries(row.batch_size_by_model),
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

/** Every card has the same scales, so that they can be compared by eye. */
function draw() {
  if (!isStale) return;
  isStale = false;
  const all = (...names) => [].concat(...runs.flatMap((run) => names.map((name) => run.column(name))));
  const ranges = { voltage: padded([...all("min_monitored_voltage", "max_monitored_voltage"), ...band]), power: padded(all("gpu_power_kW")) };
  const baseline = runs.find(({ mode }) => mode === "baseline");
  for (const run of runs) if (!run.card.hidden) run.draw(ranges, baseline);
  $("#stop").disabled = runs.every(({ outcome }) => outcome);
}

function stop() {
  for (const run of runs) run.finish("Stopped");
}

function start() {
  stop();
  const form = new FormData($("form")), modes = form.getAll("mode");
  showError(modes.length ? null : "Choose at least one controller.");
  const request = Object.fromEntries([...form].filter(([name, value]) => name !== "mode" && value !== ""));
  request.durationS ??= scenario().duration_s;
  request.sampleInterval = Math.max(1, Math.ceil(request.durationS / MOST_ROWS));
  request.numGpus = offer.gpus_by_model[fields.modelLabel.value];
  band = scenario().band_pu;
  runs = modes.map((mode) => new Run(mode, request));
  $("#runs").replaceChildren(...runs.map(({ card }) => card));
  isStale = true;
}

function adaptToFeeder() {
  const feeder = offer.feeders.find(({ name }) => name === fields.topology.value);
  const buses = feeder.buses.flatMap((bus, index) => (bus.has_three_phases ? [[index + 1, bus.name]] : []));
  setOptions(fields.scenario, [...feeder.scenarios.map((name) => [name]), ["", "One model"]], feeder.scenarios[0]);
  setOptions(fields.targetBus, buses, 9);
  adaptToScenario();
}

function adaptToScenario() {
  fields.durationS.value = scenario().duration_s;
  for (const label of document.querySelectorAll(".one-model")) label.hidden = label.control.disabled = scenario() !== ONE_MODEL;
}

/** Lets a link such as /grid?scenario=random-hour&episode=3 open on that run. */
function fillFromAddress() {
  const given = new URLSearchParams(location.search);
  for (const field of fields) {
    if (!given.has(field.name) || field.name === "mode") continue;
    const value = given.get(field.name);
    if (field.options && ![...field.options].some((option) => option.value === value)) {
      throw new Error(`This server offers no ${field.name} "${value}".`);
    }
    field.value = value;
    field.dispatchEvent(new Event("change"));
  }
}

await latestOnly(async () => {
  offer = await api("/api/grid");
  setOptions(fields.topology, offer.feeders.map(({ name }) => [name]));
  setOptions(fields.modelLabel, Object.keys(offer.gpus_by_model).map((name) => [name]));
  for (const mode of offer.control_modes) {
    const box = element("input", { type: "checkbox", name: "mode", value: mode });
    box.checked = OPENING_MODES.includes(mode);
    $("#modes").append(element("label", {}, box, nameOf(mode)));
  }
  $("#legend").append(
    legendItem(COLOURS.lowest, "Lowest voltage"),
    legendItem(COLOURS.highest, "Highest voltage"),
    legendItem("var(--good-wash)", "Allowed band"),
    legendItem(COLOURS.ghost, "With no control"),
    "Batch size:",
    ...BATCH_COLOURS.map((colour, rung) => legendItem(colour, 8 << rung)),
  );
  fields.topology.addEventListener("change", adaptToFeeder);
  fields.scenario.addEventListener("change", adaptToScenario);
  $("#stop").addEventListener("click", stop);
  $("form").addEventListener("submit", (event) => {
    event.preventDefault();
    start();
  });
  addEventListener("resize", () => (isStale = true));
  setInterval(draw, FRAME_MS);
  adaptToFeeder();
  fillFromAddress();
  start();
})();
