// Draws a timeline: a track stacked by process, with its axes, matches, marks and selection.
/** @import { Side, Span } from './data.js' */
/** @import { Palette } from './palette.js' */
/** @import { Track } from './track.js' */
import { prepareCanvas } from './dom.js';
import { localTime } from './units.js';

const AXIS_WIDTH = 64;
const AXIS_HEIGHT = 20;
const PLOT_TOP = 8;
export const MARK_SIZE = 14;
const TICK_SPACING = 100;
const DAY_MS = 86400e3;
const TICKS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 10e3, 15e3, 30e3, 60e3, 120e3,
  300e3, 600e3, 900e3, 1800e3, 3600e3, 7200e3, 10800e3, 21600e3, 43200e3];

/** A change or a kill. @typedef {{ span: Span, label: string, text: string, choose?: () => void }} Mark */

/**
 * @typedef {object} Plot
 * @property {Side} side
 * @property {Track} track
 * @property {Palette} palette
 * @property {Map<number, Float64Array>} bands  heights by process, from the bottom up; -1 is all others
 * @property {Float64Array | null} matched  the heights of what the search finds
 * @property {number} peak  that the scale must hold
 * @property {Mark[]} marks  the most important first
 * @property {Span | null} selection
 * @property {boolean} hasTicks
 */

/** A round number that holds the peak, to within less than a pixel. @param {Plot} plot */
function topOf({ peak, track }) {
  const value = peak * 0.999 || (track.unit === 'nanoseconds' ? 1e9 : 1);
  const unit = track.unit === 'bytes' ? 1024 ** Math.floor(Math.log2(value) / 10) : 1;
  const power = unit * 10 ** Math.floor(Math.log10(value / unit));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}

export class Chart {
  /** @param {Plot} plot @param {number} width @param {number} height */
  constructor(plot, width, height) {
    this.plot = plot;
    this.width = width;
    this.height = height;
    this.top = plot.marks.length ? PLOT_TOP + MARK_SIZE : PLOT_TOP;
    this.bottom = height - (plot.hasTicks ? AXIS_HEIGHT : 6);
    this.most = topOf(plot);
    this.lengthMs = plot.side.untilMs - plot.side.sinceMs || 1;
  }

  /** @param {number} ms  after the start */
  xOf(ms) {
    return AXIS_WIDTH + Math.min(ms / this.lengthMs, 1) * (this.width - AXIS_WIDTH);
  }

  /** @param {number} x */
  msAt(x) {
    return ((x - AXIS_WIDTH) / (this.width - AXIS_WIDTH)) * this.lengthMs;
  }

  /** Its left and right. @param {Mark} mark */
  placeOf({ span }) {
    const left = Math.min(this.xOf(span[0]), this.width - MARK_SIZE);
    return [left, Math.max(this.xOf(span[1]), left + MARK_SIZE)];
  }

  /** @param {HTMLCanvasElement} canvas */
  draw(canvas) {
    const { track, hasTicks, marks } = this.plot;
    const context = prepareCanvas(canvas, this.width, this.height);
    context.font = '11px system-ui, sans-serif';
    this.drawScale(context);
    if (hasTicks) this.drawTicks(context);
    track.series.steps.forEach((_, step) => this.drawStep(context, step));
    this.drawSelection(context);
    for (const mark of marks.toReversed()) this.drawMark(context, mark);
  }

  /** @param {CanvasRenderingContext2D} context */
  drawScale(context) {
    const { track, palette } = this.plot;
    context.textAlign = 'right';
    for (const [y, label] of new Map([[this.bottom, '0'], [this.top, track.formatTick(this.most)]])) {
      context.fillStyle = palette.line;
      context.fillRect(AXIS_WIDTH, y, this.width, 1);
      context.fillStyle = palette.faint;
      context.fillText(label, AXIS_WIDTH - 6, y, AXIS_WIDTH - 6);
    }
  }

  /** @param {CanvasRenderingContext2D} context */
  drawTicks(context) {
    const { side, palette, track: { series } } = this.plot;
    const least = this.lengthMs / Math.max(this.width / TICK_SPACING, this.lengthMs < 5e3 ? 2 : 4);
    const tick = TICKS_MS.find((ms) => ms >= least) ?? Math.ceil(least / DAY_MS) * DAY_MS;
    const first = side.sinceMs + tick - (localTime(side, series, side.sinceMs).local % tick);
    context.textAlign = 'center';
    context.fillStyle = palette.faint;
    for (let ms = first; ms < side.untilMs; ms += tick) {
      const x = Math.round(this.xOf(ms - side.sinceMs));
      const { local, date, time } = localTime(side, series, ms);
      const label = local % DAY_MS && tick < DAY_MS
        ? time.slice(0, tick < 1e3 ? 12 : tick < 60e3 ? 8 : 5) : date;
      context.fillRect(x, this.bottom, 1, 4);
      if (x < this.width - 36) context.fillText(label, x, this.bottom + 13);
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {number} step */
  drawStep(context, step) {
    const { bands, matched, palette, track: { series: { steps, stepMs } } } = this.plot;
    const [sampledMs, lost] = steps[step];
    const x = Math.round(this.xOf(step * stepMs));
    const width = Math.round(this.xOf((step + 1) * stepMs)) - x;
    const bar = width - (width > 5 ? 1 : 0);
    const scale = (this.bottom - this.top) / this.most;
    context.fillStyle = palette.gapStripes;
    if (!sampledMs) context.fillRect(x, this.top, width, this.bottom - this.top);
    context.globalAlpha = matched ? 0.4 : 1;
    let y = this.bottom;
    for (const [symbol, heights] of bands) {
      context.fillStyle = palette.ofProcess(symbol);
      context.fillRect(x, y -= heights[step] * scale, bar, heights[step] * scale);
    }
    context.globalAlpha = 1;
    context.fillStyle = palette.strongMatch;
    if (matched?.[step]) context.fillRect(x, this.bottom, bar, -Math.max(matched[step] * scale, 1));
    context.fillStyle = palette.danger;
    if (lost) context.fillRect(x, this.top - 6, Math.max(width, 1), 4);
  }

  /** @param {CanvasRenderingContext2D} context */
  drawSelection(context) {
    const { selection, palette } = this.plot;
    if (!selection) return;
    const [left, right] = selection.map((ms) => this.xOf(ms));
    const top = this.top - PLOT_TOP + 1;
    context.globalAlpha = 0.45;
    context.fillStyle = palette.panel;
    context.fillRect(AXIS_WIDTH, top, left - AXIS_WIDTH, this.bottom - top);
    context.fillRect(right, top, this.width - right, this.bottom - top);
    context.globalAlpha = 1;
    context.strokeStyle = palette.accent;
    context.lineWidth = 1.5;
    context.strokeRect(left, top, right - left, this.bottom - top);
  }

  /** @param {CanvasRenderingContext2D} context @param {Mark} mark */
  drawMark(context, mark) {
    const { palette } = this.plot;
    const [left, right] = this.placeOf(mark);
    context.fillStyle = mark.choose ? palette.text : palette.danger;
    context.fillRect(left, MARK_SIZE - 3, right - left, 2);
    context.fillRect(left, 0, MARK_SIZE, MARK_SIZE - 1);
    context.fillStyle = palette.panel;
    context.textAlign = 'center';
    context.fillText(mark.label, left + MARK_SIZE / 2, MARK_SIZE / 2);
  }
}
