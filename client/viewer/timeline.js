// The measure over time, stacked by process. Dragging, or the arrow keys, select a window.
/** @import { Measure, Profile } from './data.js' */
/** @import { Palette } from './palette.js' */
import { SIDE_NAMES } from './data.js';
import { clamp, element, hideTip, prepareCanvas, showTip, swatch } from './dom.js';
import { COLORED_PROCESSES, stripes } from './palette.js';
import { formatRate, formatValue, formatWindow, localTime, plural } from './units.js';

const AXIS_WIDTH = 64;
const AXIS_HEIGHT = 20;
const TOP = 8;
const TICK_SPACING = 110;
const DAY_MS = 86400e3;
const TICKS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 10e3, 15e3, 30e3, 60e3, 120e3,
  300e3, 600e3, 900e3, 1800e3, 3600e3, 7200e3, 10800e3, 21600e3, 43200e3];

/** A round number that is no less. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}

export class Timeline {
  canvas = element('canvas', 'timeline');
  /** @type {[number, number]} */
  range = [0, 0];
  /** The steps at which a selection began, and at which it ends. */
  anchor = 0;
  head = 0;
  isDragging = false;
  /** From the bottom up. -1 is all other processes. @type {Map<number, Float64Array>} */
  ratesByProcess = new Map();
  process = -1;
  peak = 0;
  top = 1;

  /**
   * @param {Profile} profile @param {Measure} measure @param {number} side @param {Palette} palette
   * @param {(range: [number, number]) => void} onSelect
   */
  constructor(profile, measure, side, palette, onSelect) {
    this.profile = profile;
    this.measure = measure;
    this.side = profile.sides[side];
    this.series = measure.series[side];
    this.name = profile.sides.length > 1 ? SIDE_NAMES[side] : '';
    this.palette = palette;
    this.onSelect = onSelect;
    this.stack(-1);

    const { canvas } = this;
    canvas.tabIndex = 0;
    canvas.ariaLabel = `Timeline ${this.name}: the arrow keys move the window, with Shift its end.`;
    canvas.addEventListener('pointerdown', (event) => this.startDrag(event));
    canvas.addEventListener('pointermove', (event) => this.move(event));
    canvas.addEventListener('lostpointercapture', () => this.endDrag());
    canvas.addEventListener('pointerleave', hideTip);
    canvas.addEventListener('keydown', (event) => this.press(event));
  }

  /** Finds each process's rate in each step. @param {number} process  the chosen one, or -1 */
  stack(process) {
    const { steps, starts, nodes, values } = this.series;
    const shown = process < 0 ? this.palette.processes.slice(0, COLORED_PROCESSES) : [process];
    this.process = process;
    this.ratesByProcess =
      new Map([...shown, -1].map((symbol) => [symbol, new Float64Array(steps.length)]));
    const sums = new Float64Array(this.profile.names.length);
    this.peak = 0;
    steps.forEach(([sampledMs], step) => {
      let rest = 0;
      for (let cell = starts[step]; cell < starts[step + 1]; cell++) {
        sums[this.profile.processes[nodes[cell]]] += values[cell];
        rest += values[cell];
      }
      // A sliver of a step with one sample in it would tower over the rest.
      const scale = 1000 / Math.max(sampledMs, this.series.stepMs / 2);
      this.peak = Math.max(this.peak, rest * scale);
      for (const [symbol, rates] of this.ratesByProcess) {
        rates[step] = (symbol < 0 ? rest : sums[symbol]) * scale;
        if (symbol < 0) continue;
        rest -= sums[symbol];
        sums[symbol] = 0;
      }
    });
  }

  /**
   * @param {[number, number]} range @param {number} process
   * @param {number} peak  of both sides, so that they share a scale
   */
  show(range, process, peak) {
    if (process !== this.process) this.stack(process);
    const unit = this.measure.unit === 'bytes' ? 1024 ** Math.floor(Math.log2(peak || 1) / 10) : 1;
    this.top = unit * roundUp((peak || (this.measure.isCpu ? 1e9 : 1)) / unit);
    this.range = range;
    this.draw();
  }

  /** @param {number} step  may have a fraction */
  xOf(step) {
    const { sinceMs, untilMs } = this.side;
    const share = Math.min((step * this.series.stepMs) / (untilMs - sinceMs || 1), 1);
    return AXIS_WIDTH + share * (this.canvas.clientWidth - AXIS_WIDTH);
  }

  /** @param {MouseEvent} event */
  stepAt({ offsetX }) {
    const step = Math.floor((offsetX - AXIS_WIDTH) / (this.xOf(1) - AXIS_WIDTH));
    return clamp(step, 0, this.series.steps.length - 1);
  }

  draw() {
    const { clientWidth, clientHeight } = this.canvas;
    const context = prepareCanvas(this.canvas, clientWidth, clientHeight);
    const bottom = clientHeight - AXIS_HEIGHT;
    context.font = '11px system-ui, sans-serif';
    this.drawScale(context, bottom);
    this.drawTicks(context, bottom);
    context.textAlign = 'left';
    context.fillText(this.name, 0, bottom + 13);
    const gap = stripes(context, ['transparent', this.palette.line]);
    this.series.steps.forEach((_, step) => this.drawStep(context, step, bottom, gap));

    if (this.range[1] - this.range[0] >= this.series.steps.length) return;
    const [left, right] = this.range.map((step) => this.xOf(step));
    context.globalAlpha = 0.6;
    context.fillStyle = this.palette.panel;
    context.fillRect(AXIS_WIDTH, 0, left - AXIS_WIDTH, bottom);
    context.fillRect(right, 0, clientWidth - right, bottom);
    context.globalAlpha = 1;
    context.strokeStyle = this.palette.accent;
    context.lineWidth = 1.5;
    context.strokeRect(left, 1, right - left, bottom - 1);
  }

  /** @param {CanvasRenderingContext2D} context @param {number} bottom */
  drawScale(context, bottom) {
    context.textAlign = 'right';
    for (const share of [0, 0.5, 1]) {
      const y = Math.round(bottom - share * (bottom - TOP));
      const rate = share * this.top;
      const cores = `${+(rate / 1e9).toPrecision(3)}${share < 1 ? '' : ' cores'}`;
      context.fillStyle = this.palette.line;
      context.fillRect(AXIS_WIDTH, y, this.canvas.clientWidth, 1);
      context.fillStyle = this.palette.faint;
      const label = this.measure.isCpu ? cores : `${formatValue(rate, this.measure.unit)}/s`;
      context.fillText(rate ? label.replace(/^1 cores/, '1 core') : '0', AXIS_WIDTH - 6, y);
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {number} bottom */
  drawTicks(context, bottom) {
    const { side, series, canvas: { clientWidth } } = this;
    const least = ((side.untilMs - side.sinceMs) * TICK_SPACING) / Math.max(clientWidth, 1);
    const tick = TICKS_MS.find((ms) => ms >= least) ?? Math.ceil(least / DAY_MS) * DAY_MS;
    const first = side.sinceMs + tick - (localTime(side, series, side.sinceMs).local % tick);
    context.textAlign = 'center';
    context.fillStyle = this.palette.faint;
    for (let ms = first; ms < side.untilMs; ms += tick) {
      const x = Math.round(this.xOf((ms - side.sinceMs) / series.stepMs));
      const { local, date, time } = localTime(side, series, ms);
      const label = local % DAY_MS && tick < DAY_MS
        ? time.slice(0, tick < 1e3 ? 12 : tick < 60e3 ? 8 : 5) : date;
      context.fillRect(x, bottom, 1, 4);
      if (x < clientWidth - 36) context.fillText(label, x, bottom + 13);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context @param {number} step @param {number} bottom
   * @param {CanvasPattern | string} gap
   */
  drawStep(context, step, bottom, gap) {
    const [sampledMs, lost] = this.series.steps[step];
    const x = Math.round(this.xOf(step));
    const width = Math.round(this.xOf(step + 1)) - x;
    if (!sampledMs) {
      context.fillStyle = gap;
      context.fillRect(x, TOP, width, bottom - TOP);
    }
    let y = bottom;
    for (const [symbol, rates] of this.ratesByProcess) {
      const height = (rates[step] / this.top) * (bottom - TOP);
      const isRest = symbol < 0 && this.process >= 0;
      context.fillStyle = isRest ? this.palette.quiet : this.palette.ofProcess(symbol);
      context.fillRect(x, y -= height, width - (width > 5 ? 1 : 0), height);
    }
    context.fillStyle = this.palette.danger;
    if (lost) context.fillRect(x, 1, width, 4);
  }

  /** @returns {[number, number]} */
  get span() {
    return [Math.min(this.anchor, this.head), Math.max(this.anchor, this.head) + 1];
  }

  /** @param {PointerEvent} event */
  startDrag(event) {
    if (event.button || !this.series.steps.length) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.isDragging = true;
    this.anchor = this.head = this.stepAt(event);
  }

  /** A click ends a selection, or where there is none selects one step. */
  endDrag() {
    if (!this.isDragging) return;
    const count = this.series.steps.length;
    this.isDragging = false;
    const clears = this.anchor === this.head && this.range[1] - this.range[0] < count;
    this.onSelect(clears ? [0, count] : this.span);
  }

  /** @param {PointerEvent} event */
  move(event) {
    if (!this.series.steps.length) return;
    const step = this.stepAt(event);
    if (!this.isDragging) return showTip(event, this.describe(step));
    if (step === this.head) return;
    this.head = step;
    this.range = this.span;
    this.draw();
    showTip(event, [element('b', '', formatWindow(this.side, this.series, this.range))]);
  }

  /** @param {number} step */
  describe(step) {
    const [sampledMs, lost] = this.series.steps[step];
    const lines = [element('b', '', formatWindow(this.side, this.series, [step, step + 1]))];
    for (const [symbol, rates] of [...this.ratesByProcess].reverse()) {
      if (!rates[step]) continue;
      lines.push(element('div', '', swatch(this.palette.ofProcess(symbol)),
        `${this.profile.names[symbol] ?? 'others'}: ${formatRate(rates[step], this.measure)}`));
    }
    if (!sampledMs) lines.push(element('div', 'faint', 'Nothing was sampled then'));
    if (lost) lines.push(element('div', 'danger', `${plural(lost, 'sample')} lost`));
    return lines;
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const count = this.series.steps.length;
    if (!direction || !count || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [first, end] = this.range;
    const stride = direction * (event.ctrlKey ? 1 : Math.max(Math.round(count / 40), 1));
    if (end - first === count) {
      this.onSelect(direction > 0 ? [0, stride] : [count + stride, count]);
    } else if (event.shiftKey) {
      this.onSelect([first, clamp(end + stride, first + 1, count)]);
    } else {
      const shift = clamp(stride, -first, count - end);
      this.onSelect([first + shift, end + shift]);
    }
  }
}
