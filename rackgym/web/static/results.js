// The list of results, and which of them are shown. The address's #ID+ID says that.

import { $, api, element, onResize, showError } from "./page.js";
import { drawCurves, forgetCurves } from "./results-curves.js";
import { KIND_NAMES, folderName, keep, quiet, scoreText, setting, stateText, update, when } from "./results-parts.js";
import { cardsOf } from "./results-views.js";

const SHORTEST_REST_MS = 2000, LONGEST_REST_MS = 10_000;
const MOST_NAMED = 3;
let entries = [], shownVersion, controller, timer;

const chosenIds = () => location.hash.slice(1).split("+").filter(Boolean);
const entryOf = (id) => entries.flatMap((entry) => [entry, ...(entry.runs ?? [])]).find((entry) => entry.id === id);
const few = (names, plural) => (names.length > MOST_NAMED ? `${names.length} ${plural}` : names.join(", "));

/** Every word of the filter must occur somewhere. */
function matches(entry) {
  const { kind, path, title, env_ids, names, command, problems, created_s } = entry;
  const spelledDate = new Date(1000 * created_s).toLocaleDateString([], { dateStyle: "long" });
  const parts = [KIND_NAMES[kind], path, title, ...env_ids, ...names, command, when(entry), spelledDate, entry.state, problems.length > 0 && "damaged"];
  const text = parts.filter(Boolean).join(" ").toLowerCase();
  return $("#filter").value.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

function row(entry) {
  const { id, kind, path, title, env_ids, names, state, problems } = entry;
  const isMember = kind === "run" && entry.sweep_id;
  const line = (...parts) => element("small", {}, parts.filter(Boolean).join(" · "));
  const link = element(
    "a",
    { href: `#${id}` },
    element("strong", {}, isMember ? folderName(path) : path),
    !isMember && [line(KIND_NAMES[kind], when(entry)), line(few(env_ids, "envs") || title, few(names, "policies"))],
    line(scoreText(entry)),
    (problems.length > 0 || (state && state !== "finished")) &&
      element("small", { class: `state ${problems.length ? "stopped" : state}` }, [stateText(entry), problems.length > 0 && "a file cannot be read"].filter(Boolean).join(", ")),
  );
  const box = kind === "run" && element("input", { type: "checkbox", "aria-label": `Compare ${path}`, change: () => toggle(id) });
  return element("div", { "data-id": id, class: isMember ? "member" : "" }, link, box);
}

function toggle(id) {
  const runs = chosenIds().filter((each) => entryOf(each)?.kind === "run");
  const next = runs.includes(id) ? runs.filter((each) => each !== id) : [...runs, id];
  if (next.length) location.hash = next.join("+");
  else list();
}

/** A sweep's runs are listed while it or one of them is shown. */
function list() {
  const chosen = chosenIds(), found = entries.filter(matches);
  const isOpen = (sweep) => [sweep, ...sweep.runs].some(({ id }) => chosen.includes(id));
  const listed = found.flatMap((entry) => [entry, ...(entry.runs && isOpen(entry) ? entry.runs : [])]);
  update($("#entries"), listed.map(row));
  for (const { dataset, children: [link, box] } of $("#entries").children) {
    link.ariaCurrent = chosen.includes(dataset.id) ? "true" : null;
    if (box) box.checked = chosen.includes(dataset.id);
  }
  const canCompare = listed.filter(({ kind }) => kind === "run").length > 1;
  $("#hint").textContent = found.length ? (canCompare ? "Tick runs to see them together." : "") : "Nothing has all of these words.";
}

/** Scrolls the list alone, and only if no chosen entry is in sight. */
function revealChosen() {
  const list = $("#entries"), frame = list.getBoundingClientRect();
  const boxes = [...list.querySelectorAll("[aria-current]")].map((link) => link.getBoundingClientRect());
  if (boxes.length && !boxes.some(({ top, bottom }) => top < frame.bottom - 20 && bottom > frame.top + 20)) list.scrollTop += boxes[0].top - frame.top;
}

async function load(signal) {
  const { folder, results } = await api("/api/results", { signal });
  entries = results;
  $("#folder").textContent = folder;
  $("#empty").hidden = entries.length > 0;
  $("aside").hidden = !entries.length;
  if (!chosenIds().length && entries.length) history.replaceState(null, "", `#${entries[0].id}`);
  list();
  const version = JSON.stringify(chosenIds().map((id) => entryOf(id) ?? id));
  if (version === shownVersion || !chosenIds().length) return;
  const shown = await Promise.all(chosenIds().map((id) => api(`/api/results/${encodeURIComponent(id)}`, { signal })));
  update($("#detail"), cardsOf(shown));
  drawCurves();
  if (!shownVersion) revealChosen();
  shownVersion = version;
  document.title = `${shown.map(({ path }) => folderName(path)).join(", ")} · rackgym`;
}

/** Loads now, and again every little while for as long as the page can be seen. */
async function refresh() {
  clearTimeout(timer);
  controller?.abort();
  const { signal } = (controller = new AbortController());
  const began = performance.now();
  const failure = await load(signal).then(() => null, (error) => error.message);
  if (signal.aborted) return;
  showError(failure);
  $("#loading")?.remove();
  const restMs = Math.max(SHORTEST_REST_MS, 10 * (performance.now() - began)); // A large folder is searched less often.
  if (!document.hidden) timer = setTimeout(refresh, Math.min(restMs, LONGEST_REST_MS));
}

function open() {
  shownVersion = null;
  forgetCurves();
  $("#filter").value = setting("filter") ?? "";
  $("#detail").replaceChildren(Object.assign(quiet("Loading"), { id: "loading" }));
  refresh();
}

$("#filter").addEventListener("input", ({ target }) => {
  keep("filter", target.value);
  list();
});
addEventListener("hashchange", open);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
onResize(drawCurves);
open();
