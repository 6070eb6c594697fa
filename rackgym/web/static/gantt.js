// Timelines on one time axis. They are on canvases, since a step can have tens of thousands of ops.

import { ticks } from "./charts.js";
import { addTooltip, element, number, onResize, shape, showTooltip } from "./page.js";

const LLM = 0, ENCODER = 1, GENERATOR = 2;
export const KINDS = {
  F: { colour: "#3b7ddd", meaning: "LLM forward", part: LLM },
  B: { colour: "#1f9d74", meaning: "LLM backward", part: LLM },
  I: { colour: "#1f9d74", meaning: "Input gradient", part: LLM },
  W: { colour: "#8a9a1b", meaning: "Weight gradient", part: LLM },
  VF: { colour: "#e09112", meaning: "Encoder forward", part: ENCODER },
  VB: { colour: "#cf5a1e", meaning: "Encoder backward", part: ENCODER },
  GF: { colour: "#d65c9f", meaning: "Generator forward", part: GENERATOR },
  GB: { colour: "#8b5cd6", meaning: "Generator backward", part: GENERATOR },
};
export const MEMORY_COLOUR = "#8793a366", OVER_CAP_COLOUR = "#e5484d";
const LABEL_WIDTH = 52, OP_SHARE = 0.56, MEMORY_SHARE = 0.32;
const OPS_AT_FULL_ZOOM = 3;

const middle = (op) => (op.start_time + op.end_time) / 2;

export class Gantt {
  /** The microbatch that stays picked out, if any. */
  pinned = null;
  #timelines = [];
  #hovered = null;

  constructor({ node, axis, zoom, onPin }) {
    Object.assign(this, { node, axis, zoom, onPin });
    onResize(() => this.draw());
  }

