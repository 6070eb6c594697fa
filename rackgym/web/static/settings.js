// Keeps a page's form, its address and its results in step.

import { fieldOf } from "./fields.js";
import { $, number, showError } from "./page.js";

const REMEMBER_MS = 100; // Browsers limit how often the address may change.

export class Settings {
  /** What the form says, by name; null while it has a mistake. */
  values = null;
  #form = $("form");
  #committed = "";
  #timer;

  /**
   * `rules` has a function for each field, of the values of those before it. It gives what fields.js needs, and:
   *   initial  the value that the field has unless one is given
   *   follows  when this changes to something true, the field goes back to `initial`
   *   hidden   the field does not apply
   *   settle   takes a valid value, and gives [the value that will really run, why]
   * `view` has what else is on screen, as objects whose `text` goes into the address.
   * `terms` has, for each name that the server's messages use, [the page's words, the fields to mark].
   * `show(values, isRerun)` is called with each new `values`.
   */
  constructor({ rules, view, terms, show }) {
    Object.assign(this, { rules, view, terms, show });
    this.fields = new Map(Object.keys(rules).map((name) => [name, fieldOf(this.#form.elements[name])]));
    this.#form.addEventListener("input", () => this.#form.classList.toggle("edited", this.#query() !== this.#committed));
    this.#form.addEventListener("change", () => this.#commit());
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#commit({ isRerun: true });
    });
    addEventListener("popstate", () => location.search !== this.#address(this.#committed) && this.load()); // Not for a link within the page.
  }

  /** Show what the address says. */
  load() {
    clearTimeout(this.#timer);
    const given = new URLSearchParams(location.search);
    const notes = this.#fill(({ name }) => (given.has(name) ? given.getAll(name) : null));
    for (const [name, part] of Object.entries(this.view)) {
      part.text = given.get(name) ?? "";
      if (given.get(name) && !part.text) notes.push(`The address's ${name}=${given.get(name)} makes no sense, and was left out.`);
    }
    const unused = [...new Set(given.keys())].filter((name) => !Object.hasOwn(this.view, name) && (this.fields.get(name)?.rule.hidden ?? !this.fields.has(name)));
    if (unused.length) notes.push(`These parts of the address do not apply, and were left out: ${unused.join(", ")}.`);
    history.replaceState(null, "", this.#address());
    $("#note").textContent = notes.join(" ");
    this.#apply(false);
  }

  /** Put a change of the view into the address. */
  remember() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => history.replaceState(null, "", this.#address(this.#committed)), REMEMBER_MS);
  }

  /** A message of the server in the page's words. It marks the fields that the message names. */
  explain(message) {
    const names = new RegExp(`\\b(an? )?(?:the )?(${Object.keys(this.terms).join("|")})\\b`, "g");
    const plain = message.replace(names, (_, article, name) => {
      const [words, ...fields] = this.terms[name];
      for (const field of fields) this.#mark(this.fields.get(field));
      return `${article ? "a" : "the"} ${words}`;
    });
    return plain.replace(/^(the|unknown|in|this|no) /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/[^.?]$/, "$&.");
  }

  #commit({ isRerun = false } = {}) {
    clearTimeout(this.#timer);
    history.replaceState(null, "", this.#address(this.#committed));
    const notes = this.#fill((field, rule) => (rule.follows && rule.follows !== field.rule.follows ? null : field.kept(rule)));
    const isNew = this.#query() !== this.#committed;
    if (isNew) history.pushState(null, "", this.#address());
    if (isNew || notes.length) $("#note").textContent = notes.join(" ");
    this.#apply(isRerun);
  }

  /** Give each field its rule and the texts of `textsFor`, and return what the user should be told. */
  #fill(textsFor) {
    const values = {}, notes = [];
    for (const [name, field] of this.fields) {
      const rule = this.rules[name](values);
      field.show(rule, textsFor(field, rule) ?? [rule.initial ?? ""].flat().map(String));
      if (rule.hidden) continue;
      const [settled, why] = field.problem ? [] : rule.settle?.(field.value) ?? [];
      if (why && settled !== field.value) {
        notes.push(`${field.label}: ${number(field.value)} became ${number(settled)}, since ${why}.`);
        field.fill([String(settled)]);
      }
      values[name] = field.problem ? rule.initial : field.value;
    }
    return notes;
  }

  #apply(isRerun) {
    const faulty = this.#shown.filter(({ problem }) => problem);
    for (const { node } of this.fields.values()) for (const name of ["aria-invalid", "aria-describedby"]) node.removeAttribute(name);
    for (const field of faulty) this.#mark(field);
    this.#committed = this.#query();
    this.#form.classList.remove("edited");
    this.values = faulty.length ? null : Object.fromEntries(this.#shown.map(({ name, value }) => [name, value]));
    this.show(this.values, isRerun);
    showError(faulty.map(({ label, problem }) => `${label}: ${problem}.`).join("\n"));
  }

  #mark({ node }) {
    if (node.disabled) return;
    node.setAttribute("aria-invalid", "true");
    node.setAttribute("aria-describedby", "error");
    node.closest("details")?.setAttribute("open", "");
  }

  get #shown() {
    return [...this.fields.values()].filter(({ rule }) => !rule.hidden);
  }

  #query() {
    return String(new URLSearchParams(this.#shown.flatMap(({ name, texts }) => texts.map((text) => [name, text]))));
  }

  #address(query = this.#query()) {
    const parts = Object.entries(this.view).filter(([, { text }]) => text).map(([name, { text }]) => `&${name}=${encodeURIComponent(text)}`);
    return `?${query}${parts.join("")}`;
  }
}
