// The kinds of field in a form. Each takes a rule, holds texts as an address does, and checks them.

import { element, number } from "./page.js";

const DECIMAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

class Field {
  constructor(node) {
    this.node = node;
    this.name = node.name;
  }

  get label() {
    return this.node.ariaLabel ?? this.node.labels[0].firstChild.textContent.trim();
  }

  get texts() {
    return [this.node.value.trim()];
  }

  /** Take a rule, and show `texts` even if the rule forbids them. A hidden field counts for nothing. */
  show(rule, texts) {
    this.rule = rule;
    this.node.closest("label, tr, fieldset").hidden = this.node.disabled = Boolean(rule.hidden);
    this.fill(texts);
  }
}

/** Its rule has the bounds of a JSON Schema, and may be `optional`. */
class NumberField extends Field {
  constructor(node) {
    super(node);
    node.inputMode = "decimal"; // With type=number, a browser would hide what was mistyped.
    node.addEventListener("keydown", (event) => {
      const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
      if (!step || this.rule.type !== "integer" || this.problem || !this.#allows(this.value + step)) return;
      event.preventDefault();
      node.value = this.value + step;
      node.dispatchEvent(new Event("change", { bubbles: true }));
    });
  }

  get value() {
    return DECIMAL.test(this.texts[0]) ? Number(this.texts[0]) : null;
  }

  get problem() {
    const { type, minimum, exclusiveMinimum, optional } = this.rule;
    if (this.#allows(this.value) || (optional && !this.texts[0])) return null;
    const range = minimum === undefined ? `above ${exclusiveMinimum}, up to` : `from ${minimum} to`;
    return `enter a ${type === "integer" ? "whole " : ""}number ${range} ${number(this.#most)}${optional ? ", or nothing" : ""}`;
  }

  fill([text]) {
    if (this.node.value !== text) this.node.value = text;
  }

  kept() {
    return this.texts;
  }

  get #most() {
    return this.rule.maximum ?? this.rule.exclusiveMaximum - 1;
  }

  #allows(value) {
    const { type, minimum, exclusiveMinimum } = this.rule;
    const isInRange = value !== null && (value >= minimum || value > exclusiveMinimum) && value <= this.#most;
    return isInRange && (type !== "integer" || Number.isInteger(value));
  }
}

/** Its rule has `options`, each [value, text, heading] or the first of those. */
class Menu extends Field {
  get texts() {
    return [this.node.value];
  }

  get value() {
    return this.node.value;
  }

  get problem() {
    return offers(this.rule, this.value) ? null : `“${this.value}” is not on offer here; choose from the list`;
  }

  fill([chosen]) {
    const options = offers(this.rule, chosen) ? this.rule.options : [[chosen], ...this.rule.options];
    const groups = [...Map.groupBy(options, ([, , heading]) => heading)].flatMap(([label, members]) => {
      const nodes = members.map(([value, text]) => new Option(text ?? value, value));
      return label ? element("optgroup", { label }, nodes) : nodes;
    });
    this.node.replaceChildren(...groups);
    this.node.value = chosen;
  }

  kept(rule) {
    return offers(rule, this.value) ? this.texts : null;
  }
}

/** A fieldset of boxes to tick. Its rule has `options`, each [value, text]. */
class Choices extends Field {
  get texts() {
    return this.value.length ? this.value : [""];
  }

  get value() {
    return [...this.node.querySelectorAll(":checked")].map(({ value }) => value);
  }

  get problem() {
    const stranger = this.value.find((value) => !offers(this.rule, value));
    if (stranger) return `“${stranger}” is not on offer here; untick it`;
    return this.value.length ? null : "choose at least one";
  }

  fill(chosen) {
    const options = [...this.rule.options, ...chosen.filter((value) => value && !offers(this.rule, value)).map((value) => [value])];
    if (String(options) !== String(this.options)) { // Making the boxes anew would lose the focus.
      this.node.replaceChildren(...options.map(([value, text]) => element("label", {}, element("input", { type: "checkbox", value }), text ?? value)));
    }
    this.options = options;
    for (const box of this.node.elements) box.checked = chosen.includes(box.value);
  }

  kept(rule) {
    return this.value.filter((value) => offers(rule, value));
  }
}

const offers = ({ options }, text) => options.some(([value]) => String(value) === text);

export const fieldOf = (node) => new { INPUT: NumberField, SELECT: Menu, FIELDSET: Choices }[node.tagName](node);