  /** Each step is a reply of /api/pipeline. */
  show(steps) {
    const opsOnRank = Math.max(...steps.map(({ simulation: { metadata } }) => metadata.op_count / metadata.pp_size));
    const end = Math.max(...steps.map(({ metrics }) => metrics.makespan)) || 1;
    this.zoom.limit(end, (end * Math.min(OPS_AT_FULL_ZOOM / opsOnRank, 1)) / 4);
    this.mostMemory = Math.max(...steps.map(({ metrics }) => metrics.peak_memory)) || 1;
    this.#hovered = null;
    this.#timelines = steps.map((step) => this.#newTimeline(step));
    this.node.replaceChildren(...this.#timelines.map(({ node }) => node));
    this.draw();
  }

  pin(microbatch) {
    this.pinned = microbatch;
    this.draw();
    this.onPin();
  }

  draw() {
    const width = this.node.clientWidth - LABEL_WIDTH, [start, end] = this.zoom.window;
    if (width <= 0) return;
    const x = (time) => ((time - start) / (end - start)) * width;
    const times = ticks(start, end, width / 70).filter((time) => x(time) < width - 14);
    for (const timeline of this.#timelines) this.#paint(timeline, x, width, times);
    const label = (time) => shape("text", { class: "tick", x: LABEL_WIDTH + x(time), y: 14, "text-anchor": "middle" }, number(time, 7));
    this.axis.setAttribute("viewBox", `0 0 ${this.node.clientWidth} 20`);
    this.axis.replaceChildren(shape("text", { y: 14 }, "Time"), ...times.map(label));
  }

  #newTimeline(step) {
    const { metadata: { scheduler, pp_size: count }, ops } = step.simulation;
    const ranks = Array.from({ length: count }, () => []);
    for (const op of ops) ranks[op.rank].push(op);
    const rowHeight = count <= 8 ? 40 : count <= 32 ? 28 : 14;
    const canvas = element("canvas", { tabindex: 0, role: "application", "aria-label": `Timeline of ${scheduler}`, "aria-describedby": "hint" });
    canvas.style.height = `${rowHeight * count}px`;
    const labels = element("div", { class: "ranks" }, ranks.map((_, rank) => element("span", {}, `Rank ${rank}`)));
    const node = element("div", {}, element("h3", {}, scheduler), element("div", { class: "timeline" }, labels, canvas));
    const timeline = { ...step, ranks, rowHeight, canvas, node, cursor: null, byId: new Map(ops.map((op) => [op.id, op])) };
    const place = (x, y) => [Math.floor(y / rowHeight), this.zoom.timeAt(x / canvas.clientWidth)];
    const opAt = (rank, time) => ranks[rank]?.find((op) => op.start_time <= time && time < op.end_time) ?? null;
    const point = (rank, time) => {
      this.#hover(opAt(rank, time));
      return ranks[rank] && this.#describe(timeline, rank, time, this.#hovered);
    };
    this.zoom.attach(canvas, (x) => x / canvas.clientWidth, () => timeline.cursor && middle(timeline.cursor));
    addTooltip(canvas, (x, y) => point(...place(x, y)), () => this.#hover(null));
    canvas.addEventListener("click", ({ offsetX, offsetY }) => {
      if (!this.zoom.wasDragged) this.#toggle((timeline.cursor = opAt(...place(offsetX, offsetY))));
    });
    canvas.addEventListener("keydown", (event) => this.#press(timeline, event));
    return timeline;
  }

  #toggle(op) {
    this.pin(!op || op.microbatch_id === this.pinned ? null : op.microbatch_id);
  }

  #press(timeline, event) {
    const { ranks, cursor } = timeline, own = ranks[cursor?.rank ?? 0];
    const nearestOn = (rank) => {
      const distance = (op) => Math.abs(middle(op) - middle(cursor));
      return ranks[rank]?.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    };
    const go = (next) => () => this.#visit(timeline, cursor ? next() ?? cursor : own.find((op) => middle(op) >= this.zoom.window[0]) ?? own[0]);
    const action = {
      ArrowLeft: go(() => own[cursor.index - 1]),
      ArrowRight: go(() => own[cursor.index + 1]),
      ArrowUp: go(() => nearestOn(cursor.rank - 1)),
      ArrowDown: go(() => nearestOn(cursor.rank + 1)),
      Home: () => this.#visit(timeline, own[0]),
      End: () => this.#visit(timeline, own.at(-1)),
      Enter: () => this.#toggle(cursor),
      Escape: () => this.pin(null),
    }[event.key];
    if (!action || event.altKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  #visit(timeline, op) {
    const { canvas, node, rowHeight } = timeline;
    timeline.cursor = op;
    this.zoom.reveal(middle(op));
    this.#hover(op);
    node.querySelectorAll(".ranks span")[op.rank].scrollIntoView({ block: "nearest" });
    requestAnimationFrame(() => { // After the scroll, which hides tooltips.
      const { left, top, width } = canvas.getBoundingClientRect();
      showTooltip(this.#describe(timeline, op.rank, middle(op), op), left + width * this.zoom.shareOf(middle(op)), top + (op.rank + 0.3) * rowHeight);
    });
  }

  #hover(op) {
    if (op === this.#hovered) return;
    this.#hovered = op;
    this.draw();
  }

  #describe({ simulation, weights, byId }, rank, time, op) {
    const held = ["Memory held", number(simulation.memory[rank].findLast(([since]) => since <= time)?.[1] ?? 0)];
    if (!op) return [`Rank ${rank} is idle`, [["Time", number(time)], held]];
    const inputs = op.deps.filter((id) => op.dep_reasons[id].includes("input")).map((id) => byId.get(id));
    const { meaning, part } = KINDS[op.op_type];
    return [
      `${op.label} on rank ${rank}`,
      [
        [meaning, `microbatch ${op.microbatch_id}${op.chunk_id === null ? "" : `, chunk ${op.chunk_id}`}`],
        ["Size", `${number(weights[op.microbatch_id][part])} × the mean`],
        ["Runs", `${number(op.start_time, 6)} to ${number(op.end_time, 6)}`],
        ["Duration", number(op.duration)],
        ["Idle before it", number(op.wait_time)],
        ...inputs.map((input) => ["Needs", `${input.label} on rank ${input.rank}`]),
        held,
      ],
    ];
  }

  #paint({ simulation, memory_cap: cap, ranks, rowHeight, canvas }, x, width, times) {
    const height = rowHeight * ranks.length, sharpness = matchMedia("print").matches ? 3 : devicePixelRatio;
    canvas.width = width * sharpness;
    canvas.height = height * sharpness;
    const pen = canvas.getContext("2d");
    pen.scale(sharpness, sharpness);
    pen.fillStyle = "#8793a330";
    for (const time of times) pen.fillRect(Math.round(x(time)), 0, 1, height);
    pen.font = "10px system-ui, sans-serif";
    pen.textAlign = "center";
    pen.textBaseline = "middle";
    pen.strokeStyle = getComputedStyle(canvas).color;
    ranks.forEach((ops, rank) => {
      this.#paintMemory(pen, simulation.memory[rank], cap, x, (rank + OP_SHARE + MEMORY_SHARE) * rowHeight + 1, MEMORY_SHARE * rowHeight);
      for (const op of ops) {
        if (x(op.end_time) >= 0 && x(op.start_time) <= width) this.#paintOp(pen, op, x, rank * rowHeight, OP_SHARE * rowHeight);
      }
      pen.globalAlpha = 1;
    });
  }

  #paintMemory(pen, steps, cap, x, floor, height) {
    const within = new Path2D(), over = new Path2D();
    steps.slice(0, -1).forEach(([time, held], index) => {
      (held > cap * (1 + 1e-8) ? over : within).rect(x(time), floor, x(steps[index + 1][0]) - x(time), (-held / this.mostMemory) * height);
    });
    for (const [path, colour] of [[within, MEMORY_COLOUR], [over, OVER_CAP_COLOUR]]) {
      pen.fillStyle = colour;
      pen.fill(path);
    }
  }

  #paintOp(pen, op, x, top, height) {
    const left = x(op.start_time), full = x(op.end_time) - left, width = full > 4 ? full - 1 : full;
    const picked = this.pinned ?? this.#hovered?.microbatch_id ?? op.microbatch_id;
    pen.globalAlpha = picked === op.microbatch_id || op === this.#hovered ? 1 : 0.3;
    pen.fillStyle = KINDS[op.op_type].colour;
    pen.fillRect(left, top, width, height);
    if (op.chunk_id % 2 && KINDS[op.op_type].part === LLM) {
      pen.fillStyle = "#00000047";
      pen.fillRect(left, top, width, height);
    }
    if (op === this.#hovered) pen.strokeRect(left + 0.5, top + 0.5, width - 1, height - 1);
    const text = [op.label, String(op.microbatch_id)].find((each) => each.length * 6.5 + 1 < width);
    if (text && height > 12) {
      pen.fillStyle = "#fff";
      pen.fillText(text, left + width / 2, top + height / 2 + 0.5);
    }
  }
}
