// The text around the graphs: title, figures, legend and notes.
/** @import { Palette } from './palette.js' */
/** @import { Tally } from './tally.js' */
import { AFTER, BEFORE, Kind, SIDE_NAMES, spanOf } from './data.js';
import { byId, element, swatch } from './dom.js';
import { countAt, valueAt } from './tally.js';
import { formatCount, formatRate, formatShare, formatValue, formatWindow, rateUnit } from './units.js';

/** @param {string} value @param {string} label */
function figure(value, label, className = '') {
  return element('div', className, element('b', '', value), element('span', 'faint', label));
}

/** @param {Tally} tally */
function mainFigures(tally) {
  const { measure, all, profile } = tally;
  const unit = rateUnit(measure) || 'rate';
  if (tally.isDiff) {
    const change = tally.change(all);
    const trend = change.isNoise ? '' : change.after > change.before ? 'grew' : 'shrank';
    const [before, after] = tally.compares ? ['in the rest', 'in the selection'] : ['before', 'after'];
    return profile.shares ? [] : [
      figure(tally.formatLevel(change.before, true), `${unit} ${before}`),
      figure(tally.formatLevel(change.after, true), `${unit} ${after}`),
      figure(tally.formatChange(change, true), change.isNoise ? 'within noise' : 'change', trend),
    ];
  }
  const { cpus } = profile.sides[AFTER];
  const value = all[valueAt(AFTER)];
  return [
    figure(formatRate(value / (tally.seconds[AFTER] || Infinity), measure, true),
      measure.isCpu && cpus ? `of ${cpus} cores` : measure.isWait ? 'threads on average' : unit),
    figure(formatValue(value, measure.unit), measure.isCpu ? 'CPU time' : 'in all'),
  ];
}

/** @param {Tally} tally */
function showFigures(tally) {
  const count = tally.all[countAt(AFTER)] + tally.all[countAt(BEFORE)];
  const lost = tally.parts.flatMap(({ series, range }) => series.steps.slice(...range))
    .reduce((sum, step) => sum + step[1], 0);
  const figures = [...mainFigures(tally), figure(formatCount(count), 'samples')];
  if (lost) figures.push(figure(formatCount(lost), 'lost', 'danger'));
  for (const [mark, label] of [['[truncated]', 'of stacks cut'], ['[joined]', 'of stacks joined']]) {
    const marked = tally.marked(mark);
    if (marked) figures.push(figure(formatShare(marked, tally.size(tally.all)), label));
  }
  byId('figures').replaceChildren(...figures);
}

/** @param {Tally} tally */
function showNotes({ profile, measure }) {
  const notes = profile.sides.flatMap((side, i) =>
    side.notes.map((note) => (profile.sides.length > 1 ? `${SIDE_NAMES[i]}: ${note}` : note)));
  if (profile.empty) notes.unshift(profile.empty);
  if (profile.mergedShare) {
    const percent = (100 * profile.mergedShare).toLocaleString('en-US', { maximumSignificantDigits: 2 });
    notes.push(`To keep the page small, call paths under ${percent}% have their middle frames `
      + 'replaced by [merged]. Self figures are exact; totals leave those frames out.');
  }
  for (const { stepMs } of measure.series.filter((series) => series.coarsened)) {
    const step = formatValue(stepMs * 1e6, 'nanoseconds');
    notes.push(`To keep the page small, the timeline is merged into steps of ${step}.`);
  }
  byId('notes').replaceChildren(...notes.map((note) => element('li', '', note)));
}

/** @param {Tally} tally @param {number} process */
export function showHeading(tally, process) {
  const { profile, measure, parts, compares } = tally;
  const isDiff = profile.sides.length > 1;
  const hosts = [...new Set(profile.sides.map((side) => side.hosts))].filter(Boolean).reverse();
  const title = [
    tally.isDiff ? `Change in ${measure.name.replace(/^\w(?=[a-z])/, (first) => first.toLowerCase())}`
      : measure.name,
    process >= 0 && `of ${profile.names[process]}`,
    hosts.length && `on ${hosts.join(' and ')}`,
  ].filter(Boolean).join(' ');
  document.title = `${title} · perfd`;
  byId('title').textContent = title;
  byId('windows').replaceChildren(...profile.sides.map((side, i) => element('div', '', [
    (isDiff ? `${SIDE_NAMES[i]}: ` : '')
      + formatWindow(side, parts[i].series, spanOf(parts[i].series, parts[i].range))
      + (compares ? ', compared with the rest of the timeline' : ''),
    side.selection,
    side.scope && `cgroup ${side.scope}`,
  ].filter(Boolean).join(' · '))).reverse());
  byId('meaning').textContent = measure.about ?? '';
  showFigures(tally);
  showNotes(tally);
}

/** @param {Tally} tally @param {Palette} palette */
export function showLegend({ profile, isDiff, compares }, palette) {
  /** @param {number} before @param {number} after */
  const ofChange = (before, after) => palette.ofChange({ before, after, isNoise: false });
  /** @type {[number, string][]} */
  const kinds = [[Kind.NATIVE, 'native'], [Kind.KERNEL, 'kernel'], [Kind.JIT, 'JIT'],
    [Kind.INTERPRETED, 'interpreted']];
  const entries = isDiff
    ? [[ofChange(0, 1), compares ? 'more in the selection' : 'grew'],
      [ofChange(1, 0), compares ? 'less' : 'shrank'], [palette.quiet, '(noise)']]
    : kinds.filter(([kind]) => profile.kinds.includes(kind))
      .map(([kind, name]) => [palette.ofKind(kind), name]);
  const marks = new Set(profile.names.filter((_, symbol) => profile.kinds[symbol] === Kind.MARK));
  if (marks.size) {
    const [ground, lines] = palette.markColors;
    entries.push([`repeating-linear-gradient(135deg, ${ground} 0 2px, ${lines} 2px 4px) ${lines}`,
      [...marks].map((name) => name.slice(1, -1)).join(', ')]);
  }
  byId('legend').replaceChildren(
    ...entries.map(([color, name]) => element('span', '', swatch(color), name)),
    isDiff ? element('span', '', 'width: both sides together') : '');
}
