// Timelines on one time axis. They are on canvases, since a step can have tens of thousands of ops.

import { ticks } from "./charts.js";
import { addTooltip, element, number, shape } from "./page.js";

export const KINDS = {
  F: { colour: "#3b7ddd", meaning: "LLM forward" },
  B: { colour: "#1f9d74", meaning: "LLM backward" },
  I: { colour: "#1f9d74", meaning: "Input gradient" },
  W: { colour: "#8a9a1b", meaning: "Weight gradient" },
  VF: { colour: "#e09112", meaning: "Encoder forward" },
  VB: { colour: "#cf5a1e", meaning: "Encoder backward" },
  GF: { colour: "#d65c9f", meaning: "Generator forward" },
  GB: { colour: "#8b5cd6", meaning: "Generator backward" },
};
export const MEMORY_COLOUR = "#8793a366";
const LABEL_WIDTH = 52, OP_SHARE = 0.56, MEMORY_SHARE = 0.32;
const OPS_AT_FULL_ZOOM = 6;

export class Gantt {
  #timelines = [];
  #hovered = null;

  /** The `scroller` holds a track as wide as the zoom, with a window that stays in view. */
  constructor(scroller, zoom) {
    this.scroller = scroller;
    this.zoom = zoom;
    this.window = element("div", { class: "window" });
    this.track = element("div", {}, this.window);
    this.axis = shape("svg", { height: 22, class: "axis" });
    scroller.append(this.track);
    scroller.addEventListener("scroll", () => this.draw());
    zoom.addEventListener("input", () => this.#resize());
    new ResizeObserver(() => this.#resize()).observe(scroller);
  }

  show(simulations) {
    this.#hovered = null;
    this.#timelines = simulations.map((simulation) => this.#newTimeline(simulation));
    this.end = Math.max(...simulations.map(({ summary }) => summary.makespan)) || 1;
    this.mostMemory = Math.max(...simulations.flatMap(({ summary }) => Object.values(summary.rank_peak_memory))) || 1;
    this.mostZoom = Math.max(4, ...this.#timelines.flatMap(({ ranks }) => ranks.map((ops) => ops.length / OPS_AT_FULL_ZOOM)));
    this.window.replaceChildren(...this.#timelines.map(({ node }) => node), this.axis);
    this.#resize();
  }

  draw() {
    if (!this.#timelines.length || !this.scroller.clientWidth) return;
    const width = this.scroller.clientWidth - LABEL_WIDTH, span = this.end / this.#factor;
    const start = this.#scrolled * (this.end - span);
    this.timeAt = (pixel) => start + (pixel / width) * span;
    const x = (time) => ((time - start) / span) * width;
    const times = ticks(start, start + span, width / 90).filter((time) => x(time) < width - 14);
    for (const timeline of this.#timelines) this.#paint(timeline, x, width, times);
    const label = (time) => shape("text", { x: LABEL_WIDTH + x(time), y: 14, "text-anchor": "middle" }, number(time, 6));
    this.axis.replaceChildren(shape("text", { y: 14 }, "Time"), ...times.map(label));
  }

  get #factor() {
    return (this.mostZoom ?? 1) ** this.zoom.valueAsNumber;
  }

  get #scrolled() {
    const { scrollLeft, scrollWidth, clientWidth } = this.scroller;
    return scrollWidth > clientWidth ? scrollLeft / (scrollWidth - clientWidth) : 0;
  }

  #resize() {
    const scrolled = this.#scrolled, { clientWidth } = this.scroller;
    this.window.style.width = `${clientWidth}px`;
    this.track.style.width = `${100 * this.#factor}%`;
    this.scroller.scrollLeft = scrolled * (this.scroller.scrollWidth - clientWidth);
    this.draw();
  }

  #newTimeline(simulation) {
    const { scheduler, pp_size: count } = simulation.metadata;
    const ranks = Array.from({ length: count }, () => []);
    for (const op of simulation.ops) ranks[op.rank].push(op);
    const lane = count <= 8 ? 48 : count <= 32 ? 28 : 14;
    const canvas = element("canvas", { role: "img", "aria-label": `Gantt chart of ${scheduler}` });
    canvas.style.height = `${lane * count}px`;
    const labels = element("div", { class: "ranks" }, ranks.map((_, rank) => element("span", {}, `Rank ${rank}`)));
    const node = element("div", {}, element("h3", {}, scheduler), element("div", { class: "timeline" }, labels, canvas));
    const timeline = { simulation, ranks, lane, canvas, node, byId: new Map(simulation.ops.map((op) => [op.id, op])) };
    addTooltip(canvas, (x, y) => this.#describe(timeline, x, y), () => this.#hover(null));
    return timeline;
  }

  #hover(op) {
    if (op === this.#hovered) return;
    this.#hovered = op;
    this.draw();
  }

  #describe({ simulation, ranks, lane, byId }, x, y) {
    const rank = Math.floor(y / lane), time = this.timeAt(x);
    if (!ranks[rank]) return null;
    const op = ranks[rank].find((each) => each.start_time <= time && time < each.end_time) ?? null;
    this.#hover(op);
    const held = ["Memory held", number(simulation.memory[rank].findLast(([since]) => since <= time)?.[1] ?? 0)];
    if (!op) return [`Rank ${rank} is idle`, [["Time", number(time)], held]];
    const inputs = op.deps.filter((id) => op.dep_reasons[id].includes("input")).map((id) => byId.get(id));
    return [
      `${op.label} on rank ${rank}`,
      [
        [KINDS[op.op_type].meaning, `microbatch ${op.microbatch_id}`],
        ["Runs", `${number(op.start_time, 6)} to ${number(op.end_time, 6)}`],
        ["Duration", number(op.duration)],
        ["Idle before it", number(op.wait_time)],
        ...inputs.map((input) => ["Needs", `${input.label} on rank ${input.rank}`]),
        held,
      ],
    ];
  }

  #paint({ simulation, ranks, lane, canvas }, x, width, times) {
    const height = lane * ranks.length;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.fillStyle = "#8793a330";
    for (const time of times) pen.fillRect(Math.round(x(time)), 0, 1, height);
    pen.font = "10px system-ui, sans-serif";
    pen.textAlign = "center";
    pen.textBaseline = "middle";
    ranks.forEach((ops, rank) => {
      this.#paintMemory(pen, simulation.memory[rank], x, (rank + OP_SHARE + MEMORY_SHARE) * lane + 1, MEMORY_SHARE * lane);
      for (const op of ops) {
        if (x(op.end_time) >= 0 && x(op.start_time) <= width) this.#paintOp(pen, op, x, rank * lane, OP_SHARE * lane);
      }
      pen.globalAlpha = 1;
    });
  }

  #paintMemory(pen, steps, x, floor, height) {
    pen.fillStyle = MEMORY_COLOUR;
    pen.beginPath();
    steps.slice(0, -1).forEach(([time, held], index) => {
      pen.rect(x(time), floor, x(steps[index + 1][0]) - x(time), (-held / this.mostMemory) * height);
    });
    pen.fill();
  }

  #paintOp(pen, op, x, top, height) {
    const left = x(op.start_time), full = x(op.end_time) - left, width = full > 4 ? full - 1 : full;
    pen.globalAlpha = !this.#hovered || this.#hovered.microbatch_id === op.microbatch_id ? 1 : 0.3;
    pen.fillStyle = KINDS[op.op_type].colour;
    pen.fillRect(left, top, width, height);
    if (op.chunk_id % 2 && op.op_type.length === 1) {
      pen.fillStyle = "#00000047";
      pen.fillRect(left, top, width, height);
    }
    const text = [op.label, String(op.microbatch_id)].find((each) => each.length * 6.5 + 1 < width);
    if (text && height > 12) {
      pen.fillStyle = "#fff";
      pen.fillText(text, left + width / 2, top + height / 2 + 0.5);
    }
  }
}
