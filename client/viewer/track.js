// The numbers behind one timeline: a measure on one side, or resident memory, by process and step.
/** @import { Measure, Memory, Profile, Series, Span, Steps } from './data.js' */
import { sampledSeconds, stepsOf } from './data.js';
import { formatRate, formatValue, rateUnit, signOf } from './units.js';

/** @param {Profile} profile @param {Series} series @param {Uint8Array | null} stacks  by node: which count */
function sumByProcess({ processes }, { steps, starts, nodes, values }, stacks) {
  /** @type {Float64Array[]} */
  const sums = [];
  for (let step = 0; step < steps.length; step++) {
    for (let cell = starts[step]; cell < starts[step + 1]; cell++) {
      if (stacks && !stacks[nodes[cell]]) continue;
      (sums[processes[nodes[cell]]] ??= new Float64Array(steps.length))[step] += values[cell];
    }
  }
  return new Map(Object.entries(sums).map(([symbol, each]) => [+symbol, each]));
}

export class Track {
  /**
   * @param {Measure | null} measure  null for memory, whose values are levels and not amounts
   * @param {Steps} series @param {Map<number, Float64Array>} values  by process, and by step
   */
  constructor(measure, series, values) {
    this.measure = measure;
    this.series = series;
    this.values = values;
    this.name = measure?.name ?? 'Resident memory';
    this.unit = measure?.unit ?? 'bytes';
  }

  /** @param {Profile} profile @param {Measure} measure @param {number} side
   * @param {Uint8Array | null} stacks  by node: which count */
  static ofMeasure(profile, measure, side, stacks = null) {
    return new Track(measure, measure.series[side], sumByProcess(profile, measure.series[side], stacks));
  }

  /** @param {Memory} memory */
  static ofMemory(memory) {
    return new Track(null, memory, new Map(memory.levels.map(([process, levels]) =>
      [process, Float64Array.from(levels, (kib, step) => (memory.steps[step][0] ? 1024 * kib : 0))])));
  }

  /** By step. @param {(process: number) => boolean} isWanted */
  sums(isWanted) {
    const sums = new Float64Array(this.series.steps.length);
    for (const [process, values] of this.values) {
      if (isWanted(process)) values.forEach((value, step) => { sums[step] += value; });
    }
    return sums;
  }

  /** By step: rates, or levels. @param {(process: number) => boolean} isWanted */
  heights(isWanted) {
    const { steps, stepMs } = this.series;
    // A sliver of a step with one sample in it would tower over the rest.
    return this.sums(isWanted).map((sum, step) =>
      (this.measure ? (1000 * sum) / Math.max(steps[step][0], stepMs / 2) : sum));
  }

  /** By process, from 0 to 1. @param {Span | null} span */
  shares(span) {
    const range = stepsOf(this.series, span);
    const sums = [...this.values].map(([process, values]) =>
      [process, values.subarray(...range).reduce((a, b) => a + b, 0)]);
    const all = sums.reduce((total, [, sum]) => total + sum, 0);
    return new Map(sums.map(([process, sum]) => [process, sum / (all || 1)]));
  }

  /** @param {number} height */
  format(height) {
    return this.measure ? formatRate(height, this.measure) : formatValue(height, this.unit);
  }

  /** Of a round number, for an axis. @param {number} height */
  formatTick(height) {
    const unit = this.measure && rateUnit(this.measure);
    if (!unit) return this.format(height);
    return `${+(height / 1e9).toPrecision(3)} ${height === 1e9 ? unit.slice(0, -1) : unit}`;
  }

  /** One figure for a window. @param {Span | null} span @param {number} process  or -1 for all */
  summary(span, process) {
    const range = stepsOf(this.series, span);
    const sums = this.sums((each) => process < 0 || each === process);
    if (this.measure) {
      const sum = sums.subarray(...range).reduce((a, b) => a + b, 0);
      return `${this.format(sum / (sampledSeconds(this.series, range) || Infinity))} on average`;
    }
    const levels = sums.subarray(...range).filter((_, i) => this.series.steps[range[0] + i][0]);
    if (!levels.length) return 'not known';
    // A step holds its highest level, so the growth within the first shows only against the one before.
    const growth = levels[levels.length - 1] - (sums[range[0] - 1] || levels[0]);
    return `${this.format(Math.max(...levels))} at most, ${signOf(growth)}${this.format(Math.abs(growth))}`;
  }
}
