// Holds the state, and redoes only what a change of it touches.
/** @import { Finding, Profile, Span } from './data.js' */
/** @import { Lane } from './lanes.js' */
/** @import { State } from './state.js' */
import { AFTER, Kind, onlySymbol, sampledSeconds, stacksWith, stepsOf } from './data.js';
import { describeAmount, describeGraph } from './describe.js';
import { byId } from './dom.js';
import { markFinding } from './findings.js';
import { Flame } from './flame.js';
import { Frame } from './frame.js';
import { showHeading, showLegend } from './heading.js';
import { Lanes, lanesOf } from './lanes.js';
import { Palette } from './palette.js';
import { listProcesses, rankProcesses, showProcessKey } from './processes.js';
import { findPlaces, findSymbols, PLACES_MAX } from './search.js';
import { formatState, NO_CHOICE, parseState } from './state.js';
import { showTable } from './table.js';
import { hasSamples, Tally } from './tally.js';
import { abridged, formatCount } from './units.js';

/** The graph zooms in on a match that has less of its width. */
const MATCH_SHARE_MIN = 0.02;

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

/** Of the first measure's whole window, the busiest first. @param {Profile} profile */
function rankObjects(profile) {
  const tally = Tally.of(profile, profile.measures[0], [], -1, false);
  const { total } = tally.functions();
  const sizes = new Float64Array(profile.objects.length);
  profile.kinds.forEach((kind, symbol) => {
    if (kind === Kind.NATIVE) sizes[profile.objectOf[symbol]] += tally.size(total, symbol);
  });
  return [...sizes.keys()].sort((a, b) => sizes[b] - sizes[a]);
}

/** Whether there is a selection, and sampling ran outside it.
 * @param {Profile} profile @param {State} state */
function canCompare({ sides, measures }, { measure, windows }) {
  const series = measures[measure].series[AFTER];
  const [selected, all] = [windows[AFTER], null].map((span) => sampledSeconds(series, stepsOf(series, span)));
  return sides.length === 1 && selected < all;
}

