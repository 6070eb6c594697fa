import { Gantt, KINDS, MEMORY_COLOUR } from "./gantt.js";
import { $, api, element, facts, latestOnly, legendItem, number, setOptions, table, tableRows } from "./page.js";

const SIZES = ["pp_size", "vpp_size", "num_microbatches", "ve_forward_limit"];
const SPEC_FIELDS = { mean: "Mean", variance: "Variance", min_value: "At least" };
const fields = $("form").elements;
const gantt = new Gantt($("#gantt"), $("#zoom"));
let schedulers, timedKinds;

const chosen = () => [fields.scheduler_a, fields.scheduler_b].map(({ value }) => schedulers.get(value)).filter(Boolean);
const percent = (share) => `${number(100 * share, 3)} %`;

/** Offer only the rivals, sizes and durations that apply to the chosen schedules. */
function adaptForm() {
  const first = schedulers.get(fields.scheduler_a.value);
  const rivals = [...schedulers.values()].filter(
    (each) => each !== first && each.include_encoder === first.include_encoder && each.include_generator === first.include_generator,
  );
  setOptions(fields.scheduler_b, [["", "Nothing"], ...rivals.map(({ name }) => [name])]);
  fields.vpp_size.disabled = !chosen().some((each) => each.uses_vpp);
  fields.ve_forward_limit.disabled = !chosen().some((each) => each.uses_ve_forward_limit);
  for (const kind of timedKinds) {
    fields[`${kind}.mean`].closest("tr").hidden = kind !== "B" && !first.op_types.includes(kind);
  }
  $("#duration-meaning").textContent = fields.scheduler_b.value
    ? "In a comparison, F and B are for one rank's share of the LLM, however a schedule cuts it. Both get the same draws and the same number of ranks."
    : "Alone, F and B are for one op, so more chunks mean more work. To compare makespans, choose a second schedule.";
}

function request() {
  const values = (names, prefix = "") =>
    Object.fromEntries(names.filter((name) => !fields[prefix + name].disabled).map((name) => [name, fields[prefix + name].value]));
  const [a, b] = chosen();
  const body = {
    ...values(SIZES),
    // A seed of our own makes a downloaded trace the one that is on the screen.
    seed: fields.seed.value || Math.floor(Math.random() * 1e9),
    duration_specs: Object.fromEntries(timedKinds.map((kind) => [kind, values(Object.keys(SPEC_FIELDS), `${kind}.`)])),
  };
  if (!b) return { path: "/api/simulate", body: { ...body, scheduler: a.name } };
  const { include_encoder, include_generator } = a;
  return { path: "/api/compare", body: { ...body, scheduler_a: a.name, scheduler_b: b.name, include_encoder, include_generator } };
}

const download = latestOnly(async (signal, { path, body }, member, fileName) => {
  const reply = await api(path, { body: { ...body, traces: true }, signal });
  const href = URL.createObjectURL(new Blob([JSON.stringify(reply[member])], { type: "application/json" }));
  element("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});

function summaryCard({ metadata, summary }, asked, suffix) {
  const name = metadata.scheduler;
  const button = (viewer) => {
    const kind = viewer.toLowerCase();
    const click = () => download(asked, `${kind}_trace${suffix}`, `${name}-${kind}-trace.json`);
    return element("button", { click }, `Download ${viewer} trace`);
  };
  const ranks = Object.keys(summary.rank_compute_time).map((rank) => [
    rank,
    number(summary.rank_compute_time[rank]),
    percent(summary.rank_utilization[rank]),
    number(summary.rank_peak_memory[rank]),
  ]);
  return element(
    "section",
    { class: "card" },
    element("h2", {}, name),
    element("p", { class: "quiet" }, `${schedulers.get(name).description}. ${number(metadata.op_count)} ops, seed ${metadata.seed}.`),
    facts("tiles", [
      ["Makespan", number(summary.makespan)],
      ["Lower bound", number(summary.lower_bound)],
      ["Bubble", percent(summary.bubble)],
      ["Peak memory", number(Math.max(...Object.values(summary.rank_peak_memory)))],
    ]),
    table(["Rank", "Compute", "Busy", "Peak memory"], ranks),
    element("div", { class: "actions" }, button("Chrome"), button("Perfetto")),
  );
}

function verdict(simulations) {
  const [fast, slow] = simulations.toSorted((a, b) => a.summary.makespan - b.summary.makespan);
  if (!slow) return `The step takes ${number(fast.summary.makespan)}`;
  const gain = slow.summary.makespan - fast.summary.makespan;
  if (gain <= 1e-9 * slow.summary.makespan) return `Both take ${number(fast.summary.makespan)}`;
  return `${fast.metadata.scheduler} ends ${number(gain)} sooner (${percent(gain / slow.summary.makespan)})`;
}

const simulate = latestOnly(async (signal) => {
  const asked = request();
  const notice = setTimeout(() => ($("#status").textContent = "Simulating. A server's first run compiles its kernels."), 700);
  try {
    const reply = await api(asked.path, { body: { ...asked.body, traces: false }, signal });
    const simulations = reply.simulation ? [reply.simulation] : [reply.result_a, reply.result_b];
    const kinds = Object.keys(KINDS).filter((kind) => simulations.some(({ summary }) => kind in summary.op_type_time));
    $("#outcome").hidden = false;
    $("#verdict").textContent = verdict(simulations);
    $("#legend").replaceChildren(
      ...kinds.map((kind) => legendItem(KINDS[kind].colour, `${kind}: ${KINDS[kind].meaning}`)),
      legendItem(MEMORY_COLOUR, "Memory held"),
      simulations.some(({ metadata }) => metadata.vpp_size > 1) ? "Odd chunks are darker" : "",
    );
    const suffixes = reply.simulation ? [""] : ["_a", "_b"];
    $("#summaries").replaceChildren(...simulations.map((each, index) => summaryCard(each, asked, suffixes[index])));
    gantt.show(simulations);
  } catch (error) {
    if (!signal.aborted) $("#outcome").hidden = true; // It no longer matches the form.
    throw error;
  } finally {
    clearTimeout(notice);
    $("#status").textContent = "";
  }
});

await latestOnly(async () => {
  const offer = await api("/api/schedulers");
  schedulers = new Map(offer.schedulers.map((each) => [each.name, each]));
  timedKinds = Object.keys(KINDS).filter((kind) => kind in offer.duration_specs);
  setOptions(fields.scheduler_a, offer.schedulers.map(({ name }) => [name]), "UnifiedBigMacVPP");
  const input = (kind, [field, label]) =>
    element("input", { name: `${kind}.${field}`, type: "number", min: 0, step: "any", value: offer.duration_specs[kind][field], "aria-label": `${kind}: ${label}` });
  const rows = timedKinds.map((kind) => [`${kind}: ${KINDS[kind].meaning}`, ...Object.entries(SPEC_FIELDS).map((field) => input(kind, field))]);
  $("#durations").append(...tableRows(["Op", ...Object.values(SPEC_FIELDS)], rows));
  const update = (event) => {
    event?.preventDefault();
    adaptForm();
    simulate();
  };
  $("form").addEventListener("change", update);
  $("form").addEventListener("submit", update);
  update();
})();
