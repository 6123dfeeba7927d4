// Saves what is on the screen as a PNG file, for places that take no HTML.
/** @import { Palette } from './palette.js' */
import { byId, element, prepareCanvas } from './dom.js';

const PADDING = 16;
const LINE = 18;

/** @param {string} id */
function textsIn(id) {
  return [...byId(id).children].map((child) =>
    [...child.childNodes].map((part) => part.textContent).join(' ').trim());
}

/** @param {HTMLCanvasElement[]} graphs @param {Palette} palette */
export function savePicture(graphs, palette) {
  const lines = [...textsIn('windows'), textsIn('figures').join(' · '), ...textsIn('notes')];
  const width = Math.max(...graphs.map((graph) => graph.clientWidth)) + 2 * PADDING;
  const top = 2 * PADDING + (lines.length + 1) * LINE;
  const height = graphs.reduce((sum, graph) => sum + graph.clientHeight + PADDING, top);
  const canvas = element('canvas', '');
  const context = prepareCanvas(canvas, width, height);
  context.fillStyle = palette.panel;
  context.fillRect(0, 0, width, height);
  context.fillStyle = palette.faint;
  lines.forEach((line, i) =>
    context.fillText(line, PADDING, PADDING + (i + 1.7) * LINE, width - 2 * PADDING));
  context.fillStyle = palette.text;
  context.font = '600 17px system-ui, sans-serif';
  context.fillText(byId('title').textContent, PADDING, PADDING + LINE / 2);
  let y = top;
  for (const graph of graphs) {
    context.drawImage(graph, PADDING, y, width - 2 * PADDING, graph.clientHeight);
    y += graph.clientHeight + PADDING;
  }
  Object.assign(element('a', ''), { href: canvas.toDataURL(), download: 'perfd.png' }).click();
}
