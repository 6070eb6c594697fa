import { Gantt, KINDS, MEMORY_COLOUR, OVER_CAP_COLOUR } from "./gantt.js";
import { $, api, element, facts, latestOnly, legendItem, number, showError, table, tableRows } from "./page.js";
import { Settings } from "./settings.js";
import { Zoom } from "./zoom.js";

const MODELS = [["llm", "LLM"], ["encoder", "Encoder and LLM"], ["generator", "Encoder, LLM, generator"]]; // Each has one more part.
const HEADINGS = { own: "Yours", learned: "Learned", heuristic: "Heuristics", named: "Published schedules" };
const COLUMNS = { durations: "Mean", variances: "Variance" };
const TERMS = {
  pp_size: ["rank count", "pp_size"],
  vpp_size: ["chunk count", "vpp_size"],
  num_microbatches: ["microbatch count", "num_microbatches"],
  memory_cap: ["memory cap", "memory_cap"],
  durations: ["mean durations", "durations.F", "durations.B"],
};

const zoom = new Zoom($("#zoom"), () => {
  gantt.draw();
  settings.remember();
});
const gantt = new Gantt({ node: $("#gantt"), axis: $("#axis"), zoom, onPin: showPin });
let offer, settings;

const percent = (share) => `${number(100 * share, 3)} %`;
const lastPart = (model) => MODELS.findIndex(([name]) => name === model);
const policyNamed = (name) => offer.policies.find((each) => each.name === name);
const explain = (message) => settings.explain(message.replace(/^(\S+) cannot run here: (?=\1 )/, ""));

function rules() {
  const { defaults, limits, policies } = offer;
  const ofPart = (part, name, more) => ({ model }) => ({ ...limits[name], initial: defaults[name], hidden: lastPart(model) < part, ...more });
  const choices = (model) =>
    policies
      .filter(({ needs }) => !needs || needs.include_encoder + needs.include_generator === lastPart(model))
      .map(({ name, kind }) => [name, name, HEADINGS[kind]]);
  const learned = policyNamed("general") ?? policies.find(({ kind }) => kind === "learned");
  const cell = (column, kind) => [`${column}.${kind}`, ofPart(KINDS[kind].part, column, { initial: defaults[column][kind] ?? 0 })];
  return {
    model: () => ({ options: MODELS, initial: "encoder" }),
    schedule: ({ model }) => ({ options: choices(model), initial: learned.name }),
    versus: ({ model }) => ({ options: [["", "Nothing"], ...choices(model)], initial: "greedy" }),
    pp_size: ofPart(0, "pp_size"),
    vpp_size: ({ schedule, versus }) => {
      const needed = policyNamed(schedule).needs?.vpp_size ?? policyNamed(versus)?.needs?.vpp_size;
      return { ...limits.vpp_size, initial: needed ?? defaults.vpp_size, follows: needed };
    },
    num_microbatches: ofPart(0, "num_microbatches"),
    episode: ofPart(0, "episode", { initial: 0 }),
    ...Object.fromEntries(Object.keys(defaults.durations).flatMap((kind) => Object.keys(COLUMNS).map((column) => cell(column, kind)))),
    ...Object.fromEntries(MODELS.map(([name], part) => [`${name}_spread`, ofPart(part, `${name}_spread`)])),
    reorder: () => ({ options: [["yes", "Yes"], ["no", "No"]], initial: "yes" }),
    min_duration: ofPart(0, "min_duration"),
    latency: ofPart(0, "latency"),
    memory_cap: ofPart(0, "memory_cap", { optional: true }),
    ve_forward_limit: ofPart(1, "ve_forward_limit"),
  };
}

/** The form's values as a request, but for its policy. */
function request({ model, schedule, versus, episode, reorder, ...numbers }) {
  const options = { include_encoder: lastPart(model) >= 1, include_generator: lastPart(model) >= 2, reorder: reorder === "yes" };
  for (const [name, value] of Object.entries(numbers)) {
    const [option, kind] = name.split(".");
    if (!kind) options[option] = value;
    else if (value !== (offer.defaults[option][kind] ?? 0)) options[option] = { ...options[option], [kind]: value };
  }
  return { episode, options };
}

