// What the pages share. Text only ever enters a page as text nodes, never as markup.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function shape(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

/** A list of [name, value]; its class, `tiles` or `pairs`, says how it looks. */
export function facts(className, pairs) {
  const row = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  return element("dl", { class: className }, pairs.map(row));
}

export function tableRows(headings, rows) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  return [row("th", headings), ...rows.map((cells) => row("td", cells))];
}

export function table(headings, rows) {
  return element("div", { class: "scroll" }, element("table", {}, tableRows(headings, rows)));
}

export function legendItem(colour, text) {
  const swatch = element("i");
  swatch.style.background = colour;
  return element("span", {}, swatch, text);
}

/** Replace a menu's [value, text] options, keeping its choice if that is still among them. */
export function setOptions(select, options, preferred = select.value) {
  select.replaceChildren(...options.map(([value, text]) => new Option(text ?? value, value)));
  if (options.some(([value]) => String(value) === String(preferred))) select.value = preferred;
}

const formats = new Map();

export function number(value, digits = 4) {
  if (!Number.isFinite(value)) return "–";
  if (!formats.has(digits)) {
    const options = { maximumSignificantDigits: digits, maximumFractionDigits: 0, roundingPriority: "morePrecision" };
    formats.set(digits, new Intl.NumberFormat("en", options));
  }
  return formats.get(digits).format(value);
}

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;

export const UNREACHABLE = "The server cannot be reached. Is rackgym serve still running?";

/** GET, or POST if there is a body. A refusal throws with the server's own words. */
export async function api(path, { body, signal } = {}) {
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const read = async (response) => [response, await response.text()];
  const [response, text] = await awaited(fetch(path, { signal, ...post }).then(read)).catch((error) => {
    throw signal?.aborted ? error : new Error(UNREACHABLE);
  });
  if (response.status >= 500) throw new Error("The server failed; its log says why.");
  const content = JSON.parse(text);
  if (!response.ok) throw new Error(content.error);
  return content;
}

const PATIENCE_S = 5;
let numAwaited = 0, silentS = null;

/** For as long as the server owes this promise, the page checks that it still answers. */
export function awaited(promise) {
  numAwaited++;
  return promise.finally(() => numAwaited--);
}

setInterval(async () => {
  if (silentS !== null) {
    if (++silentS !== PATIENCE_S) return;
    const words = "The server has stopped answering. Is rackgym serve suspended? This page carries on if it comes back.";
    $("main").prepend(element("p", { id: "silence", role: "alert" }, words));
  } else if (numAwaited) {
    silentS = 0;
    await fetch("/api/ping").catch(() => {}); // What is awaited fails too, and says so.
    silentS = null;
    $("#silence")?.remove();
  }
}, 1000);

export function showError(message) {
  $("#error").textContent = message ?? "";
  $("#error").hidden = !message;
}

/** Wraps an action so that its failure shows on the page, and a new call cancels the last. */
export function latestOnly(action) {
  let controller;
  return async (...values) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    showError(null);
    try {
      await action(signal, ...values);
    } catch (error) {
      if (!signal.aborted) showError(error.message);
    }
  };
}

/** Calls `draw` when the page's width changes, as it does for print. */
export function onResize(draw) {
  addEventListener("resize", () => draw());
  matchMedia("print").addEventListener("change", () => draw());
}

/** Shows [title, pairs] beside a point of the window, or hides the tooltip if given nothing. */
export function showTooltip(content, x, y) {
  const tooltip = $("#tooltip");
  tooltip.hidden = !content;
  if (!content) return;
  tooltip.replaceChildren(element("strong", {}, content[0]), facts("pairs", content[1]));
  tooltip.style.left = "0"; // Measure it where nothing squeezes it.
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  tooltip.style.left = `${Math.max(4, Math.min(x + 14, innerWidth - width - 20))}px`;
  tooltip.style.top = `${y + height + 24 > innerHeight ? Math.max(4, y - height - 14) : y + 18}px`;
}

/** `describe(x, y)` gives [title, pairs] for a point in the node, or nothing. */
export function addTooltip(node, describe, onLeave = () => {}) {
  const show = ({ clientX, clientY }) => {
    const box = node.getBoundingClientRect();
    showTooltip(describe(clientX - box.left, clientY - box.top), clientX, clientY);
  };
  const hide = ({ pointerType }) => {
    if (pointerType === "touch") return; // A tap's details stay until the page scrolls.
    showTooltip(null);
    onLeave();
  };
  for (const type of ["pointermove", "pointerdown"]) node.addEventListener(type, show);
  for (const type of ["pointerleave", "blur"]) node.addEventListener(type, hide);
}

addEventListener("scroll", () => showTooltip(null), { capture: true });
