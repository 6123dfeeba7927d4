// What the reader has chosen. It stands in the address, so a link or a reload shows the same view.
/** @import { Profile } from './data.js' */
import { Kind } from './data.js';

/**
 * @typedef {object} State
 * @property {number} measure
 * @property {[number, number][]} ranges  of steps, by side
 * @property {number} process  a symbol, or -1 for all
 * @property {boolean} inverted
 * @property {number[]} zoom  the symbols on the way to the zoomed frame
 * @property {string} search
 * @property {number} pinned  the symbol chosen in the table, or -1
 * @property {'self' | 'total'} order
 */

/** @param {Profile} profile @param {number} measure @returns {[number, number][]} */
export function wholeRanges(profile, measure) {
  return profile.measures[measure].series.map((series) => [0, series.steps.length]);
}

/** What does not fit this profile is ignored.
 * @param {Profile} profile @param {string} hash @returns {State} */
export function parseState(profile, hash) {
  const parameters = new URLSearchParams(hash.slice(1));
  /** @param {string} key */
  const numbers = (key) => parameters.get(key)?.match(/\d+/g)?.map(Number) ?? [];
  const measure = numbers('measure').find((id) => id < profile.measures.length) ?? 0;
  return {
    measure,
    ranges: wholeRanges(profile, measure).map((whole, side) => {
      const [first, end] = numbers('steps').slice(2 * side);
      return first < end && end <= whole[1] ? [first, end] : whole;
    }),
    process: numbers('process').find((symbol) => profile.kinds[symbol] === Kind.PROCESS) ?? -1,
    inverted: parameters.has('inverted'),
    zoom: numbers('zoom'),
    search: parameters.get('search') ?? '',
    pinned: numbers('pinned').find((symbol) => symbol < profile.names.length) ?? -1,
    order: parameters.get('order') === 'total' ? 'total' : 'self',
  };
}

/** "" for the view that the page opens with. @param {Profile} profile @param {State} state */
export function formatState(profile, state) {
  const isWhole = String(state.ranges) === String(wholeRanges(profile, state.measure));
  const chosen = Object.entries({
    measure: state.measure && `${state.measure}`,
    steps: !isWhole && state.ranges.flat().join('-'),
    process: state.process >= 0 && `${state.process}`,
    inverted: state.inverted && '1',
    zoom: state.zoom.join('.'),
    search: state.search,
    pinned: state.pinned >= 0 && `${state.pinned}`,
    order: state.order !== 'self' && state.order,
  }).filter(([, value]) => value);
  return String(new URLSearchParams(chosen.map(([key, value]) => [key, String(value)])));
}
