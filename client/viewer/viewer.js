// Holds the state, and redoes only what a change of it touches.
/** @import { Profile } from './data.js' */
/** @import { State } from './state.js' */
import { Kind } from './data.js';
import { describeAmount } from './describe.js';
import { byId, element, swatch } from './dom.js';
import { Flame } from './flame.js';
import { Frame } from './frame.js';
import { showHeading, showLegend } from './heading.js';
import { COLORED_PROCESSES, Palette } from './palette.js';
import { findSymbols } from './search.js';
import { formatState, parseState, wholeRanges } from './state.js';
import { showTable } from './table.js';
import { hasSamples, Tally } from './tally.js';
import { Timeline } from './timeline.js';
import { formatShare, formatValue } from './units.js';

/**
 * Calls `compute` again only when one of its arguments is another.
 * @template {unknown[]} Arguments
 * @template Value
 * @param {(...values: Arguments) => Value} compute
 */
function remembered(compute) {
  /** @type {{ values: Arguments, result: Value } | undefined} */
  let last;
  return (/** @type {Arguments} */ ...values) => {
    if (!last || values.some((value, i) => value !== last?.values[i])) {
      last = { values, result: compute(...values) };
    }
    return last.result;
  };
}

/** The processes and the objects of the whole window, the busiest first.
 * @param {Profile} profile @param {number} measure */
function rankWhole(profile, measure) {
  const tally = new Tally(profile, profile.measures[measure], wholeRanges(profile, measure), -1);
  const { total } = tally.functions();
  const sizes = new Float64Array(profile.objects.length);
  profile.kinds.forEach((kind, symbol) => {
    if (kind === Kind.NATIVE) sizes[profile.objectOf[symbol]] += tally.size(total, symbol);
  });
  const root = Frame.root(tally, false);
  return { root, objects: [...sizes.keys()].sort((a, b) => sizes[b] - sizes[a]) };
}

