// The table of functions.
/** @import { Palette } from './palette.js' */
/** @import { Tally } from './tally.js' */
import { AFTER, Kind } from './data.js';
import { describeAmount } from './describe.js';
import { byId, element, swatch } from './dom.js';
import { hasSamples, rowOf, valueAt } from './tally.js';
import { formatShare, plural } from './units.js';

/** Rows are slow to lay out, so further ones are added only as the reader scrolls. */
const ROWS_AT_ONCE = 50;

let addRows = () => {};

/** @typedef {'self' | 'total'} Order */

/**
 * @typedef {object} Listing
 * @property {Tally} tally
 * @property {Record<Order, Float64Array>} functions  the tally's
 * @property {Palette} palette
 * @property {Order} order
 * @property {Uint8Array | null} found  by symbol: what the search leaves
 * @property {number} pinned
 */

/** In a diff, by the size of the change, with noise last.
 * @param {Tally} tally @param {Float64Array} amount */
function importance(tally, amount) {
  if (!tally.isDiff) return amount[valueAt(AFTER)];
  const { before, after, isNoise } = tally.change(amount);
  return isNoise ? -1 / Math.abs(after - before) : Math.abs(after - before);
}

/** @param {Tally} tally @param {Float64Array} amount */
function figureCell(tally, amount) {
  const cell = element('td', 'figure');
  cell.title = describeAmount(tally, amount);
  if (tally.isDiff) {
    const change = tally.change(amount);
    const text = tally.formatChange(change, '');
    cell.append(change.isNoise ? `(${text})` : text);
    cell.classList.add(change.isNoise ? 'faint' : change.after > change.before ? 'grew' : 'shrank');
  } else {
    cell.append(formatShare(amount[valueAt(AFTER)], tally.all[valueAt(AFTER)]));
  }
  return cell;
}

/** @param {Listing} listing @param {number} symbol @param {number} bar  its length, from 0 to 1 */
function functionRow({ tally, functions, palette, pinned }, symbol, bar) {
  const { names, objects, objectOf } = tally.profile;
  const button = element('button', '', names[symbol]);
  const object = objects[objectOf[symbol]];
  button.title = `${names[symbol]}\n${object}`;
  button.ariaPressed = String(symbol === pinned);
  button.tabIndex = -1;
  if (!tally.isDiff) button.prepend(swatch(palette.ofSymbol(symbol)));
  if (!names[symbol].startsWith(`${object}+`)) button.append(element('span', 'faint', object));
  const row = element('tr', '', figureCell(tally, rowOf(functions.self, symbol)),
    figureCell(tally, rowOf(functions.total, symbol)), element('td', 'function', button));
  row.dataset.symbol = String(symbol);
  row.style.setProperty('--bar', `${100 * bar}%`);
  return row;
}

/** @param {Listing} listing */
export function showTable(listing) {
  const { tally, functions, order, found, pinned } = listing;
  /** @type {{ symbol: number, rank: number }[]} */
  const listed = [];
  for (const [symbol, kind] of tally.profile.kinds.entries()) {
    if (kind < Kind.PROCESS && hasSamples(functions.total, symbol) && (found?.[symbol] ?? true)) {
      listed.push({ symbol, rank: importance(tally, rowOf(functions[order], symbol)) });
    }
  }
  listed.sort((a, b) => b.rank - a.rank || a.symbol - b.symbol);

  const body = byId('rows');
  const focused = body.querySelector('tr:focus-within');
  const focusedSymbol = focused instanceof HTMLElement ? focused.dataset.symbol : undefined;
  const longest = Math.max(listed[0]?.rank, 0) || Infinity;
  addRows = () => body.append(...listed.slice(body.children.length, body.children.length + ROWS_AT_ONCE)
    .map(({ symbol, rank }) => functionRow(listing, symbol, Math.max(rank / longest, 0))));
  body.replaceChildren();
  const wanted = Math.max(listed.findIndex(({ symbol }) => symbol === pinned), innerHeight / 20);
  for (let count = 0; count <= wanted; count += ROWS_AT_ONCE) addRows();
  // One row is a stop for Tab; the arrow keys reach the others.
  const stop = body.querySelector(`[data-symbol="${focusedSymbol ?? pinned}"] button`)
    ?? body.querySelector('button');
  if (stop instanceof HTMLElement) {
    stop.tabIndex = 0;
    if (focused) stop.focus();
  }
  for (const name of ['self', 'total']) {
    byId(`by-${name}`).closest('th')?.setAttribute('aria-sort', name === order ? 'descending' : 'none');
  }
  byId('listed').textContent = plural(listed.length, 'function');
}

/** @param {(symbol: number) => void} onPin @param {(order: Order) => void} onOrder */
export function watchTable(onPin, onOrder) {
  /** @param {Event} event */
  const rowAt = (event) => /** @type {HTMLElement} */ (event.target).closest('tr');
  const panel = byId('functions');
  panel.addEventListener('scroll', () => {
    if (panel.scrollHeight - panel.scrollTop < 1.5 * panel.clientHeight) addRows();
  });
  byId('by-self').addEventListener('click', () => onOrder('self'));
  byId('by-total').addEventListener('click', () => onOrder('total'));
  byId('rows').addEventListener('click', (event) => onPin(Number(rowAt(event)?.dataset.symbol ?? -1)));
  byId('rows').addEventListener('keydown', (event) => {
    const row = rowAt(event);
    const next = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.querySelector('button')?.focus();
  });
}
