// What the reader has chosen, and how it is written in the address.
/** @import { Finding, Profile, Span } from './data.js' */
/** @import { Order } from './table.js' */
import { Kind } from './data.js';

/**
 * @typedef {object} State
 * @property {number} measure
 * @property {(Span | null)[]} windows  by side: what is selected on its timeline
 * @property {boolean} compares  the selection with the rest
 * @property {number} process  a symbol, or -1 for all
 * @property {boolean} inverted
 * @property {number[]} zoom  the symbols on the way to the zoomed frame
 * @property {number} center  the symbol whose callers and callees are shown, or -1
 * @property {string} search
 * @property {number} pinned  the symbol chosen in the table, or -1
 * @property {Order | null} order  if the reader chose one
 */

/** The address of the view in which nothing is chosen. */
export const NO_CHOICE = '#all';

/** @type {Order[]} */
export const ORDERS = ['own', 'self', 'total'];

/** @param {Profile} profile @param {Finding} finding @returns {State} */
export function stateOfFinding(profile, { measure, span, process, culprit }) {
  const whole = parseState(profile, NO_CHOICE);
  return { ...whole, measure, windows: [span], compares: true, process, pinned: culprit };
}

/** An empty one gives the largest change. What does not fit this profile is ignored.
 * @param {Profile} profile @param {string} hash @returns {State} */
export function parseState(profile, hash) {
  if (!hash && profile.findings.length) return stateOfFinding(profile, profile.findings[0]);
  const parameters = new URLSearchParams(hash.slice(1));
  /** @param {string} key */
  const numbers = (key) => parameters.get(key)?.match(/\d+/g)?.map(Number) ?? [];
  /** @param {string} key */
  const symbol = (key) => numbers(key).find((id) => id < profile.names.length) ?? -1;
  /** @type {State['windows']} */
  const windows = profile.sides.map(({ sinceMs, untilMs }, side) => {
    const [since, until] = numbers('ms').slice(2 * side);
    return since < until && since < untilMs - sinceMs ? [since, until] : null;
  });
  return {
    measure: numbers('measure').find((id) => id < profile.measures.length) ?? 0,
    windows,
    compares: parameters.has('compare'),
    process: numbers('process').find((id) => profile.kinds[id] === Kind.PROCESS) ?? -1,
    inverted: parameters.has('inverted'),
    zoom: numbers('zoom'),
    center: symbol('center'),
    search: parameters.get('search') ?? '',
    pinned: symbol('pinned'),
    order: ORDERS.find((order) => order === parameters.get('order')) ?? null,
  };
}

/** @param {State} state */
export function formatState(state) {
  const chosen = Object.entries({
    measure: state.measure && `${state.measure}`,
    ms: state.windows.some(Boolean) && state.windows.flatMap((span) => span ?? [0, 0]).join('-'),
    compare: state.compares && '1',
    process: state.process >= 0 && `${state.process}`,
    inverted: state.inverted && '1',
    zoom: state.zoom.join('.'),
    center: state.center >= 0 && `${state.center}`,
    search: state.search,
    pinned: state.pinned >= 0 && `${state.pinned}`,
    order: state.order,
  }).filter(([, value]) => value).map(([key, value]) => [key, String(value)]);
  return chosen.length ? `#${new URLSearchParams(chosen)}` : NO_CHOICE;
}

/** What takes back one choice, the narrowest first. @param {State} state @returns {Partial<State>} */
export function widening({ center, zoom, pinned, search, compares, windows }) {
  if (center >= 0) return { center: -1 };
  if (zoom.length) return { zoom: [] };
  if (pinned >= 0) return { pinned: -1 };
  if (search) return { search: '' };
  if (compares) return { compares: false };
  return windows.some(Boolean) ? { windows: windows.map(() => null) } : { process: -1 };
}
