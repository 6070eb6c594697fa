// The cards that show one result, or several runs together.

import { element, facts, number } from "./page.js";
import { curveCards } from "./results-curves.js";
import { KIND_NAMES, asText, card, folderName, meaningText, quiet, scoreText, stateText, tables, when } from "./results-parts.js";

const linkTo = ({ id }, text) => element("a", { href: `#${id}` }, text);
const reportLink = ({ id }, text) => element("a", { href: `/results/${id}/report` }, text);
const curvesOf = ({ curves = [], metrics }, name) => curves.map((curve) => ({ ...curve, meanings: metrics, name: name ?? curve.name }));
const backToSweep = ({ sweep_id }) => sweep_id && quiet(linkTo({ id: sweep_id }, "Back to its sweep"));
const problems = (texts) => texts.map((text) => element("p", { class: "problem" }, text));

export function cardsOf(results) {
  return (results.length > 1 ? together(results) : VIEWS[results[0].kind](results[0])).filter(Boolean);
}

function heading(result, ...more) {
  const release = result.version ?? result.versions?.rackgym;
  return card(
    element("div", { class: "bar" }, element("h2", {}, result.path), result.has_report && reportLink(result, "Open the full report")),
    quiet([KIND_NAMES[result.kind], when(result), release && `rackgym ${release}`].filter(Boolean).join(", ")),
    result.command && quiet(element("code", {}, result.command)),
    backToSweep(result),
    problems(result.problems),
    ...more,
  );
}

function progress(result) {
  const { state, done_pct, resume } = result, text = stateText(result);
  return [
    state && element("p", { class: `state ${state}` }, text[0].toUpperCase() + text.slice(1)),
    state !== "finished" && done_pct !== null && element("progress", { max: 100, value: done_pct }),
    resume && element("p", {}, "To resume it: ", element("code", { class: "resume" }, resume)),
  ];
}

function tiles(pairs) {
  return facts("tiles", pairs.filter(([, value]) => value !== undefined && value !== null));
}

function options(groups) {
  const group = ([title, values]) => {
    const pairs = Object.entries(values ?? {}).map(([name, value]) => [name, asText(value)]);
    return pairs.length > 0 && element("details", {}, element("summary", {}, title), facts("pairs options", pairs));
  };
  const shown = Object.entries(groups).map(group).filter(Boolean);
  return shown.length > 0 && card(element("h2", {}, "Options"), shown);
}

function evaluationCard(name, table, order, meanings) {
  const { ranked_by: ranking } = table, policies = order.map((each) => [each, table.policies[each]]);
  const isEverSeen = (metric) => metric === ranking || policies.some(([, { metrics }]) => metrics[metric]?.mean);
  const names = Object.keys(policies[0][1].metrics).filter(isEverSeen);
  const rows = policies.map(([label, { kind, flags, metrics, against_best_baseline: against }]) => [
    element("span", {}, label, element("small", {}, [kind, ...flags].join(", "))),
    verdictCell(against[ranking]),
    ...names.map((metric) => figureCell(metrics[metric], meanings[metric]?.better && against[metric]?.verdict)),
  ]);
  const own = policies.filter(([, { kind }]) => kind !== "baseline");
  const whoHas = (note) => policies.filter(([, { notes }]) => notes.includes(note)).map(([label]) => label);
  const notes = [...new Set(policies.flatMap(([, { notes }]) => notes))].map((note) => quiet(`${whoHas(note).join(", ")}: ${note}.`));
  const explained = names.filter((metric) => meanings[metric]).map((metric) => [metric, meaningText(meanings[metric])]);
  return card(
    element("h2", {}, `${name}: ${number(table.episodes)} episodes, ranked by ${ranking}`),
    (own.length ? own : policies.slice(0, 1)).map(([, { sentence }]) => element("p", {}, sentence)),
    quiet(table.workload.join(" ")),
    tables(["Policy", "Verdict", ...names], rows),
    quiet(
      `Means with 95 % intervals. ${table.reference ?? ""} A figure is marked better or worse only where the interval of its `,
      "paired difference excludes zero; unclear means that these episodes cannot tell.",
    ),
    notes,
    explained.length > 0 && [element("h3", {}, "What the metrics mean"), facts("meanings", explained)],
  );
}

function verdictCell(comparison) {
  if (!comparison) return "reference";
  const verdict = comparison.difference.low === null ? "no verdict" : comparison.verdict;
  return element("span", { class: comparison.verdict }, verdict, element("small", { class: "name" }, `against ${comparison.against}`));
}

function figureCell({ mean, low, high } = {}, verdict) {
  const mark = ["better", "worse"].includes(verdict) ? verdict : "";
  const interval = Number.isFinite(low) ? `${number(low)} to ${number(high)}` : "no interval";
  return element("span", { class: mark }, number(mean), element("small", {}, interval), mark && element("small", { class: "mark" }, mark));
}