/** It takes what the form says now, which may be newer than the chart. */
async function download(side, viewer) {
  const { values } = settings, policy = values?.[side], trace = viewer.toLowerCase();
  if (!policy) return;
  try {
    const reply = await api("/api/pipeline", { body: { ...request(values), policy, trace } });
    const href = URL.createObjectURL(new Blob([JSON.stringify(reply.trace)], { type: "application/json" }));
    element("a", { href, download: `${policy}-${trace}-trace.json` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    showError(explain(error.message));
    $("#error").scrollIntoView({ block: "nearest" });
  }
}

function summaryCard({ side, policy, simulation: { metadata, summary }, metrics, memory_cap: cap }) {
  const button = (viewer) => element("button", { click: () => download(side, viewer) }, `Download ${viewer} trace`);
  const ranks = Object.keys(summary.rank_compute_time).map((rank) => [
    rank,
    number(summary.rank_compute_time[rank]),
    percent(summary.rank_utilization[rank]),
    number(summary.rank_peak_memory[rank]),
  ]);
  return element(
    "section",
    { class: "card" },
    element("h2", {}, metadata.scheduler),
    element("p", { class: "quiet" }, `${policyNamed(policy).description}. ${number(metadata.op_count)} ops.`),
    facts("tiles", [
      ["Makespan", number(metrics.makespan)],
      ["Lower bound", number(summary.lower_bound)],
      ["Bubble", percent(summary.bubble)],
      ["Peak memory", number(metrics.peak_memory)],
      ["Memory cap", number(cap)],
    ]),
    element("div", { class: "actions" }, button("Chrome"), button("Perfetto")),
    table(["Rank", "Time at work", "Busy", "Peak memory"], ranks),
  );
}

function verdict(steps) {
  const [fast, slow] = steps.toSorted((a, b) => a.metrics.makespan - b.metrics.makespan);
  const over = steps.filter(({ metrics }) => metrics.excess_memory > 0).map(({ policy }) => `; ${policy} is over the memory cap`).join("");
  const least = fast.metrics.makespan, most = slow?.metrics.makespan;
  if (!slow) return `${fast.policy} takes ${number(least)}${over}`;
  if (most - least <= 1e-9 * most) return `Both take ${number(least)}${over}`;
  return `${fast.policy} takes ${number(least)}, ${percent(1 - least / most)} less than ${slow.policy}'s ${number(most)}${over}`;
}

function showPin() {
  $("#unpin").hidden = gantt.pinned === null;
  $("#unpin").textContent = `Unpin microbatch ${gantt.pinned}`;
  settings.remember();
}

function showSteps(steps) {
  const kinds = Object.keys(KINDS).filter((kind) => steps.some(({ simulation }) => kind in simulation.summary.op_type_time));
  $("#verdict").textContent = verdict(steps);
  $("#legend").replaceChildren(
    ...kinds.map((kind) => legendItem(KINDS[kind].colour, `${kind}: ${KINDS[kind].meaning}`)),
    legendItem(MEMORY_COLOUR, "Memory held"),
    steps.some(({ metrics }) => metrics.excess_memory > 0) ? legendItem(OVER_CAP_COLOUR, "Over the cap") : "",
    steps.some(({ simulation }) => simulation.metadata.vpp_size > 1) ? "Odd chunks are darker" : "",
  );
  $("#command").textContent = steps[0].evaluate_command;
  $("#summaries").replaceChildren(...steps.map(summaryCard));
  if (gantt.pinned >= steps[0].weights.length) gantt.pinned = null;
  gantt.show(steps);
  showPin();
}

// A press on Download also ends an edit. Redrawing before its release would take the button away.
let released = Promise.resolve();
addEventListener("mousedown", ({ target, button }) => {
  if (!button && target.closest("#outcome button")) released = new Promise((resolve) => addEventListener("mouseup", () => setTimeout(resolve), { once: true }));
});

const simulate = latestOnly(async (signal, values) => {
  const outcome = $("#outcome"), sides = ["schedule", "versus"].filter((side) => values?.[side]);
  const play = async (side) => ({ side, policy: values[side], ...(await api("/api/pipeline", { body: { ...request(values), policy: values[side] }, signal })) });
  outcome.ariaBusy = $("#status").ariaBusy = true;
  const replies = await Promise.allSettled(sides.map(play));
  await released;
  if (signal.aborted) return;
  const steps = replies.flatMap(({ value }) => value ?? []), problems = new Set(replies.flatMap(({ reason }) => reason?.message ?? []));
  outcome.ariaBusy = $("#status").ariaBusy = false;
  outcome.hidden = !steps.length;
  if (problems.size) showError([...problems].map(explain).join("\n"));
  if (steps.length) showSteps(steps);
});

const view = {
  zoom,
  pin: {
    get text() { return String(gantt.pinned ?? ""); },
    set text(text) { gantt.pinned = /^\d+$/.test(text) ? Number(text) : null; },
  },
  more: {
    get text() { return $("#more").open ? "open" : ""; },
    set text(text) { $("#more").open = text === "open"; },
  },
};

await latestOnly(async () => {
  offer = await api("/api/pipeline").finally(() => ($("#status").ariaBusy = false));
  const row = (kind) => {
    const name = `${kind}: ${KINDS[kind].meaning}`;
    return [name, ...Object.entries(COLUMNS).map(([column, heading]) => element("input", { name: `${column}.${kind}`, "aria-label": `${heading} of ${kind}` }))];
  };
  $("#durations").append(...tableRows(["Op", ...Object.values(COLUMNS)], Object.keys(offer.defaults.durations).map(row)));
  settings = new Settings({ rules: rules(), view, terms: TERMS, show: simulate });
  $("#more").addEventListener("toggle", () => settings.remember());
  $("#unpin").addEventListener("click", () => gantt.pin(null));
  settings.load();
})();
