// The flame graph. Its canvas is as tall as the view, however deep the stacks are.
/** @import { Frame } from './frame.js' */
/** @import { Palette } from './palette.js' */
/** @import { Tally } from './tally.js' */
import { Kind } from './data.js';
import { describeFrame } from './describe.js';
import { byId, element, hideTip, prepareCanvas, showTip } from './dom.js';

const ROW = 18;
const BOX_WIDTH_MIN = 0.5;
const LABEL_WIDTH_MIN = 26;
const PICTURE_ROWS_MAX = 40;

/** @typedef {{ frame: Frame, x: number, width: number }} Box */
/** @typedef {Box & { row: number }} PlacedBox */

/**
 * @typedef {object} Scene
 * @property {Frame} zoom
 * @property {Frame} [callers]  drawn upwards from `zoom`, which is then a root
 * @property {Tally} scope  of the stacks that come through `zoom`
 * @property {Palette} palette
 * @property {Uint8Array} [matches]  by symbol
 */

/** The boxes of each depth, from left to right. @param {Frame} zoom @param {number} width */
function layOutTree(zoom, width) {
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

/** @param {Scene} scene @param {number} width @returns {PlacedBox[][]} */
function layOut({ zoom, callers }, width) {
  const above = callers ? layOutTree(callers, width).slice(1).reverse() : [];
  return [...above, ...layOutTree(zoom, width)].map((boxes, row) => boxes.map((box) => ({ ...box, row })));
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
  /** @type {PlacedBox[][]} */
  rows = [];
  /** What the status line is about. @type {PlacedBox | undefined} */
  cursor;
  /** Where the cursor goes back to when the mouse leaves. @type {Frame | undefined} */
  found;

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
      this.point(this.boxOf(this.found));
    });
    this.canvas.addEventListener('click', (event) => {
      const box = this.boxAt(event);
      hideTip();
      if (box) onZoom(box.frame);
    });
  }

  /** @param {Scene} scene */
  show(scene) {
    const last = this.scene;
    /** @param {Scene | null} each */
    const place = (each) => String([each?.zoom.symbol, each?.zoom.path()]);
    const moved = place(scene) !== place(last);
    const { clientWidth, clientHeight } = this.view;
    this.scene = scene;
    this.rows = layOut(scene, clientWidth);
    byId('flame-height').style.height = `${this.rows.length * ROW}px`;
    const zoom = this.boxOf(scene.zoom);
    if (moved || scene.callers !== last?.callers) {
      this.view.scrollTop = (zoom?.row ?? 0) * ROW - (scene.callers ? clientHeight / 2 : 4 * ROW);
    }
    if (moved || scene.matches !== last?.matches || !this.boxOf(this.found)) this.found = scene.zoom;
    if (scene.matches !== last?.matches && !scene.callers) this.findWidestMatch(scene);
    this.draw();
    this.point(this.boxOf(this.found));
  }

  /** Scrolls to it, if it is out of view. @param {Scene} scene */
  findWidestMatch({ matches, zoom }) {
    const [box] = this.rows.slice(zoom.depth).flat().filter(({ frame }) => matches?.[frame.symbol])
      .sort((a, b) => b.width - a.width);
    if (!box) return;
    const { scrollTop, clientHeight } = this.view;
    const y = box.row * ROW;
    if (y < scrollTop || y + ROW > scrollTop + clientHeight) this.view.scrollTop = y - clientHeight / 2;
    this.found = box.frame;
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

  /** On a canvas of its own, from the top of the view, with the cursor's frame outlined.
   * @param {number} width */
  picture(width) {
    const { scene, cursor } = this;
    const first = Math.floor(this.view.scrollTop / ROW);
    const count = Math.max(PICTURE_ROWS_MAX, this.view.clientHeight / ROW + 1);
    const rows = (scene ? layOut(scene, width) : []).slice(first, first + count);
    const canvas = element('canvas', '');
    const context = prepareCanvas(canvas, width, Math.max(rows.length, 1) * ROW);
    if (!scene) return canvas;
    this.drawRows(context, scene, rows, first * ROW);
    const box = rows.flat().find(({ frame }) => frame === cursor?.frame);
    context.globalAlpha = 1;
    context.strokeStyle = scene.palette.text;
    if (box) context.strokeRect(box.x + 0.5, (box.row - first) * ROW + 0.5, box.width - 2, ROW - 2);
    return canvas;
  }

  /**
   * @param {CanvasRenderingContext2D} context @param {Scene} scene @param {PlacedBox[][]} rows
   * @param {number} top
   */
  drawRows(context, scene, rows, top) {
    for (const box of rows.flat()) this.drawBox(context, scene, box, box.row * ROW - top);
  }

  /** @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Box} box @param {number} y */
  drawBox(context, { zoom, callers, palette, matches }, { frame, x, width }, y) {
    const { tally, symbol } = frame;
    const isMatch = matches?.[symbol] || (callers && frame === zoom);
    if (tally.profile.kinds[symbol] === Kind.MARK && !isMatch) context.fillStyle = palette.markStripes;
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
    context.fillText(shorten(context, frame.name, width - 7), x + 4, y + ROW / 2);
  }

  /** @param {Frame | undefined} frame */
  boxOf(frame) {
    return this.rows.flat().find((box) => box.frame === frame);
  }

  /** @param {MouseEvent} event */
  boxAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.view.scrollTop) / ROW)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width);
  }

  /** Shares are of the zoomed frame, for what lies within it. @param {Frame} frame */
  describe(frame) {
    const { scene } = this;
    return describeFrame(frame, scene && frame.depth > scene.zoom.depth ? scene.scope : frame.tally);
  }

  /** Moves the outline and the status line. @param {PlacedBox | undefined} box */
  point(box) {
    const outline = byId('cursor');
    outline.hidden = !box;
    if (!box) {
      if (!this.rows.length) byId('status').replaceChildren();
      return;
    }
    this.cursor = box;
    Object.assign(outline.style, {
      left: `${box.x}px`, top: `${box.row * ROW}px`, width: `${Math.max(box.width - 1, 2)}px`,
    });
    const { name, place, figures } = this.describe(box.frame);
    byId('status').replaceChildren(
      element('b', 'name', name), element('span', 'place', place), element('span', 'figures', figures));
  }

  /** @param {PointerEvent} event */
  hover(event) {
    const box = this.boxAt(event);
    this.canvas.style.cursor = box ? 'pointer' : '';
    this.view.classList.toggle('pointing', Boolean(box));
    this.point(box);
    if (!box) return hideTip();
    const { name, place, figures } = this.describe(box.frame);
    showTip(event, [element('b', '', name), element('div', 'faint', place), element('div', '', figures)]);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { cursor, scene } = this;
    if (!cursor || !scene || event.ctrlKey || event.metaKey || event.altKey) return;
    const row = this.rows[cursor.row] ?? [];
    /** The first that touches the cursor. @param {PlacedBox[] | undefined} boxes */
    const touching = (boxes) => boxes?.find(({ x, width }) =>
      Math.min(x + width, cursor.x + cursor.width) - Math.max(x, cursor.x) > BOX_WIDTH_MIN / 2);
    /** @type {Record<string, PlacedBox | undefined>} */
    const moves = {
      ArrowUp: touching(this.rows[cursor.row - 1]),
      ArrowDown: touching(this.rows[cursor.row + 1]),
      ArrowLeft: row[row.indexOf(cursor) - 1],
      ArrowRight: row[row.indexOf(cursor) + 1],
    };
    if (event.key in moves) this.reveal((moves[event.key] ?? cursor).frame);
    else if (event.key === 'Enter') this.onZoom(cursor.frame);
    else if (event.key === 'Backspace') this.onZoom(scene.zoom.parent ?? scene.zoom);
    else return;
    event.preventDefault();
  }

  /** @param {Frame} frame */
  reveal(frame) {
    const box = this.boxOf(frame);
    if (!box) return;
    this.found = frame;
    this.view.classList.add('pointing');
    this.point(box);
    hideTip();
    byId('cursor').scrollIntoView({ block: 'nearest' });
  }
}
