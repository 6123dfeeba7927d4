// Saves the view as a PNG file, for places that take no HTML.
/** @import { Flame } from './flame.js' */
/** @import { Palette } from './palette.js' */
import { byId, element, prepareCanvas } from './dom.js';

const PADDING = 16;
const LINE = 18;

/** @param {string} id */
function textsIn(id) {
  return [...byId(id).children].map((child) =>
    [...child.childNodes].map((part) => part.textContent).join(' ').trim());
}

/** A copy of the swatches and names in an element.
 * @param {CanvasRenderingContext2D} context @param {Palette} palette @param {string} id @param {number} y */
function drawKey(context, palette, id, y) {
  let x = PADDING;
  for (const entry of byId(id).children) {
    context.fillStyle = entry.querySelector('i')?.style.backgroundColor ?? '';
    context.fillRect(x, y - 5, 9, 9);
    context.fillStyle = palette.faint;
    context.fillText(entry.textContent, x + 14, y);
    x += context.measureText(entry.textContent).width + 28;
  }
}

/** @param {Flame} flame @param {Palette} palette */
export function savePicture(flame, palette) {
  const lines = [...textsIn('windows'), textsIn('figures').join(' · '), ...textsIn('notes')];
  const timelines = byId('timelines').getBoundingClientRect();
  const graph = flame.picture(timelines.width);
  const timelinesTop = PADDING + (lines.length + 3) * LINE;
  const graphTop = timelinesTop + timelines.height + PADDING / 2;
  const graphBottom = graphTop + graph.height / devicePixelRatio;

  const canvas = element('canvas', '');
  const context = prepareCanvas(canvas, timelines.width + 2 * PADDING, graphBottom + 2 * PADDING);
  context.fillStyle = palette.panel;
  context.fillRect(0, 0, canvas.width / devicePixelRatio, canvas.height / devicePixelRatio);
  context.fillStyle = palette.faint;
  lines.forEach((line, i) => context.fillText(line, PADDING, PADDING + (i + 1.7) * LINE, timelines.width));
  drawKey(context, palette, 'process-key', timelinesTop - LINE / 2);
  for (const timeline of byId('timelines').querySelectorAll('canvas')) {
    const { left, width, height } = timeline.getBoundingClientRect();
    context.drawImage(timeline, PADDING + left - timelines.left, timelinesTop, width, height);
  }
  context.drawImage(graph, PADDING, graphTop, timelines.width, graphBottom - graphTop);
  drawKey(context, palette, 'legend', graphBottom + PADDING);
  context.fillStyle = palette.text;
  context.font = '600 17px system-ui, sans-serif';
  context.fillText(byId('title').textContent, PADDING, PADDING + LINE / 2);
  Object.assign(element('a', ''), { href: canvas.toDataURL(), download: 'perfd.png' }).click();
}
