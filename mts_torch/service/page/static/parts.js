// What the page's scripts share. Text only ever enters the page as text nodes.

export const part = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Leaves what has not changed, so that a selection or a click survives an update.
export function fill(node, ...children) {
  const draft = element("div", "", ...children);
  if (draft.innerHTML !== node.innerHTML) node.replaceChildren(...draft.childNodes);
}

export const badge = (status, text = status) => element("span", `status ${status}`, text);

export async function ask(address, seconds) {
  const answer = await fetch(address, { signal: AbortSignal.timeout(1000 * seconds) });
  if (!answer.ok) throw new Error(`The service answered with error ${answer.status}.`);
  return answer.json();
}

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Number((seconds / size).toFixed(seconds < 10 * size ? 1 : 0))} ${unit}`;
}

// Writes a sensor's numbers to two digits of its error at the fit, which stays put while its interval does not.
export function numbers(sensor) {
  const decimals = Math.max(1 - Math.floor(Math.log10(sensor.health.fit_error)), 0);
  return (value) => (value === null ? "–" : decimals <= 8 ? value.toFixed(decimals) : value.toPrecision(4));
}

export const exact = (value) => String(Number(value.toPrecision(7)));

// Times on the site's clock, whatever the browser's is.
export class Clock {
  constructor(zone) {
    const fields = { timeZone: zone, dateStyle: "short", timeStyle: "medium" };
    this.format = new Intl.DateTimeFormat("sv-SE", fields); // as ISO 8601 has it
  }

  full(time) {
    return this.format.format(new Date(time));
  }

  // Without the date if that is today's.
  short(time, now) {
    const text = this.full(time);
    return text.slice(0, 10) === this.full(now).slice(0, 10) ? text.slice(11) : text;
  }

  offset(time) {
    return Date.parse(`${this.full(time).replace(" ", "T")}Z`) - 1000 * Math.floor(time / 1000);
  }
}
