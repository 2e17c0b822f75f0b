// The trend. Plotly draws it; the cursor is ours, since Plotly's would be lost at every update.

import { part } from "./parts.js";

const MARGIN = { l: 52, r: 8, t: 6, b: 26 };
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const TICK_DAYS = [1, 2, 7, 14, 28, 56];
const SNAP_PIXELS = 12;
const MARKS = { learnt: ["circle", "ink"], held: ["diamond", "uncertain"], withdrawn: ["x-thin-open", "faint"] };

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const middle = (point) => (point.first + point.last) / 2;
const nearest = (items, distance) => items.reduce((best, own) => (distance(own) < distance(best) ? own : best), items[0]);

let plotly = null;

// It is large, and the list of sensors does without it.
function loadPlotly() {
  plotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "plotly.js", onload: resolve, onerror: reject });
    document.head.append(script);
  });
  return plotly.then(() => true, () => (plotly = null));
}

export class Chart {
  box = part("chart");
  pointed = null; // the time under the cursor
  picked = null; // where it rests once the pointer has left

  constructor(onRead, onPick) {
    Object.assign(this, { onRead, onPick });
    this.box.onpointermove = this.box.onpointerdown = (event) => this.point(this.timeAt(event));
    this.box.onpointerleave = () => this.point(this.picked);
    this.box.onclick = (event) => this.pick(this.timeAt(event));
    this.box.onkeydown = (event) => this.press(event.key);
    new ResizeObserver(() => this.trend && this.draw(this.trend, this.spec, this.clock)).observe(this.box);
  }

  get width() {
    return this.box.clientWidth - MARGIN.l - MARGIN.r;
  }

  clear() {
    this.trend = this.pointed = this.picked = null;
    part("cursor").hidden = true;
    window.Plotly?.purge(part("plot"));
  }

  async draw(trend, spec, clock) {
    Object.assign(this, { trend, spec, clock });
    if (this.picked < trend.start) this.picked = null;
    this.point(this.pointed < trend.start ? null : this.pointed);
    if (!(await loadPlotly()) || this.trend !== trend) return;
    const range = valueRange(trend, spec ?? []);
    const traces = [...shades(trend, range), ...estimates(trend), limits(trend, spec ?? []), ...results(trend, range)];
    const axis = { gridcolor: colour("rule"), zeroline: false };
    const layout = {
      width: this.box.clientWidth,
      height: part("plot").clientHeight,
      margin: MARGIN,
      showlegend: false,
      paper_bgcolor: colour("panel"),
      plot_bgcolor: colour("panel"),
      font: { family: "system-ui, sans-serif", size: 12, color: colour("faint") },
      xaxis: { ...axis, type: "linear", range: [trend.start, trend.end], ...ticks(trend, clock, this.width / 80) },
      yaxis: { ...axis, range, exponentformat: "e" },
    };
    Plotly.react(part("plot"), traces, layout, { staticPlot: true });
  }

  timeAt(event) {
    if (!this.trend) return null;
    const share = (event.clientX - this.box.getBoundingClientRect().left - MARGIN.l) / this.width;
    return this.trend.start + Math.min(Math.max(share, 0), 1) * (this.trend.end - this.trend.start);
  }

  press(key) {
    if (key === "Enter" || key === "Escape") this.pick(key === "Enter" ? this.pointed : null);
    const points = this.trend?.points ?? [];
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!step || !points.length) return;
    const place = points.indexOf(nearest(points, (own) => Math.abs(middle(own) - (this.pointed ?? this.trend.end))));
    this.point(middle(points[place + step] ?? points[place]), 0);
  }

  pick(time) {
    this.picked = this.point(time);
    this.onPick(this.picked);
  }

  // Puts the cursor at a time, or on a lab result close to it, and returns where that is.
  point(time, snap = SNAP_PIXELS) {
    if (!this.trend) return null;
    const { start, end, points, results: all } = this.trend;
    this.pointed = time;
    part("cursor").hidden = time === null;
    if (time === null) {
      this.onRead(null);
      return null;
    }
    const pixel = (end - start) / this.width;
    const result = nearest(all, (own) => Math.abs(own.sampled - time));
    const at = result && Math.abs(result.sampled - time) <= Math.max(snap, 0.5) * pixel ? result.sampled : time;
    const point = points.findLast((own) => own.first <= at && at <= own.until);
    part("cursor").style.left = `${MARGIN.l + (at - start) / pixel}px`;
    this.onRead({ time: at, point, results: all.filter((own) => own.sampled === at) });
    return at;
  }
}

