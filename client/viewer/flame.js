// The flame graph. Its canvas is as tall as the view, however deep the stacks are.
/** @import { Frame } from './frame.js' */
/** @import { Palette } from './palette.js' */
import { Kind, nameOf } from './data.js';
import { describeFrame } from './describe.js';
import { byId, element, hideTip, prepareCanvas, showTip } from './dom.js';
import { stripes } from './palette.js';

const ROW = 18;
const BOX_WIDTH_MIN = 0.5;
const LABEL_WIDTH_MIN = 26;
const PICTURE_ROWS_MAX = 40;

/** @typedef {{ frame: Frame, x: number, width: number }} Box */

/**
 * @typedef {object} Scene
 * @property {Frame} zoom
 * @property {Palette} palette
 * @property {Uint8Array | null} matches  by symbol
 */

/** The boxes of each depth, from left to right. @param {Frame} zoom @param {number} width */
function layOut(zoom, width) {
  if (!zoom.size) return [];
  const lineage = zoom.lineage();
  /** @type {Box[][]} */
  const rows = [lineage[0]?.parent ?? zoom, ...lineage].map((frame) => [{ frame, x: 0, width }]);
  for (const row of rows) {
    if (row[0].frame.depth < zoom.depth) continue;
    const below = [];
    for (const box of row) {
      let { x } = box;
      for (const frame of box.frame.children) {
        const size = (frame.size / zoom.size) * width;
        if (size < BOX_WIDTH_MIN) break;
        below.push({ frame, x, width: size });
        x += size;
      }
    }
    if (below.length) rows.push(below);
  }
  return rows;
}

/** @param {CanvasRenderingContext2D} context @param {string} name @param {number} room */
function shorten(context, name, room) {
  let text = name.slice(0, room / 3);
  let { width } = context.measureText(text);
  if (text === name && width <= room) return text;
  do {
    text = text.slice(0, Math.min(text.length - 1, (text.length * room) / width));
    ({ width } = context.measureText(`${text}…`));
  } while (text && width > room);
  return text.length > 1 ? `${text}…` : '';
}

export class Flame {
  view = byId('flame');
  canvas = /** @type {HTMLCanvasElement} */ (byId('flame-canvas'));
  /** @type {Scene | null} */
  scene = null;
  /** @type {Box[][]} */
  rows = [];
  /** @type {Frame | null} */
  cursor = null;

  /** @param {(frame: Frame) => void} onZoom */
  constructor(onZoom) {
    this.onZoom = onZoom;
    this.view.addEventListener('scroll', () => this.draw());
    this.view.addEventListener('keydown', (event) => this.press(event));
    this.view.addEventListener('focus', (event) =>
      this.view.classList.toggle('pointing', Boolean(event.relatedTarget)));
    this.view.addEventListener('blur', () => this.view.classList.remove('pointing'));
    this.canvas.addEventListener('pointermove', (event) => this.hover(event));
    this.canvas.addEventListener('pointerleave', () => {
      hideTip();
      this.view.classList.remove('pointing');
    });
    this.canvas.addEventListener('click', (event) => {
      const frame = this.frameAt(event);
      hideTip();
      this.point(frame);
      if (frame) onZoom(frame);
    });
  }

  /** @param {Scene} scene */
  show(scene) {
    const moved = String(scene.zoom.path()) !== String(this.scene?.zoom.path());
    const kept = this.cursor?.tally === scene.zoom.tally && !moved;
    this.scene = scene;
    this.rows = layOut(scene.zoom, this.view.clientWidth);
    byId('flame-height').style.height = `${this.rows.length * ROW}px`;
    if (moved) this.view.scrollTop = (scene.zoom.depth - 4) * ROW;
    this.draw();
    this.point(kept && this.boxOf(this.cursor) ? this.cursor : scene.zoom);
  }

  draw() {
    if (!this.scene) return;
    const { clientWidth, clientHeight, scrollTop } = this.view;
    const context = prepareCanvas(this.canvas, clientWidth, clientHeight);
    this.canvas.style.height = `${clientHeight}px`;
    this.canvas.style.marginBottom = `${-clientHeight}px`;
    const first = Math.floor(scrollTop / ROW);
    this.drawRows(context, this.scene, this.rows.slice(first, first + clientHeight / ROW + 2), scrollTop);
  }

  /** The graph on a canvas of its own, from the row at the top of the view. @param {number} width */
  picture(width) {
    const first = Math.floor(this.view.scrollTop / ROW);
    const rows = (this.scene ? layOut(this.scene.zoom, width) : []).slice(first, first + PICTURE_ROWS_MAX);
    const canvas = element('canvas', '');
    const context = prepareCanvas(canvas, width, Math.max(rows.length, 1) * ROW);
    if (this.scene) this.drawRows(context, this.scene, rows, first * ROW);
    return canvas;
  }

