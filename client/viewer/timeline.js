// One chart on the page. Dragging, or the arrow keys, select a window.
/** @import { Plot } from './chart.js' */
/** @import { Profile, Span, StepRange } from './data.js' */
import { Chart, MARK_SIZE } from './chart.js';
import { spanOf, stepsOf } from './data.js';
import { clamp, element, hideTip, showTip, swatch } from './dom.js';
import { formatWindow, plural } from './units.js';

export class Timeline {
  canvas = element('canvas', 'timeline');
  /** The steps at which a drag began, and at which it is. @type {[number, number] | null} */
  drag = null;

  /**
   * @param {Profile} profile @param {Plot} plot
   * @param {(span: Span | null, gesture?: string) => void} onSelect
   */
  constructor(profile, plot, onSelect) {
    this.profile = profile;
    this.plot = plot;
    this.series = plot.track.series;
    this.onSelect = onSelect;

    const { canvas } = this;
    canvas.tabIndex = 0;
    canvas.ariaLabel = `Timeline of ${plot.track.name}: the arrow keys move the window, with Shift its end.`;
    canvas.addEventListener('pointerdown', (event) => this.startDrag(event));
    canvas.addEventListener('pointermove', (event) => this.move(event));
    canvas.addEventListener('pointerup', (event) => this.endDrag(event));
    canvas.addEventListener('pointercancel', () => this.cancelDrag()); // the finger scrolls the page
    canvas.addEventListener('pointerleave', hideTip);
    canvas.addEventListener('keydown', (event) => this.press(event));
  }

  /** @param {number} width */
  chart(width = this.canvas.clientWidth) {
    return new Chart({ ...this.plot, selection: this.dragged ?? this.plot.selection }, width,
      this.canvas.clientHeight);
  }

  draw() {
    this.chart().draw(this.canvas);
  }

  get dragged() {
    return this.drag && spanOf(this.series, [Math.min(...this.drag), Math.max(...this.drag) + 1]);
  }

  /** @param {MouseEvent} event */
  stepAt({ offsetX }) {
    const { stepMs, steps } = this.series;
    return clamp(Math.floor(this.chart().msAt(offsetX) / stepMs), 0, steps.length - 1);
  }

  /** @param {MouseEvent} event */
  markAt({ offsetX, offsetY }) {
    const chart = this.chart();
    const under = this.plot.marks.filter((mark) => {
      const [left, right] = chart.placeOf(mark);
      return offsetY < MARK_SIZE && offsetX >= left && offsetX < right;
    });
    return under.find((mark) => offsetX < chart.placeOf(mark)[0] + MARK_SIZE) ?? under.at(0);
  }

  /** @param {PointerEvent} event */
  startDrag(event) {
    if (event.button || !this.series.steps.length) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.drag = [this.stepAt(event), this.stepAt(event)];
  }

  cancelDrag() {
    this.drag = null;
    hideTip();
    this.draw();
  }

  /** A click opens a mark, or ends a selection, or where there is none selects one step.
   * @param {PointerEvent} event */
  endDrag(event) {
    const { drag, dragged } = this;
    if (!drag) return;
    this.cancelDrag();
    const isClick = drag[0] === drag[1];
    const choose = isClick && this.markAt(event)?.choose;
    if (choose) choose();
    else this.onSelect(isClick && this.plot.selection ? null : dragged);
  }

  /** @param {PointerEvent} event */
  move(event) {
    if (!this.series.steps.length) return;
    const step = this.stepAt(event);
    const mark = this.markAt(event);
    if (!this.drag) return showTip(event, mark ? [element('b', '', mark.text)] : this.describe(step));
    if (step === this.drag[1]) return;
    this.drag[1] = step;
    this.draw();
    showTip(event, [element('b', '', formatWindow(this.plot.side, this.series, this.dragged ?? [0, 0]))]);
  }

  /** @param {number} step */
  describe(step) {
    const { side, track, bands, matched, palette } = this.plot;
    const [sampledMs, lost] = this.series.steps[step];
    const lines = [element('b', '', formatWindow(side, this.series, spanOf(this.series, [step, step + 1])))];
    /** @param {string} color @param {string} name @param {number} height */
    const add = (color, name, height) =>
      lines.push(element('div', '', swatch(color), `${name}: ${track.format(height)}`));
    for (const [symbol, heights] of [...bands].reverse()) {
      const name = this.profile.names[symbol] ?? 'others';
      if (heights[step]) add(palette.ofProcess(symbol), name, heights[step]);
    }
    if (matched) add(palette.strongMatch, 'matches', matched[step]);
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
    const [first, end] = stepsOf(this.series, this.plot.selection);
    const stride = direction * (event.ctrlKey ? 1 : Math.max(Math.round(count / 40), 1));
    const shift = clamp(stride, -first, count - end);
    /** @type {StepRange} */
    let range = [first + shift, end + shift];
    if (end - first === count) range = direction > 0 ? [0, stride] : [count + stride, count];
    else if (event.shiftKey) range = [first, clamp(end + stride, first + 1, count)];
    this.onSelect(spanOf(this.series, range), 'arrows');
  }
}
