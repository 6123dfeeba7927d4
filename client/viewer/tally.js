// Sums the samples that the reader has chosen.
/** @import { Measure, Profile, Series } from './data.js' */
import { AFTER, BEFORE, Kind } from './data.js';
import { formatRate, formatShare } from './units.js';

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

export class Tally {
  /**
   * @param {Profile} profile
   * @param {Measure} measure
   * @param {[number, number][]} ranges  for each side, its first step and the one after its last
   * @param {number} process  a symbol, or -1 for all
   */
  constructor(profile, measure, ranges, process) {
    this.profile = profile;
    this.measure = measure;
    this.isDiff = ranges.length > 1;
    this.self = new Float64Array(profile.nodes * STRIDE);
    measure.series.forEach((series, side) => this.addCells(series, side, ranges[side], process));
    this.total = this.self.slice();
    for (let node = profile.nodes - 1; node > 0; node--) {
      addRow(this.total, profile.parents[node], this.total, node);
    }
    this.all = rowOf(this.total, 0);
    this.seconds = measure.series.map((series, side) =>
      series.steps.slice(...ranges[side]).reduce((sum, [ms]) => sum + ms / 1000, 0));
    /** What makes a side's value a rate, or a share. */
    this.scales = this.seconds.map((seconds, side) =>
      1 / ((profile.shares ? this.all[valueAt(side)] : seconds) || Infinity));
  }

  /**
   * @param {Series} series @param {number} side @param {[number, number]} range
   * @param {number} process
   */
  addCells({ starts, nodes, counts, values }, side, range, process) {
    const { self, profile: { processes } } = this;
    for (let cell = starts[range[0]], end = starts[range[1]]; cell < end; cell++) {
      if (process >= 0 && processes[nodes[cell]] !== process) continue;
      self[nodes[cell] * STRIDE + valueAt(side)] += values[cell];
      self[nodes[cell] * STRIDE + countAt(side)] += counts[cell];
    }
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
      const known = amount[countAt(side)] ? amount : this.all;
      return (scale * known[valueAt(side)]) / (known[countAt(side)] || 1);
    });
    const count = amount[countAt(AFTER)] + amount[countAt(BEFORE)];
    const deviation = Math.sqrt(perSample[AFTER] * perSample[BEFORE] * count);
    return { before, after, isNoise: Math.abs(after - before) <= NOISE_DEVIATIONS * deviation };
  }

  /** One end of a Change. @param {number} level @param {string} [cores] */
  formatLevel(level, cores) {
    return this.profile.shares ? formatShare(level, 1) : formatRate(level, this.measure, cores);
  }

  /** @param {Change} change @param {string} [cores] */
  formatChange({ before, after }, cores) {
    return (after < before ? '−' : '+') + this.formatLevel(Math.abs(after - before), cores);
  }

  /** By symbol. A recursive function is credited once for each sample. */
  functions() {
    const { names, parents, symbols, firstChild, nextSibling } = this.profile;
    const self = new Float64Array(names.length * STRIDE);
    const total = new Float64Array(names.length * STRIDE);
    const entered = new Uint32Array(names.length);
    for (let node = firstChild[0]; node;) {
      addRow(self, symbols[node], this.self, node);
      if (entered[symbols[node]]++ === 0) addRow(total, symbols[node], this.total, node);
      if (firstChild[node] && hasSamples(this.total, node)) {
        node = firstChild[node];
        continue;
      }
      for (; node && !nextSibling[node]; node = parents[node]) entered[symbols[node]]--;
      if (node) entered[symbols[node]]--;
      node = nextSibling[node];
    }
    return { self, total };
  }

  /** Of the stacks that have any of these symbols. @param {Uint8Array} matches  by symbol */
  matching(matches) {
    const { nodes, parents, symbols } = this.profile;
    const amount = new Float64Array(STRIDE);
    const inside = new Uint8Array(nodes);
    for (let node = 1; node < nodes; node++) {
      inside[node] = inside[parents[node]] | matches[symbols[node]];
      if (inside[node] && !inside[parents[node]]) addRow(amount, 0, this.total, node);
    }
    return amount;
  }

  /** The size of the stacks that have this mark. @param {string} name */
  marked(name) {
    const { names, kinds } = this.profile;
    const amount = this.matching(kinds.map((kind, i) => +(kind === Kind.MARK && names[i] === name)));
    return this.size(amount);
  }
}