  /**
   * @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Box[][]} rows
   * @param {number} top
   */
  drawRows(context, scene, rows, top) {
    const striped = stripes(context, scene.palette.markColors);
    for (const box of rows.flat()) this.drawBox(context, scene, box, box.frame.depth * ROW - top, striped);
  }

  /**
   * @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Box} box
   * @param {number} y @param {CanvasPattern | string} striped
   */
  drawBox(context, { zoom, palette, matches }, { frame, x, width }, y, striped) {
    const { tally, symbol } = frame;
    const isMatch = matches?.[symbol];
    if (tally.profile.kinds[symbol] === Kind.MARK && !isMatch) context.fillStyle = striped;
    else if (tally.isDiff) context.fillStyle = palette.ofChange(tally.change(frame.amount));
    else context.fillStyle = isMatch ? palette.match : palette.ofSymbol(symbol);
    const isDimmed = !isMatch && (matches || frame.depth < zoom.depth);
    context.globalAlpha = isDimmed ? 0.38 : 1;
    context.fillRect(x, y, width - (width > 3 ? 1 : 0), ROW - 1);
    if (isMatch && tally.isDiff) {
      context.fillStyle = palette.match;
      context.fillRect(x, y + ROW - 4, width, 3);
    }
    if (width < LABEL_WIDTH_MIN) return;
    context.globalAlpha = isDimmed ? 0.7 : 1;
    context.fillStyle = palette.text;
    context.fillText(shorten(context, nameOf(tally.profile, symbol), width - 7), x + 4, y + ROW / 2);
  }

  /** @param {Frame | null} frame */
  boxOf(frame) {
    return frame && this.rows[frame.depth]?.find((box) => box.frame === frame);
  }

  /** @param {MouseEvent} event */
  frameAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.view.scrollTop) / ROW)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.frame ?? null;
  }

  /** Moves the outline and the status line. @param {Frame | null} frame */
  point(frame) {
    const box = this.boxOf(frame);
    const outline = byId('cursor');
    outline.hidden = !box;
    if (!box) {
      if (!this.rows.length) byId('status').replaceChildren();
      return;
    }
    this.cursor = box.frame;
    Object.assign(outline.style, {
      left: `${box.x}px`, top: `${box.frame.depth * ROW}px`, width: `${Math.max(box.width - 1, 2)}px`,
    });
    const { name, place, figures } = describeFrame(box.frame);
    byId('status').replaceChildren(
      element('b', 'name', name), element('span', 'place', place), element('span', 'figures', figures));
  }

  /** @param {PointerEvent} event */
  hover(event) {
    const frame = this.frameAt(event);
    this.canvas.style.cursor = frame ? 'pointer' : '';
    this.view.classList.toggle('pointing', Boolean(frame));
    this.point(frame);
    if (!frame) return hideTip();
    const { name, place, figures } = describeFrame(frame);
    showTip(event, [element('b', '', name), element('div', 'faint', place), element('div', '', figures)]);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { cursor, scene } = this;
    if (!cursor || !scene || event.ctrlKey || event.metaKey || event.altKey) return;
    const row = this.rows[cursor.depth] ?? [];
    const index = row.findIndex((box) => box.frame === cursor);
    /** @type {Record<string, Frame | null | undefined>} */
    const moves = {
      ArrowUp: cursor.parent,
      ArrowDown: cursor.depth < scene.zoom.depth ? this.rows[cursor.depth + 1][0].frame
        : cursor.children[0],
      ArrowLeft: row[index - 1]?.frame,
      ArrowRight: row[index + 1]?.frame,
    };
    if (event.key in moves) this.reveal(moves[event.key] ?? cursor);
    else if (event.key === 'Enter') this.onZoom(cursor);
    else if (event.key === 'Backspace') this.onZoom(scene.zoom.parent ?? scene.zoom);
    else return;
    event.preventDefault();
  }

  /** @param {Frame} frame */
  reveal(frame) {
    if (!this.boxOf(frame)) return;
    this.view.classList.add('pointing');
    this.point(frame);
    hideTip();
    byId('cursor').scrollIntoView({ block: 'nearest' });
  }

  /** Goes round the matches that are drawn, the widest first. @param {1 | -1} direction */
  nextMatch(direction) {
    const found = this.rows.flat().filter((box) => this.scene?.matches?.[box.frame.symbol])
      .sort((a, b) => b.width - a.width).map((box) => box.frame);
    const index = found.findIndex((frame) => frame === this.cursor);
    this.view.focus();
    if (found.length) this.reveal(found[(index + direction + found.length) % found.length]);
  }
}