function suiteCard({ entries }) {
  const rows = Object.entries(entries).map(([name, { score_pct, won, undecided, lost }]) => [name, figureCell(score_pct), won, undecided, lost]);
  return card(
    element("h2", {}, "The suite's score"),
    tables(["Policy", "Score %", "Won", "Undecided", "Lost"], rows),
    quiet("The score is the mean gain over each scenario's best baseline, without the highest and lowest quarter."),
  );
}

function planCard({ heading, find, answers, policies, notes }) {
  const rows = Object.entries(answers).map(([name, value]) => [name, asText(value ?? "none")]);
  const sentences = Object.values(policies).map(({ sentence }) => element("p", {}, sentence));
  return card(element("h2", {}, heading), tables(["Policy", find], rows), sentences, quiet(notes.join(" ")));
}

function runCards(run) {
  const steps = [run.total_steps ? `Steps, of ${number(run.total_steps)}` : "Steps", number(run.steps)];
  const kept = run.kept_steps === null ? null : run.kept_steps ? `step ${number(run.kept_steps)}` : "untrained";
  const score = [`Its ${run.score?.metric}`, run.score && number(run.score.value, 5)];
  const isWaiting = !run.curves.length && !run.problems.length;
  return [
    heading(
      run,
      progress(run),
      tiles([["Env", run.env], ["Agent", run.agent], ["Seed", run.seed], steps, ["Kept policy", kept], score]),
      isWaiting && quiet(run.state === "training" ? "The curve begins with the first validation." : "It stopped before its first validation."),
    ),
    ...curveCards(curvesOf(run)),
    options({ Env: run.env_options, Agent: run.agent_options, Versions: run.versions }),
  ];
}

function sweepCards(sweep) {
  const report = (each) =>
    element("p", {}, "Evaluation ", linkTo(each, folderName(each.path)), each.score && ` (${scoreText(each)})`, each.has_report && [" · ", reportLink(each, "Open the full report")]);
  const rows = sweep.runs.map((run) => [linkTo(run, folderName(run.path)), run.variant, asText(run.seed), scoreText(run) || "–"]);
  return [
    heading(
      sweep,
      progress(sweep),
      tiles([["Env", sweep.env], ["Runs finished", `${sweep.runs.length}${sweep.num_runs ? ` of ${sweep.num_runs}` : ""}`]]),
      sweep.reports.map(report),
    ),
    ...curveCards(curvesOf(sweep)),
    rows.length > 0 && card(element("h2", {}, "Runs"), tables(["Run", "Variant", "Seed", "Kept policy, on validation"], rows)),
    options({ Env: sweep.env_options }),
  ];
}

function together(runs) {
  const isAmbiguous = new Set(runs.map(({ path }) => folderName(path))).size < runs.length;
  const labels = runs.map(({ path }) => (isAmbiguous ? path : folderName(path)));
  const rows = runs.map((run, index) => [linkTo(run, labels[index]), when(run), stateText(run) || "–", scoreText(run) || "–"]);
  const flat = runs.map(({ env, agent, seed, env_options, agent_options, versions }) => ({ env, agent, seed, ...agent_options, ...env_options, ...versions }));
  const differing = [...new Set(flat.flatMap(Object.keys))]
    .filter((name) => new Set(flat.filter((each) => name in each).map((each) => asText(each[name]))).size > 1)
    .map((name) => [name, ...flat.map((each) => asText(each[name]))]);
  const isMixed = new Set(runs.map(({ env, agent }) => `${env} ${agent}`)).size > 1;
  return [
    card(
      element("h2", {}, `${runs.length} runs together`),
      problems(runs.flatMap((run, index) => run.problems.map((text) => `${labels[index]}: ${text}`))),
      tables(["Run", "Begun", "State", "Kept policy, on validation"], rows),
    ),
    ...curveCards(runs.flatMap((run, index) => curvesOf(run, labels[index]))),
    card(
      element("h2", {}, "Where their options differ"),
      differing.length ? element("div", { class: "differences" }, tables(["Option", ...labels], differing)) : quiet("Nowhere."),
      isMixed && quiet("An option that only one of these envs or agents has is not a difference."),
    ),
  ];
}

const VIEWS = {
  evaluation: (result) => [
    heading(result),
    result.suite && suiteCard(result.suite),
    ...Object.entries(result.envs ?? {}).map(([name, table]) => evaluationCard(name, table, result.order[name], result.metrics[name])),
  ],
  plan: (plan) => [heading(plan), plan.answers && planCard(plan)],
  report: (report) => [heading(report, element("p", {}, report.title))],
  run: runCards,
  sweep: sweepCards,
};