// A wild result or a far limit would flatten the trend, so those widen the range only if they are near.
function valueRange({ points, results: all }, spec) {
  const values = (items, key) => items.map((own) => own[key]).filter((value) => value !== null);
  const believed = [...values(points, "lower"), ...values(points, "upper"), ...values(all.filter((own) => own.kind === "learnt"), "value")];
  if (!believed.length) believed.push(0, 1);
  const [low, high] = [Math.min(...believed), Math.max(...believed)];
  const near = [...spec, ...values(all, "value")].filter((own) => own !== null && Math.abs(own - (low + high) / 2) <= high - low);
  const [least, most] = [Math.min(low, ...near), Math.max(high, ...near)];
  const pad = 0.06 * (most - least) || 1;
  return [least - pad, most + pad];
}

// Consecutive points that belong together. A time without estimates always ends a run.
function runs(points, belongs) {
  const found = [];
  points.forEach((point, place) => {
    if (!belongs(point)) return;
    const before = points[place - 1];
    if (before && belongs(before) && before.until >= point.first) found.at(-1).push(point);
    else found.push([point]);
  });
  return found;
}

// One trace of several lines or shapes, each a list of [x, y].
function strokes(pieces, style) {
  const corners = pieces.flatMap((piece) => [...piece, [null, null]]);
  return { mode: "lines", x: corners.map(([x]) => x), y: corners.map(([, y]) => y), ...style };
}

function shades({ points }, [low, high]) {
  return ["uncertain", "bad"].flatMap((status) => {
    const stretches = runs(points, (point) => point.status === status).map((run) => [run[0].first, run.at(-1).until]);
    const blocks = (top) => stretches.map(([from, to]) => [[from, low], [to, low], [to, top], [from, top], [from, low]]);
    // The outline of the strip keeps a stretch visible that is narrower than a pixel.
    return [
      strokes(blocks(high), { fill: "toself", fillcolor: colour(`${status}-shade`), line: { width: 0 } }),
      strokes(blocks(low + 0.015 * (high - low)), { fill: "toself", fillcolor: colour(status), line: { width: 2, color: colour(status) } }),
    ];
  });
}

function estimates({ points }) {
  const found = runs(points, (point) => point.estimate !== null);
  const along = (run, key) => [...run.map((point) => [middle(point), point[key]]), [run.at(-1).until, run.at(-1)[key]]];
  const bands = found.map((run) => [...along(run, "upper"), ...along(run, "lower").reverse()]);
  return [
    strokes(bands, { fill: "toself", fillcolor: colour("band"), line: { width: 0 } }),
    strokes(found.map((run) => along(run, "estimate")), { line: { width: 1.8, color: colour("line") } }),
  ];
}

function limits({ start, end }, spec) {
  const lines = spec.filter((limit) => limit !== null).map((limit) => [[start, limit], [end, limit]]);
  return strokes(lines, { line: { width: 1.2, dash: "dash", color: colour("spec") } });
}

// A result beyond the range is an arrow at its edge.
function results({ results: all }, [low, high]) {
  const inset = 0.03 * (high - low);
  return Object.entries(MARKS).map(([kind, [symbol, tone]]) => {
    const own = all.filter((result) => result.kind === kind && result.value !== null);
    const symbols = own.map(({ value }) => (value > high ? "triangle-up" : value < low ? "triangle-down" : symbol));
    return {
      name: kind,
      mode: "markers",
      x: own.map((result) => result.sampled),
      y: own.map(({ value }) => Math.min(Math.max(value, low + inset), high - inset)),
      marker: { symbol: symbols, size: kind === "learnt" ? 6 : 9, color: colour(tone), line: { width: kind === "withdrawn" ? 1.5 : 0 } },
    };
  });
}

// Plotly knows no time zones, and a doubled autumn hour would run backwards on its date axis.
function ticks({ start, end }, clock, most) {
  const steps = [...TICK_SECONDS, ...TICK_DAYS.map((days) => 86400 * days)].map((seconds) => 1000 * seconds);
  const step = steps.find((own) => (end - start) / own <= most) ?? steps.at(-1);
  const tickvals = [];
  for (let wall = step * Math.floor((start + clock.offset(start)) / step); wall <= end + clock.offset(end); wall += step) {
    tickvals.push(wall - clock.offset(wall - clock.offset(wall)));
  }
  const label = (text) => (step < 60000 ? text.slice(11) : text.endsWith("00:00:00") ? text.slice(5, 10) : text.slice(11, 16));
  return { tickvals, ticktext: tickvals.map((time) => label(clock.full(time))) };
}
