// Numbers and times for people.
/** @import { Measure, Side, Span, Steps } from './data.js' */
import { clamp } from './dom.js';

/** @type {Record<Measure['unit'], [number, string][]>} */
const SCALES = {
  nanoseconds: [[3600e9, ' h'], [60e9, ' min'], [1e9, ' s'], [1e6, ' ms'], [1e3, ' µs'], [1, ' ns']],
  bytes: [[2 ** 40, ' TiB'], [2 ** 30, ' GiB'], [2 ** 20, ' MiB'], [2 ** 10, ' KiB'], [1, ' B']],
  count: [[1e12, 'T'], [1e9, 'G'], [1e6, 'M'], [1e3, 'k'], [1, '']],
};

const WHOLE = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });
const ROUNDED = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 });

/** @param {number} count */
export function formatCount(count) {
  return WHOLE.format(count);
}

/** @param {number} count @param {string} noun */
export function plural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** @param {number} value @param {Measure['unit']} unit */
export function formatValue(value, unit) {
  if (!value) return '0';
  const scales = SCALES[unit];
  const [scale, suffix] = scales.find(([size]) => value >= size) ?? scales[scales.length - 1];
  return ROUNDED.format(value / scale) + suffix;
}

/** Never rounds to none or to all. @param {number} part @param {number} all */
export function formatShare(part, all) {
  const percent = all ? (100 * part) / all : 0;
  if (percent > 0 && percent < 0.1) return '<0.1%';
  return percent > 99.9 && part < all ? '>99.9%' : `${percent.toFixed(1)}%`;
}

/** Time for each second is a mean number of cores in use, or of threads. "" for other measures.
 * @param {Measure} measure */
export function rateUnit({ isCpu, isWait }) {
  return isCpu ? 'cores' : isWait ? 'threads' : '';
}

/** @param {number} perSecond @param {Measure} measure @param {boolean} isBare  of its rateUnit */
export function formatRate(perSecond, measure, isBare = false) {
  const unit = rateUnit(measure);
  if (!unit) return `${formatValue(perSecond, measure.unit)}/s`;
  const value = perSecond / 1e9;
  const digits = value < 0.9995 ? 3 : value < 100 ? 2 : 0;
  const number = value > 0 && value < 0.001 ? '<0.001' : value.toFixed(digits);
  return isBare ? number : `${number} ${unit}`;
}

/** @param {number} difference */
export function signOf(difference) {
  return difference < 0 ? '−' : '+';
}

/** For a name within a sentence. @param {string} name */
export function abridged(name) {
  return name.length > 40 ? `${name.slice(0, 39)}…` : name;
}

/** In the zone in which the page was made, so that it reads the same for everyone.
 * @param {Side} side @param {Steps} series @param {number} ms */
export function localTime(side, series, ms) {
  const step = clamp(Math.floor((ms - side.sinceMs) / series.stepMs), 0, series.steps.length - 1);
  const local = ms + 1000 * (series.steps[step]?.[2] ?? 0);
  const [date, time] = new Date(local).toISOString().slice(0, -1).split('T');
  return { local, date, time };
}

/** @param {Side} side @param {Steps} series @param {Span} span */
export function formatWindow(side, series, span) {
  const times = span.map((ms) => Math.min(side.sinceMs + ms, side.untilMs));
  const [since, until] = times.map((ms) => localTime(side, series, ms));
  const digits = series.stepMs < 1000 ? 12 : 8;
  const end = (until.date === since.date ? '' : `${until.date} `) + until.time.slice(0, digits);
  const length = formatValue((times[1] - times[0]) * 1e6, 'nanoseconds');
  return `${since.date} ${since.time.slice(0, digits)} to ${end} ${side.zone} (${length})`;
}
