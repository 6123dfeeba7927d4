// What the page says about a frame, in its tooltip and in the status line.
/** @import { Frame } from './frame.js' */
/** @import { Tally } from './tally.js' */
import { AFTER, Kind, nameOf } from './data.js';
import { countAt, valueAt } from './tally.js';
import { formatRate, formatShare, formatValue, plural } from './units.js';

const KIND_NAMES = ['', 'kernel', 'JIT', 'interpreted', 'inlined', 'process', ''];

/** @type {Record<string, string>} */
const MARKS = {
  '[truncated]': 'These stacks are cut: their outer frames are unknown',
  '[joined]': 'These stacks were cut, and completed from an earlier stack of their thread: a guess',
  '[merged]': 'Stands for the middle frames of rare call paths, left out to keep the page small',
};

/** @param {Tally} tally @param {Float64Array} amount */
export function describeAmount(tally, amount) {
  if (tally.isDiff) {
    const change = tally.change(amount);
    return `${tally.formatLevel(change.before, '')} → ${tally.formatLevel(change.after)} · `
      + tally.formatChange(change) + (change.isNoise ? ', within sampling noise' : '');
  }
  const value = amount[valueAt(AFTER)];
  return [
    formatShare(value, tally.all[valueAt(AFTER)]),
    formatValue(value, tally.measure.unit),
    formatRate(value / (tally.seconds[AFTER] || Infinity), tally.measure),
    plural(amount[countAt(AFTER)], 'sample'),
  ].join(' · ');
}

/** @param {Frame} frame */
export function describeFrame({ tally, symbol, amount }) {
  const { kinds, objects, objectOf } = tally.profile;
  const name = nameOf(tally.profile, symbol);
  const object = objects[objectOf[symbol]];
  const place = kinds[symbol] === Kind.MARK ? MARKS[name] + (object ? ` (${object})` : '')
    : [object, KIND_NAMES[kinds[symbol]]].filter(Boolean).join(', ');
  return { name, place, figures: describeAmount(tally, amount) };
}
