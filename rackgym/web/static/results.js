import { drawLines, padded, valueAt } from "./charts.js";
import { $, addTooltip, api, element, facts, latestOnly, legendItem, number, setOptions, shape, table } from "./page.js";

const KIND_NAMES = { evaluation: "Evaluation", plan: "Plan", run: "Training run", sweep: "Sweep" };
const VERDICT_WORDS = { better: "better", worse: "worse", same: "same", unclear: "tie" };
const COLOURS = ["#3b7ddd", "#e09112", "#1f9d74", "#d65c9f", "#8b5cd6", "#cf5a1e", "#8a9a1b", "#6b7785"];
let entries = [], redraw = () => {};

const card = (...children) => element("section", { class: "card" }, ...children);
const quiet = (...children) => element("p", { class: "quiet" }, ...children);
const when = ({ modified_s }) => new Date(1000 * modified_s).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const interval = ({ low, high }) => (low === null ? "no interval" : `${number(low)} to ${number(high)}`);
const chosenId = () => location.hash.slice(1) || entries[0]?.id;

function heading(result, ...more) {
  const report = result.has_report && element("a", { href: `/results/${result.id}/report` }, "Open the full report");
  const title = element("div", { class: "bar" }, element("h2", {}, result.path), report);
  return card(title, quiet(`${KIND_NAMES[result.kind]}, ${when(result)}`), quiet(element("code", {}, result.command)), ...more);
}

function evaluationCard(env, { policies, ranked_by: ranking, episodes, workload }, meanings) {
  const names = Object.keys(Object.values(policies)[0].metrics);
  const rows = Object.entries(policies).map(([name, policy]) => {
    const against = policy.against_best_baseline;
    const cell = (metric) =>
      element("span", { class: against[metric]?.verdict ?? "" }, number(policy.metrics[metric].mean), element("small", {}, interval(policy.metrics[metric])));
    const outcome = against[ranking];
    return [
      element("span", {}, name, element("small", {}, [policy.kind, ...policy.flags].join(", "))),
      outcome
        ? element("span", { class: outcome.verdict }, VERDICT_WORDS[outcome.verdict], element("small", {}, `against ${outcome.against}`))
        : "reference",
      ...names.map(cell),
    ];
  });
  const notes = Object.entries(policies).flatMap(([name, { notes }]) => notes.map((note) => quiet(`${name}: ${note}`)));
  return card(
    element("h2", {}, `${env}: ${number(episodes)} episodes, ranked by ${ranking}`),
    quiet(workload.join(" ")),
    table(["Policy", "Verdict", ...names.map((name) => element("span", { title: meanings[name]?.meaning ?? "" }, name))], rows),
    quiet("Means with 95 % intervals. A cell is coloured only where the paired interval against the best baseline excludes zero."),
    notes,
  );
}

function planCard({ heading, find, answers, policies, notes }) {
  const rows = Object.entries(answers).map(([name, value]) => [name, String(value ?? "none")]);
  const sentences = Object.values(policies).map(({ sentence }) => element("p", {}, sentence));
  return card(element("h2", {}, heading), table(["Policy", find], rows), sentences, quiet(notes.join(" ")));
}

function curvesCard({ curves, metrics }) {
  const recorded = Object.keys(curves[0]?.validations[0] ?? {}).filter((name) => name !== "steps");
  const variants = [...new Set(curves.map(({ name }) => name))];
  const colourOf = (name) => COLOURS[variants.indexOf(name) % COLOURS.length];
  const end = curves.reduce((most, { validations }) => Math.max(most, validations.at(-1)?.steps ?? 0), 0);
  const menu = element("select", { "aria-label": "Metric", change: () => redraw() });
  const chart = shape("svg", { class: "curves" }), meaning = quiet();
  setOptions(menu, recorded.map((name) => [name]), Object.keys(metrics)[0]);
  redraw = () => {
    const series = curves.map(({ name, validations }) => ({
      name, colour: colourOf(name), width: 2, dots: true,
      xs: validations.map((row) => row.steps), ys: validations.map((row) => row[menu.value]),
    }));
    const about = metrics[menu.value];
    meaning.textContent = about ? `${about.meaning}${about.better ? `; ${about.better} is better` : ""}.` : "";
    drawLines(chart, { end, series, height: 280, range: padded(series.flatMap(({ ys }) => ys)) });
  };
  addTooltip(chart, (x) => {
    const distance = (row) => Math.abs(row.steps - valueAt(chart, x, end));
    const pairs = curves.slice(0, 16).map(({ name, seed, validations }) => {
      const row = validations.reduce((a, b) => (distance(b) < distance(a) ? b : a));
      return [`${name}, seed ${seed}, step ${number(row.steps)}`, number(row[menu.value], 5)];
    });
    return [menu.value, pairs];
  });
  const legend = element("div", { class: "legend" }, variants.map((name) => legendItem(colourOf(name), name)));
  return card(element("div", { class: "bar" }, element("h2", {}, "Validation, over training steps"), menu), meaning, chart, legend);
}

function options(title, values) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const pairs = Object.entries(values).map(([name, value]) => [name, text(value)]);
  return pairs.length > 0 && element("details", {}, element("summary", {}, title), facts("pairs options", pairs));
}

const VIEWS = {
  evaluation: (result) => [heading(result), ...Object.entries(result.envs).map(([env, each]) => evaluationCard(env, each, result.metrics[env]))],
  plan: (plan) => [heading(plan), planCard(plan)],
  run: (run) => [
    heading(
      run,
      facts("tiles", [
        ["Env", run.env],
        ["Agent", run.agent],
        ["Seed", run.seed],
        ["Validated at step", number(run.curves[0].validations.at(-1)?.steps)],
        ["Kept policy of step", number(run.kept_steps)],
      ]),
      options("Env options", run.env_options),
      options("Agent options", run.agent_options),
      options("Versions", run.versions),
    ),
    curvesCard(run),
  ],
  sweep: (sweep) => [
    heading(sweep, facts("tiles", [["Env", sweep.env], ["Runs finished", `${sweep.curves.length} of ${sweep.num_runs}`]]), options("Env options", sweep.env_options)),
    curvesCard(sweep),
  ],
};

function list() {
  const words = $("#filter").value.toLowerCase();
  const link = (entry) =>
    element(
      "a",
      { href: `#${entry.id}`, ...(entry.id === chosenId() && { "aria-current": "true" }) },
      entry.path,
      element("small", {}, `${KIND_NAMES[entry.kind]}, ${when(entry)}`),
    );
  $("#entries").replaceChildren(...entries.filter(({ kind, path }) => `${KIND_NAMES[kind]} ${path}`.toLowerCase().includes(words)).map(link));
}

const open = latestOnly(async (signal) => {
  list();
  redraw = () => {};
  const notice = quiet("Loading");
  $("#detail").replaceChildren(notice);
  const result = await api(`/api/results/${encodeURIComponent(chosenId())}`, { signal }).finally(() => notice.remove());
  try {
    $("#detail").append(...VIEWS[result.kind](result));
    redraw();
  } catch (cause) {
    throw new Error(`${result.path} is damaged: its files lack something that rackgym writes`, { cause });
  }
});

await latestOnly(async () => {
  const { folder, results } = await api("/api/results");
  entries = results;
  $("#folder").textContent = folder;
  $("#empty").hidden = entries.length > 0;
  $("aside").hidden = !entries.length;
  $("#filter").addEventListener("input", list);
  addEventListener("hashchange", open);
  addEventListener("resize", () => redraw());
  if (entries.length) open();
})();
