// The state of the site and of each sensor, and how old that knowledge is.

import { Detail } from "./detail.js";
import { Clock, ask, badge, duration, element, exact, fill, numbers, part } from "./parts.js";

const ANSWER_SECONDS = 4;
const LINKS = {
  tags: ["Tags", "The tags cannot be read"],
  lab: ["Lab", "Trouble with lab results"],
  publish: ["Write-back", "The outputs cannot be written"],
  trail: ["Audit trail", "The audit trail cannot be written"],
};
const detail = new Detail();
const cards = new Map();
let site = null;
let clock = null;
let asked = null;
let unanswered = false;

// One of these clocks stops while the machine sleeps, and the other can be set back.
const moment = () => [Date.now(), performance.now()];
const secondsSince = (then) => Math.max(...moment().map((now, which) => now - then[which])) / 1000;

async function poll() {
  const start = moment();
  try {
    const answer = await ask("api/site", ANSWER_SECONDS);
    if (answer.zone !== site?.zone) clock = new Clock(answer.zone);
    [site, asked, unanswered] = [answer, start, false];
  } catch {
    unanswered = true;
  }
  const seconds = unanswered || site.stale ? 1 : Math.min(Math.max(site.period / 2, 0.5), site.fresh_for / 3, 2);
  setTimeout(poll, Math.max(1000 * seconds, 100));
  show();
}

// The service may die or hang at any time, so the page judges the age of its last answer for itself.
function whyStale() {
  if (unanswered) return "the service does not answer";
  return site.stale || (secondsSince(asked) > site.fresh_for ? "no new cycle has been reported in time" : "");
}

function show() {
  if (!site && !unanswered) return;
  const stale = whyStale();
  const last = site?.time ? ` The values are those of ${clock.full(site.time)}.` : "";
  fill(part("alarm"), stale && `Not current: ${stale}.${last}`);
  part("alarm").hidden = !stale;
  document.body.classList.toggle("stale", Boolean(stale));
  if (!site) return;

  const sensors = site.sensors.map((own) => (stale ? { ...own, status: "bad", reason: stale } : own));
  const chosen = sensors.length === 1 ? sensors[0] : sensors.find((own) => location.hash === address(own));
  showSite(sensors, stale);
  showSensors(sensors, chosen);
  detail.follow(chosen, site, clock);
}

const address = (sensor) => `#${encodeURIComponent(sensor.target)}`;

function showSite(sensors, stale) {
  const counts = ["good", "uncertain", "bad"].map((status) => [status, sensors.filter((own) => own.status === status)]);
  fill(part("counts"), ...counts.filter(([, own]) => own.length).map(([status, own]) => (
    element("li", "", badge(status, `${own.length} ${status}`))
  )));
  fill(part("links"), ...site.links.map(({ name, up }) => (
    element("li", "", `${LINKS[name][0]} `, stale ? "unknown" : up ? "up" : badge("bad", "down"))
  )));
  const missed = site.missed ? `, ${site.missed} missed` : "";
  const cycle = site.time ? `Last cycle ${clock.short(site.time, site.now)} ${site.zone}` : "No cycle yet";
  fill(part("cycle"), `${cycle}, every ${site.period < 1 ? `${site.period} s` : duration(site.period)}${missed}`);
  fill(part("troubles"), ...site.links.filter((link) => !link.up).map(({ name, since, fault }) => (
    element("li", "bad", element("strong", "", `${LINKS[name][1]} since ${clock.short(since, site.now)}. `), fault)
  )));

  const faults = site.tag_faults;
  const named = faults.slice(0, 3).map((own) => own.tag).join(", ");
  const more = faults.length > 3 ? ` and ${faults.length - 3} more` : "";
  part("faults").hidden = !faults.length;
  fill(part("faults").firstChild, `No valid reading: ${named}${more}`);
  fill(part("faults").lastChild, ...faults.map(({ tag, fault }) => element("li", "", `${tag}: ${fault}`)));
}

function showSensors(sensors, chosen) {
  const shown = (chosen ? [chosen] : sensors).map(card);
  const box = part("sensors");
  if (shown.length !== box.children.length || shown.some((own, place) => own !== box.children[place])) {
    box.replaceChildren(...shown);
  }
  box.classList.toggle("one", Boolean(chosen));
  part("back").hidden = !chosen || sensors.length === 1;
}

function card(sensor) {
  if (!cards.has(sensor.target)) cards.set(sensor.target, part("card").content.firstElementChild.cloneNode(true));
  const node = cards.get(sensor.target);
  const write = numbers(sensor);
  const { degraded, running_error: running, fit_error: fit } = sensor.health;
  const age = sensor.age + secondsSince(asked);
  const texts = {
    target: [sensor.target],
    status: [sensor.status],
    estimate: [write(sensor.estimate)],
    unit: [sensor.unit],
    interval: [interval(sensor, write)],
    reason: [sensor.reason],
    health: [
      ...(degraded ? [badge("uncertain", "degraded"), " "] : []),
      `Mean error ${write(running)}, at the fit ${write(fit)}`,
      sensor.waiting ? ` · ${sensor.waiting} to learn` : "",
    ],
    age: [`Updated ${duration(Math.floor(age))} ago`],
  };
  for (const [name, children] of Object.entries(texts)) fill(node.querySelector(`.${name}`), ...children);
  node.href = address(sensor);
  node.className = `card ${sensor.status}`;
  node.querySelector(".status").className = `status ${sensor.status}`;
  return node;
}

function interval({ lower, upper, spec, off_spec: chance }, write) {
  if (lower === null) return "No estimate yet";
  const limits = (spec ?? []).flatMap((limit, side) => (limit === null ? [] : `${"≥≤"[side]}\u00a0${exact(limit)}`));
  const off = chance === null ? "" : ` · spec ${limits.join(", ")} · off spec ${percent(chance)}`;
  return `${write(lower)} to ${write(upper)}${off}`;
}

const percent = (chance) => (chance < 0.01 ? "<1%" : chance > 0.99 ? ">99%" : `${Math.round(100 * chance)}%`);

addEventListener("hashchange", () => {
  show();
  scrollTo(0, 0);
});
document.addEventListener("visibilitychange", () => {
  show();
  detail.refresh();
});
setInterval(show, 500);
poll();
