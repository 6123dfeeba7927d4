// What the page says about a frame, in its tooltip and in the status line, and about the graph.
/** @import { Frame } from './frame.js' */
/** @import { Tally } from './tally.js' */
import { AFTER, Kind } from './data.js';
import { countAt, valueAt } from './tally.js';
import { abridged, formatRate, formatShare, formatValue, plural } from './units.js';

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
    return `${tally.formatLevel(change.before, true)} → ${tally.formatLevel(change.after)} · `
      + tally.formatChange(change) + (change.isNoise ? ', within sampling noise' : '');
  }
  const value = amount[valueAt(AFTER)];
  return [
    ...new Set([tally, tally.outer ?? tally].map(({ all, name }) =>
      `${formatShare(value, all[valueAt(AFTER)])} of ${name}`)),
    formatValue(value, tally.measure.unit),
    formatRate(value / (tally.seconds[AFTER] || Infinity), tally.measure),
    plural(amount[countAt(AFTER)], 'sample'),
  ].join(' · ');
}

/** @param {Frame} frame @param {Tally} tally  that its share is of */
export function describeFrame({ name, symbol, amount }, tally) {
  const { kinds, objects, objectOf } = tally.profile;
  const object = objects[objectOf[symbol]];
  const place = kinds[symbol] === Kind.MARK ? MARKS[name] + (object ? ` (${object})` : '')
    : [object, KIND_NAMES[kinds[symbol]]].filter(Boolean).join(', ');
  return { name, place, figures: describeAmount(tally, amount) };
}

/** How to read the graph. @param {Frame} zoom */
export function describeGraph(zoom) {
  const name = abridged(zoom.name);
  if (!zoom.parent && zoom.symbol >= 0) {
    return `All callers of ${name} are above it, and all that it calls below. Click one to go there.`;
  }
  const shape = zoom.source.origins
    ? 'Inverted: the first row is self time, and below it are the callers of that self time only.'
    : 'Each function is below its caller, and as wide as its share.';
  const path = zoom.lineage().map((frame) => abridged(frame.name));
  if (path.length > 4) path.splice(1, path.length - 3, '…');
  return `${shape} ${path.length ? `Zoomed into ${path.join(' › ')}.` : 'Click one to zoom.'}`;
}
