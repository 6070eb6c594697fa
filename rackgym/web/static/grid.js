import { padded } from "./charts.js";
import { Card } from "./grid_card.js";
import { $, api, latestOnly, onResize } from "./page.js";
import { Settings } from "./settings.js";
import { Zoom } from "./zoom.js";

const NAMES = new Map([["baseline", "No control"], ["ofo", "OFO"], ["ofo-tuned", "OFO, tuned"], ["tap_schedule", "Tap schedule"]]);
const UNCONTROLLED = { baseline: "Keeps the first batch sizes", tap_schedule: "No control, with new regulator taps at 75 s and 200 s" };
const SPEEDS = [[1, "Real time"], [60, "60 ×"], [600, "600 ×"], ["", "Fastest"]];
const TERMS = { load: ["load", "numReplicas"] };
const STREAM_FRAME_MS = 160, SHORTEST_WINDOW_S = 10;
let offer, settings, cards = [], shownRequest, streamTimer, frame;

const page = {
  zoom: new Zoom($("#zoom"), () => {
    drawSoon();
    settings.remember();
  }),
  /** The second that is pointed at, on every card. */
  cursor: undefined,
  point(time) {
    page.cursor = time;
    drawSoon();
  },
  explain: (message) => settings.explain(message),
  changed: () => (streamTimer ??= setTimeout(draw, STREAM_FRAME_MS)),
};

const feederOf = ({ topology }) => offer.feeders.find(({ name }) => name === topology);
const scenarioOf = (values) => (values.scenario ? offer.scenarios[values.scenario] : offer.one_model);

function controller(mode) {
  if (offer.learned_modes.includes(mode)) return { mode, name: `Learned: ${mode}`, description: "A trained policy that ships with rackgym" };
  const description = new Map(Object.entries({ ...UNCONTROLLED, ...offer.heuristics })).get(mode);
  if (!description) return { mode, name: mode, description: "Given with --policy" };
  return { mode, name: NAMES.get(mode) ?? mode[0].toUpperCase() + mode.slice(1), description };
}

function rules() {
  const { limits, gpus_per_server: serverGpus } = offer;
  const learned = offer.learned_modes.includes("general") ? "general" : "ppo";
  const ofOneModel = (rule) => (values) => ({ hidden: values.scenario !== "", follows: values.topology, ...rule(feederOf(values), values) });
  const fillServers = (gpus) => (replicas) => [
    Math.floor((Math.ceil((replicas * gpus) / serverGpus) * serverGpus) / gpus),
    `replicas fill whole servers of ${serverGpus} GPUs`,
  ];
  return {
    topology: () => ({ options: offer.feeders.map(({ name }) => [name]), initial: offer.feeders[0].name }),
    scenario: (values) => {
      const { scenarios } = feederOf(values);
      return { options: [...scenarios.map((name) => [name]), ["", "One model"]], initial: scenarios[0] ?? "" };
    },
    modelLabel: ofOneModel(() => ({ options: Object.keys(offer.gpus_by_model).map((name) => [name]), initial: offer.one_model.model })),
    numReplicas: ofOneModel(({ one_model }, { modelLabel }) => ({
      ...limits.numReplicas, minimum: 1, initial: one_model.replicas, settle: fillServers(offer.gpus_by_model[modelLabel]),
    })),
    maxNumSeqs: ofOneModel(() => ({ ...limits.maxNumSeqs, initial: offer.one_model.batch })),
    targetBus: ofOneModel(({ buses, one_model }) => ({
      options: buses.flatMap((bus, index) => (bus.has_three_phases ? [[index + 1, bus.name]] : [])),
      initial: 1 + buses.findIndex(({ name }) => name === one_model.bus),
    })),
    substationVoltage: ofOneModel(({ one_model }) => ({ ...limits.substationVoltage, initial: one_model.source_pu })),
    episode: () => ({ ...limits.episode, initial: 0 }),
    durationS: (values) => {
      const maximum = feederOf(values).max_duration_s;
      return { ...limits.durationS, maximum, initial: Math.min(scenarioOf(values).duration_s, maximum), follows: `${values.topology} ${values.scenario}` };
    },
    speed: () => ({ options: SPEEDS, initial: 600 }),
    controlMode: (values) => ({
      options: feederOf(values).control_modes.map((mode) => [mode, controller(mode).name]),
      initial: ["baseline", Object.keys(offer.heuristics)[0], learned], // The strongest is listed first.
    }),
  };
}

/** Ticking a controller adds its card, and leaves the others as they are. */
function show(values, isRerun) {
  const { controlMode: modes = [], scenario, speed, ...rest } = values ?? {};
  const request = { ...rest, scenario: scenario || null, speed: speed || null, numGpus: offer.gpus_by_model[rest.modelLabel] };
  const isSame = !isRerun && JSON.stringify(request) === shownRequest;
  const kept = cards.filter(({ mode, outcome }) => isSame && modes.includes(mode) && (outcome ?? "Done") === "Done");
  for (const card of cards) if (!kept.includes(card)) card.finish("Stopped");
  const site = values && { datacenter_bus: feederOf(values).buses[values.targetBus - 1]?.name, ...scenarioOf(values) };
  cards = modes.map((mode) => kept.find((card) => card.mode === mode) ?? new Card(controller(mode), request, site, page));
  shownRequest = JSON.stringify(request);
  if (values) page.zoom.limit(values.durationS, SHORTEST_WINDOW_S);
  $("#outcome").hidden = !values;
  $("#unfixable").hidden = scenario !== "" || feederOf(values).one_model.is_fixable;
  $("#runs").replaceChildren(...cards.map(({ node }) => node));
  draw();
}

/** Every card has the same scales, so that they can be compared by eye. */
function draw() {
  clearTimeout(streamTimer);
  cancelAnimationFrame(frame);
  streamTimer = frame = null;
  const all = (...names) => cards.flatMap(({ extremes }) => names.flatMap((name) => extremes[name] ?? []));
  const ranges = { voltage: padded([...all("lowest", "highest"), ...cards.flatMap(({ band }) => band)]), power: padded(all("power")) };
  const uncontrolled = cards.find(({ mode }) => mode === "baseline");
  for (const card of cards) card.draw(ranges, uncontrolled);
  $("#stop").disabled = cards.every(({ outcome }) => outcome);
}

function drawSoon() {
  frame ??= requestAnimationFrame(draw);
}

await latestOnly(async () => {
  offer = await api("/api/grid").finally(() => ($("#status").ariaBusy = false));
  settings = new Settings({ rules: rules(), view: { zoom: page.zoom }, terms: TERMS, show });
  $("#stop").addEventListener("click", () => cards.forEach((card) => card.finish("Stopped")));
  onResize(draw);
  settings.load();
})();