export class Viewer {
  isDark = false;
  /** That made the latest choice. */
  gesture = '';

  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    this.state = parseState(profile, location.hash);
    this.flame = new Flame((frame) =>
      this.choose(this.state.center < 0 ? { zoom: frame.path() } : { center: frame.symbol }));
    this.timelines = new Lanes(profile, (change) => this.choose(change),
      (side, span, gesture) => this.select(side, span, gesture));
    this.processes = [...rankProcesses(this.lanes(0), []).keys()];
    this.objects = rankObjects(profile);
  }

  lanes = remembered((/** @type {number} */ measure) => lanesOf(this.profile, measure));

  palette = remembered((/** @type {boolean} */ isDark) => {
    document.documentElement.dataset.theme = isDark ? 'dark' : 'light';
    return new Palette(this.profile, this.processes, this.objects, isDark);
  });

  plots = remembered((/** @type {Lane[]} */ lanes, /** @type {Palette} */ palette,
    /** @type {number} */ process, /** @type {Uint8Array | null} */ stacks) => {
    showProcessKey(palette, process, Boolean(stacks), (symbol) => this.chooseProcess(symbol));
    return this.timelines.plot(lanes, palette, process, stacks);
  });

  tally = remembered((/** @type {number} */ measure, /** @type {State['windows']} */ windows,
    /** @type {number} */ process, /** @type {boolean} */ compares) => {
    const tally = Tally.of(this.profile, this.profile.measures[measure], windows, process, compares);
    showHeading(tally, process);
    return tally;
  });

  menu = remembered(listProcesses);
  legend = remembered(showLegend);
  root = remembered(Frame.root);
  around = remembered(Frame.around);

  scope = remembered((/** @type {Frame} */ zoom) =>
    (zoom.symbol < 0 ? zoom.tally : zoom.tally.narrow(zoom.stacks(), abridged(zoom.name))));

  functions = remembered((/** @type {Tally} */ tally) => tally.functions());

  search = remembered((/** @type {string} */ text) =>
    (text.trim() ? findSymbols(this.profile, text.trim()) : { found: null, fault: '' }));

  matches = remembered((/** @type {string} */ text, /** @type {number} */ pinned) => {
    const symbols = pinned < 0 ? this.search(text).found : onlySymbol(this.profile, pinned);
    return symbols && { symbols, stacks: stacksWith(this.profile, symbols) };
  });

  /** The matches to go round, and the one that was shown last. */
  tour = remembered((/** @type {Frame} */ root, /** @type {ReturnType<Viewer['matches']>} */ matches) => {
    const matching = matches && Frame.root(root.tally.narrow(matches.stacks, ''), this.state.inverted);
    return { paths: matching ? findPlaces(matching, matches.symbols) : [], index: -1 };
  });

  table = remembered((/** @type {Tally} */ tally, /** @type {Palette} */ palette,
    /** @type {State['order']} */ order, /** @type {string} */ text, /** @type {number} */ pinned,
    /** @type {Finding | undefined} */ finding) => showTable({
    tally, palette, order, pinned, functions: this.functions(tally), found: this.search(text).found,
    culprits: finding && finding.culprit >= 0 ? [finding.culprit] : this.profile.culprits,
  }));

  /**
   * Makes a step that Back undoes.
   * @param {Partial<State>} change
   * @param {string} gesture  if it is the same as last time, as in typing, the two are one step
   */
  choose(change, gesture = '') {
    const last = formatState(this.state);
    this.state = { ...this.state, ...change };
    const hash = formatState(this.state);
    if (hash === last) return;
    // Browsers refuse this in a sandboxed frame, and when it comes too often.
    try {
      history[gesture && gesture === this.gesture ? 'replaceState' : 'pushState'](null, '', hash);
    } catch { /* the view works without its address */ }
    this.gesture = gesture;
    this.show();
  }

  followAddress() {
    this.state = parseState(this.profile, location.hash);
    this.gesture = '';
    this.show();
  }

  /** @param {number} side @param {Span | null} span @param {string} [gesture] */
  select(side, span, gesture) {
    const { windows, compares } = this.state;
    this.choose({ windows: windows.with(side, span), compares: compares && Boolean(span) }, gesture);
  }

  /** @param {number} process */
  chooseProcess(process) {
    this.choose({ process, zoom: this.state.inverted ? this.state.zoom : [] });
  }

  currentTally() {
    const { measure, windows, process, compares } = this.state;
    return this.tally(measure, windows, process, compares && canCompare(this.profile, this.state));
  }

  show() {
    const { profile, state } = this;
    const { measure, windows, process, inverted, center, search, pinned, order } = state;
    const palette = this.palette(this.isDark);
    const tally = this.currentTally();
    const lanes = this.lanes(measure);
    const matches = this.matches(search, pinned);
    const around = center < 0 ? null : this.around(tally, center);
    const zoom = around?.callees ?? this.root(tally, inverted).follow(state.zoom);
    const scope = this.scope(zoom);

    this.menu(profile, lanes, measure, windows, process);
    this.legend(tally, palette);
    this.showControls(tally);
    this.showMatched(scope, matches?.stacks);
    this.table(scope, palette, order, search, around ? center : pinned, markFinding(profile, state));
    this.timelines.show(lanes, this.plots(lanes, palette, process, matches?.stacks ?? null), state);
    byId('about').textContent = describeGraph(zoom);
    byId('nothing').hidden = zoom.size > 0;
    this.flame.show({ zoom, scope, palette, callers: around?.callers, matches: matches?.symbols });
  }

  /** @param {Tally} tally */
  showControls(tally) {
    const { state } = this;
    /** @param {string} id */
    const input = (id) => /** @type {HTMLInputElement} */ (byId(id));
    input('measure').value = `${state.measure}`;
    input('process').value = `${state.process}`;
    if (input('search').value !== state.search) input('search').value = state.search;
    byId('invert').ariaPressed = String(state.inverted && state.center < 0);
    byId('center').ariaPressed = String(state.center >= 0);
    byId('compare').ariaPressed = String(tally.compares);
    input('compare').disabled = !canCompare(this.profile, state);
    input('reset').disabled = formatState(state) === NO_CHOICE;
  }

  /** @param {Tally} scope @param {Uint8Array | undefined} stacks  by node: which have a match */
  showMatched(scope, stacks) {
    const { search, pinned } = this.state;
    byId('matches').hidden = !stacks;
    byId('position').textContent = '';
    if (!stacks) return;
    const amount = scope.sum(stacks);
    const { fault } = this.search(search);
    const isElsewhere = scope.outer && hasSamples(scope.outer.sum(stacks), 0);
    byId('sought').textContent = pinned < 0 ? `“${search.trim()}”` : abridged(this.profile.names[pinned]);
    byId('matched').textContent = hasSamples(amount, 0) ? describeAmount(scope, amount)
      : isElsewhere ? `No match within ${scope.name}; Next goes to one outside it`
        : `No match${fault && `; as a pattern it has: ${fault}`}`;
  }

  /** Goes round the matches, and zooms as far as it takes to show each. @param {1 | -1} direction */
  nextMatch(direction) {
    const { inverted, search, pinned } = this.state;
    const root = this.root(this.currentTally(), inverted);
    const tour = this.tour(root, this.matches(search, pinned));
    const count = tour.paths.length;
    byId('flame').focus();
    if (!count) return;
    tour.index = direction > 0 ? (tour.index + 1) % count : (tour.index > 0 ? tour.index : count) - 1;
    const match = root.follow(tour.paths[tour.index]);
    const roomy = [root, ...match.lineage()].filter(({ size }) => match.size >= size * MATCH_SHARE_MIN);
    const zoom = root.follow(this.state.zoom);
    this.choose({ center: -1, zoom: (roomy.includes(zoom) ? zoom : roomy[0]).path() }, 'matches');
    this.flame.reveal(match);
    byId('position').textContent =
      `${tour.index + 1} of ${formatCount(count)}${count < PLACES_MAX ? '' : '+'}`;
  }

  /** Shows the callers and callees of the function that the reader is at, or else of the table's first. */
  toggleCenter() {
    const { profile, flame, state } = this;
    const first = Number(byId('rows').querySelector('tr')?.dataset.symbol);
    const symbol = [flame.cursor?.frame.symbol ?? -1, state.pinned, first]
      .find((each) => profile.kinds[each] < Kind.PROCESS) ?? -1;
    this.choose(state.center < 0 ? { center: symbol, pinned: -1, search: '' } : { center: -1 });
  }
}