export class Viewer {
  isDark = false;
  flame = new Flame((frame) => this.update({ zoom: frame.path() }));

  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    this.state = parseState(profile, location.hash);
  }

  ranking = remembered((/** @type {number} */ measure) => rankWhole(this.profile, measure));

  palette = remembered((/** @type {number} */ measure, /** @type {boolean} */ isDark) => {
    const { root, objects } = this.ranking(measure);
    document.documentElement.dataset.theme = isDark ? 'dark' : 'light';
    const processes = root.children.map((frame) => frame.symbol);
    const palette = new Palette(this.profile, processes, objects, isDark);
    this.listProcesses(root, palette);
    showLegend(root.tally, palette);
    return palette;
  });

  timelines = remembered((/** @type {number} */ measure) => {
    const { profile } = this;
    const timelines = profile.sides.map((_, side) =>
      new Timeline(profile, profile.measures[measure], side, this.palette(measure, this.isDark),
        (range) => this.update({ ranges: this.state.ranges.with(side, range) })));
    byId('timelines').replaceChildren(...timelines.map(({ canvas }) => canvas).reverse());
    const steps = new Set(timelines.map(({ series }) => formatValue(series.stepMs * 1e6, 'nanoseconds')));
    const { unit, isCpu } = profile.measures[measure];
    byId('steps').textContent = `Drag to select · steps of ${[...steps].reverse().join(' and ')}`
      + (unit === 'nanoseconds' && !isCpu ? ' · a wait is not spread over its steps' : '');
    return timelines;
  });

  tally = remembered((/** @type {number} */ measure, /** @type {State['ranges']} */ ranges,
    /** @type {number} */ process) => {
    const tally = new Tally(this.profile, this.profile.measures[measure], ranges, process);
    showHeading(tally, ranges, process);
    return tally;
  });

  root = remembered(Frame.root);

  functions = remembered((/** @type {Tally} */ tally) => tally.functions());

  search = remembered((/** @type {string} */ text) =>
    (text.trim() ? findSymbols(this.profile, text.trim()) : { found: null, fault: '' }));

  matches = remembered((/** @type {Tally} */ tally, /** @type {string} */ text,
    /** @type {number} */ pinned) => {
    const { found, fault } = this.search(text);
    const matches = pinned < 0 ? found : this.profile.kinds.map((_, symbol) => +(symbol === pinned));
    const amount = matches && tally.matching(matches);
    const nothing = fault ? `No match; as a pattern it has: ${fault}` : 'No match';
    byId('matched').textContent =
      !amount ? '' : hasSamples(amount, 0) ? describeAmount(tally, amount) : nothing;
    return matches;
  });

  table = remembered((/** @type {Tally} */ tally, /** @type {Palette} */ palette,
    /** @type {State['order']} */ order, /** @type {string} */ text, /** @type {number} */ pinned) =>
    showTable({
      tally, palette, order, pinned, functions: this.functions(tally), found: this.search(text).found,
    }));

  /** @param {Frame} root @param {Palette} palette */
  listProcesses(root, palette) {
    const { names } = this.profile;
    const select = byId('process');
    select.replaceChildren(new Option('All processes', '-1'));
    for (const { symbol, size } of root.children) {
      const share = root.tally.isDiff ? '' : ` (${formatShare(size, root.size)})`;
      select.append(new Option(names[symbol] + share, `${symbol}`));
    }
    byId('process-key').replaceChildren(...palette.processes.slice(0, COLORED_PROCESSES).map((symbol) => {
      const button = element('button', '', swatch(palette.ofProcess(symbol)), names[symbol]);
      button.value = `${symbol}`;
      button.tabIndex = -1;
      button.addEventListener('click', () =>
        this.chooseProcess(symbol === this.state.process ? -1 : symbol));
      return button;
    }));
    if (palette.processes.length > COLORED_PROCESSES) {
      byId('process-key').append(element('span', '', swatch(palette.ofProcess(-1)), 'others'));
    }
  }

  /** @param {number} process */
  chooseProcess(process) {
    this.update({ process, zoom: this.state.inverted ? this.state.zoom : [] });
  }

  /** @param {Partial<State>} change */
  update(change = {}) {
    this.state = { ...this.state, ...change };
    const { measure, ranges, process, inverted, zoom, search, pinned, order } = this.state;
    const palette = this.palette(measure, this.isDark);
    const tally = this.tally(measure, ranges, process);
    this.showControls();
    this.table(tally, palette, order, search, pinned);

    const timelines = this.timelines(measure);
    const peak = Math.max(...timelines.map((timeline) => timeline.peak));
    timelines.forEach((timeline, side) => {
      timeline.palette = palette;
      timeline.show(ranges[side], process, peak);
    });
    const root = this.root(tally, inverted);
    byId('nothing').hidden = root.size > 0;
    this.flame.show({ zoom: root.follow(zoom), palette, matches: this.matches(tally, search, pinned) });
  }

  showControls() {
    const { state } = this;
    /** @param {string} id */
    const input = (id) => /** @type {HTMLInputElement} */ (byId(id));
    input('measure').value = `${state.measure}`;
    input('process').value = `${state.process}`;
    if (input('search').value !== state.search) input('search').value = state.search;
    byId('invert').ariaPressed = String(state.inverted);
    for (const button of byId('process-key').querySelectorAll('button')) {
      button.ariaPressed = String(button.value === `${state.process}`);
    }
    const hash = formatState(this.profile, state);
    input('reset').disabled = !hash;
    // Browsers refuse this in a sandboxed frame, and when it comes too often.
    try {
      history.replaceState(null, '', hash ? `#${hash}` : location.href.split('#')[0]);
    } catch { /* the view works without its address */ }
  }

  /** Takes back one choice, the narrowest first. */
  stepBack() {
    const { zoom, pinned, search, ranges, measure, process } = this.state;
    const whole = wholeRanges(this.profile, measure);
    if (zoom.length) this.update({ zoom: [] });
    else if (pinned >= 0) this.update({ pinned: -1 });
    else if (search) this.update({ search: '' });
    else if (String(ranges) !== String(whole)) this.update({ ranges: whole });
    else if (process >= 0) this.update({ process: -1 });
  }
}
