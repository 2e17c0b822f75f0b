// One sensor's trend, causes, lab results and events.

import { Chart } from "./chart.js";
import { ask, badge, duration, element, exact, fill, numbers, part } from "./parts.js";

const ANSWER_SECONDS = 30;
const RETRY_SECONDS = 2;

export class Detail {
  chart = new Chart((time) => this.read(time), (time) => this.explainFrom(time));
  span = null; // in seconds; null leaves it to the service
  since = null; // the time that was picked on the trend
  round = 0; // an answer that was asked for in an earlier round is dropped

  // Takes the latest state of the sensor that is shown, or undefined for none.
  follow(sensor, site, clock) {
    const changed = sensor?.target !== this.sensor?.target;
    Object.assign(this, { sensor, site, clock });
    part("detail").hidden = !sensor;
    if (!changed) return;
    this.trend = this.since = null;
    for (const id of ["readout", "thinned", "move", "causes", "results", "events"]) fill(part(id));
    this.chart.clear();
    this.refresh();
  }

  async refresh() {
    const round = ++this.round;
    clearTimeout(this.timer);
    if (!this.sensor) return;
    const get = (what, query) => {
      const given = Object.entries({ target: this.sensor.target, ...query }).filter(([, value]) => value !== null);
      return ask(`api/${what}?${new URLSearchParams(given)}`, ANSWER_SECONDS).catch(() => (
        { fault: "The service does not answer." }
      ));
    };
    let seconds = RETRY_SECONDS;
    try {
      if (document.hidden && this.trend) return;
      const trend = await get("trend", { span: this.span });
      if (round !== this.round) return;
      part("trend-fault").hidden = !trend.fault;
      fill(part("trend-fault"), trend.fault ? `The trend is not current. ${trend.fault}` : "");
      if (trend.fault) return;
      seconds = trend.refresh;
      this.showTrend(trend);
      if (this.since < trend.start) this.since = null;
      const move = await get("move", { start: this.since ?? trend.moved_since });
      if (round === this.round) this.showMove(move);
    } finally {
      if (round === this.round) this.timer = setTimeout(() => this.refresh(), 1000 * seconds);
    }
  }

  explainFrom(time) {
    this.since = time === null ? null : Math.round(time);
    this.refresh();
  }

  when(time) {
    return this.clock.short(time, this.site.now);
  }

  showTrend(trend) {
    this.trend = trend;
    const write = numbers(this.sensor);
    fill(part("spans"), ...trend.spans.map((span) => {
      const button = element("button", "", duration(span));
      button.setAttribute("aria-pressed", span === trend.span);
      button.onclick = () => {
        this.span = span;
        this.refresh();
      };
      return button;
    }));
    const thinned = trend.points.some((point) => point.count > 1)
      ? `Thinned: each point is the mean over ${duration(trend.width)}, with the widest interval and the worst status. `
      : "";
    fill(part("thinned"), thinned, trend.results_left_out ? `Only the latest ${trend.results.length} lab results are drawn.` : "");
    rows(part("results"), "None yet.", trend.latest_results.map((result) => [
      element("td", "when", this.when(result.sampled)),
      element("td", result.value === null ? "" : "number", reading(result)),
      element("td", "number", write(result.expected)),
      element("td", result.kind, result.fate),
    ]));
    rows(part("events"), "None yet.", trend.events.map((event) => [
      element("td", "when", this.when(event.time)),
      element("td", "", element("strong", "", event.kind), ` ${event.text}`),
    ]));
    this.chart.draw(trend, this.sensor.spec, this.clock);
  }

  // Says what the estimate and the lab were at the place that is pointed at.
  read(place) {
    if (!place) {
      const hint = this.trend.points.length ? "Point at the trend to read it. Click or tap to see why it moved since then." : "";
      return fill(part("readout"), element("p", "note", hint || "No estimate was issued in this span."));
    }
    const { time, point, results } = place;
    const write = numbers(this.sensor);
    const lines = [element("p", "", `${this.when(time)} · no estimate was issued`)];
    if (point) {
      const many = point.count > 1;
      lines[0] = element(
        "p", "",
        many ? `${this.when(point.first)} to ${this.when(point.last)} · mean estimate ` : `${this.when(point.first)} · estimate `,
        element("strong", "", write(point.estimate)),
        ` · interval ${write(point.lower)} to ${write(point.upper)} · ${many ? "at worst " : ""}`,
        badge(point.status), ` ${point.reason}`,
      );
    }
    for (const result of results) {
      const value = element("strong", "", reading(result));
      lines.push(element("p", "", `${this.when(result.sampled)} · lab `, value, ` · ${result.fate}`));
    }
    fill(part("readout"), ...lines);
  }

  showMove(move) {
    const write = numbers(this.sensor);
    const signed = (value) => (Number(write(value)) ? `${value < 0 ? "−" : "+"}` : "") + write(Math.abs(value));
    const causes = move.causes ?? [];
    const largest = Math.max(...causes.map((own) => Math.abs(own.part))) || 1;
    fill(part("move"), ...(move.fault ? [move.fault] : [
      element("strong", "", signed(move.after - move.before)),
      ` since ${this.when(move.start)}, from ${write(move.before)} to ${write(move.after)}`,
    ]));
    fill(part("causes"), ...causes.flatMap((own) => {
      const bar = element("div", "bar");
      bar.style.width = `${(50 * Math.abs(own.part)) / largest}%`;
      bar.style.marginLeft = `${50 + (50 * Math.min(own.part, 0)) / largest}%`;
      return [element("span", "", own.cause), element("div", "track", bar), element("span", "number", signed(own.part))];
    }));
  }
}

const reading = (result) => (result.value === null ? result.text : exact(result.value));

function rows(body, otherwise, cells) {
  fill(body, ...(cells.length ? cells : [[element("td", "note", otherwise)]]).map((own) => element("tr", "", ...own)));
}
