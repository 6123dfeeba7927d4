// Sums the samples that the reader has chosen.
/** @import { Measure, Profile, Series, Span, StepRange } from './data.js' */
import { AFTER, BEFORE, Kind, sampledSeconds, stacksWith, stepsOf } from './data.js';
import { abridged, formatRate, formatShare, signOf } from './units.js';

/** As in client/report/report.c. */
const NOISE_DEVIATIONS = 3;

/** Amounts have four numbers for each row: a value and a count of samples, for each side. */
export const STRIDE = 4;

/** @param {number} side */
export const valueAt = (side) => 2 * side;
/** @param {number} side */
export const countAt = (side) => 2 * side + 1;

/**
 * @param {Float64Array} to @param {number} toRow @param {Float64Array} from @param {number} fromRow
 */
export function addRow(to, toRow, from, fromRow) {
  for (let i = 0; i < STRIDE; i++) to[toRow * STRIDE + i] += from[fromRow * STRIDE + i];
}

/** @param {Float64Array} amounts @param {number} row */
export function rowOf(amounts, row) {
  return amounts.subarray(row * STRIDE, (row + 1) * STRIDE);
}

/**
 * The later parts of a long wait have a value, but no count.
 * @param {Float64Array} amounts @param {number} row
 */
export function hasSamples(amounts, row) {
  const at = row * STRIDE;
  return amounts[at] + amounts[at + 1] + amounts[at + 2] + amounts[at + 3] > 0;
}

/** @typedef {{ before: number, after: number, isNoise: boolean }} Change */

/** Some steps, and the side that they count for.
 * @typedef {{ side: number, series: Series, range: StepRange }} Part */

/** @param {Measure} measure @param {(Span | null)[]} windows @param {boolean} compares @returns {Part[]} */
function partsOf(measure, windows, compares) {
  const parts = measure.series.map((series, side) =>
    ({ side, series, range: stepsOf(series, windows[side]) }));
  if (!compares) return parts;
  const { series, range: [first, end] } = parts[AFTER];
  return [...parts, { side: BEFORE, series, range: [0, first] },
    { side: BEFORE, series, range: [end, series.steps.length] }];
}

export class Tally {
  /**
   * @param {Profile} profile @param {Measure} measure @param {Part[]} parts
   * @param {Float64Array} self  amounts by node
   * @param {string} name  of what its shares are shares of
   * @param {Tally | null} outer  that it has some of the stacks of
   */
  constructor(profile, measure, parts, self, name, outer) {
    this.profile = profile;
    this.measure = measure;
    this.parts = parts;
    this.self = self;
    this.name = name;
    this.outer = outer;
    this.isDiff = parts.length > 1;
    /** Its sides are a selection and the rest. */
    this.compares = this.isDiff && profile.sides.length === 1;
    this.total = self.slice();
    for (let node = profile.nodes - 1; node > 0; node--) {
      addRow(this.total, profile.parents[node], this.total, node);
    }
    this.all = rowOf(this.total, 0);
    this.seconds = [0, 0];
    for (const { side, series, range } of parts) this.seconds[side] += sampledSeconds(series, range);
    /** What makes a side's value a rate, or a share. @type {number[]} */
    this.scales = outer?.scales ?? this.seconds.map((seconds, side) =>
      1 / ((profile.shares ? this.all[valueAt(side)] : seconds) || Infinity));
  }

  /**
   * @param {Profile} profile @param {Measure} measure @param {(Span | null)[]} windows  by side
   * @param {number} process  a symbol, or -1 for all
   * @param {boolean} compares  the window with the rest
   */
  static of(profile, measure, windows, process, compares) {
    const parts = partsOf(measure, windows, compares);
    const self = new Float64Array(profile.nodes * STRIDE);
    for (const { side, series: { starts, nodes, counts, values }, range } of parts) {
      for (let cell = starts[range[0]], end = starts[range[1]]; cell < end; cell++) {
        if (process >= 0 && profile.processes[nodes[cell]] !== process) continue;
        self[nodes[cell] * STRIDE + valueAt(side)] += values[cell];
        self[nodes[cell] * STRIDE + countAt(side)] += counts[cell];
      }
    }
    const name = [process >= 0 && abridged(profile.names[process]),
      !compares && windows.some(Boolean) && 'the selection'].filter(Boolean).join(' in ');
    return new Tally(profile, measure, parts, self, name || 'all', null);
  }

