// The words and small elements that the results page's list and views share.

import { element, number } from "./page.js";

export const KIND_NAMES = { evaluation: "Evaluation", plan: "Plan", run: "Training run", sweep: "Sweep", report: "Report" };
const MOST_COLUMNS = 5; // Beside the first. That many fit the width of A4.

export const card = (...children) => element("section", { class: "card" }, ...children);
export const quiet = (...children) => element("p", { class: "quiet" }, ...children);
export const folderName = (path) => path.split(/[\\/]/).at(-1);
export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? "–"));

/** Local time, as in 2026-03-01 14:05. A folder that stores no date has that of its files. */
export function when({ created_s, is_dated }) {
  const offsetS = 60 * new Date(1000 * created_s).getTimezoneOffset();
  const text = new Date(1000 * (created_s - offsetS)).toISOString().slice(0, 16).replace("T", " ");
  return is_dated ? text : `files of ${text}`;
}

export function stateText({ state, done_pct }) {
  if (!state || state === "finished" || done_pct === null) return state ?? "";
  return `${state}${state === "stopped" ? " at" : ","} ${done_pct} %`;
}

export function scoreText({ kind, score }) {
  if (!score) return "";
  const figure = `${score.metric} ${typeof score.value === "number" ? number(score.value) : asText(score.value)}`;
  return score.policy ? `${kind === "plan" ? "" : "best mean: "}${score.policy}, ${figure}` : figure;
}

export const meaningText = ({ meaning, better }) => `${meaning}${better ? `; ${better} is better` : ""}.`;

/** Tables that show every column on any screen and on paper. Each repeats the first column. */
export function tables(headings, rows) {
  const count = headings.length - 1, parts = Math.ceil(count / MOST_COLUMNS);
  const breakable = (name) => name.split(/(?<=_)/).flatMap((piece) => [piece, element("wbr")]);
  return Array.from({ length: parts }, (_, part) => {
    const [from, to] = [part, part + 1].map((edge) => 1 + Math.ceil((edge * count) / parts));
    const kept = (cells) => [cells[0].cloneNode?.(true) ?? cells[0], ...cells.slice(from, to)];
    const names = kept(headings);
    const row = (cells) => element("tr", {}, kept(cells).map((cell, index) => element("td", { "data-heading": names[index] }, cell)));
    const head = element("thead", {}, element("tr", {}, names.map((name) => element("th", {}, breakable(name)))));
    return element("table", { class: "whole" }, head, element("tbody", {}, rows.map(row)));
  });
}

const markups = new WeakMap();

/** Replace only the children that differ, so that the others keep their focus, selection and state. */
export function update(parent, nodes) {
  nodes.forEach((node, index) => {
    const shown = parent.children[index];
    if (shown === node) return;
    markups.set(node, node.outerHTML);
    if (!shown) parent.append(node);
    else if (markups.get(shown) !== markups.get(node)) shown.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastElementChild.remove();
}

/** A setting that the address keeps, so that a reload or a link gives the same view. */
export const setting = (name) => new URLSearchParams(location.search).get(name);

export function keep(name, value) {
  const address = new URL(location);
  if (value) address.searchParams.set(name, value);
  else address.searchParams.delete(name);
  history.replaceState(null, "", address);
}