  /** @param {Uint8Array} stacks  by node: whether to keep it @param {string} name */
  narrow(stacks, name) {
    const self = new Float64Array(this.self.length);
    for (let node = 1; node < stacks.length; node++) if (stacks[node]) addRow(self, node, this.self, node);
    return new Tally(this.profile, this.measure, this.parts, self, name, this);
  }

  /** In a diff it is both sides together, so that what has gone still shows.
   * @param {Float64Array} amounts */
  size(amounts, row = 0) {
    const after = amounts[row * STRIDE + valueAt(AFTER)];
    if (!this.isDiff) return after;
    return after * this.scales[AFTER] + amounts[row * STRIDE + valueAt(BEFORE)] * this.scales[BEFORE];
  }

  /** @param {Float64Array} amount @returns {Change} */
  change(amount) {
    const [after, before] = this.scales.map((scale, side) => amount[valueAt(side)] * scale);
    const perSample = this.scales.map((scale, side) => {
      const known = amount[countAt(side)] ? amount : (this.outer ?? this).all;
      return (scale * known[valueAt(side)]) / (known[countAt(side)] || 1);
    });
    const count = amount[countAt(AFTER)] + amount[countAt(BEFORE)];
    const deviation = Math.sqrt(perSample[AFTER] * perSample[BEFORE] * count);
    return { before, after, isNoise: Math.abs(after - before) <= NOISE_DEVIATIONS * deviation };
  }

  /** One end of a Change. @param {number} level @param {boolean} [isBare] */
  formatLevel(level, isBare) {
    if (!this.profile.shares) return formatRate(level, this.measure, isBare);
    return formatShare(level, 1) + (isBare ? '' : ` of ${(this.outer ?? this).name}`);
  }

  /** @param {Change} change @param {boolean} [isBare] */
  formatChange({ before, after }, isBare) {
    return signOf(after - before) + this.formatLevel(Math.abs(after - before), isBare);
  }

  /**
   * By symbol. In `total` a recursive function is credited once for each sample. In `own` a sample
   * goes to the innermost of its frames that are nearest to the user.
   */
  functions() {
    const { names, nodes, nearness, parents, symbols, firstChild, nextSibling } = this.profile;
    const [self, own, total] = [0, 0, 0].map(() => new Float64Array(names.length * STRIDE));
    const entered = new Uint32Array(names.length);
    const owners = new Int32Array(nodes);
    for (let node = firstChild[0]; node;) {
      const [symbol, parent] = [symbols[node], parents[node]];
      owners[node] = parent && nearness[owners[parent]] > nearness[symbol] ? owners[parent] : symbol;
      addRow(self, symbol, this.self, node);
      addRow(own, owners[node], this.self, node);
      if (entered[symbol]++ === 0) addRow(total, symbol, this.total, node);
      if (firstChild[node] && hasSamples(this.total, node)) {
        node = firstChild[node];
        continue;
      }
      for (; node && !nextSibling[node]; node = parents[node]) entered[symbols[node]]--;
      if (node) entered[symbols[node]]--;
      node = nextSibling[node];
    }
    return { self, own, total };
  }

  /** @param {Uint8Array} stacks  by node: whether to count it */
  sum(stacks) {
    const amount = new Float64Array(STRIDE);
    for (let node = 1; node < stacks.length; node++) if (stacks[node]) addRow(amount, 0, this.self, node);
    return amount;
  }

  /** The size of the stacks that have this mark. @param {string} name */
  marked(name) {
    const { names, kinds } = this.profile;
    const marks = kinds.map((kind, symbol) => +(kind === Kind.MARK && names[symbol] === name));
    return this.size(this.sum(stacksWith(this.profile, marks)));
  }
}
