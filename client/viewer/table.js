// The table of functions.
/** @import { Palette } from './palette.js' */
/** @import { Tally } from './tally.js' */
import { AFTER, Kind } from './data.js';
import { describeAmount } from './describe.js';
import { byId, element, swatch } from './dom.js';
import { ORDERS } from './state.js';
import { hasSamples, rowOf, valueAt } from './tally.js';
import { formatShare, formatValue, plural, rateUnit } from './units.js';

/** Rows are slow to lay out, so further ones are added only as the reader scrolls. */
const ROWS_AT_ONCE = 50;

let addRows = () => {};

/** @typedef {'own' | 'self' | 'total'} Order */

/**
 * @typedef {object} Listing
 * @property {Tally} tally
 * @property {Record<Order, Float64Array>} functions  the tally's
 * @property {Palette} palette
 * @property {Order | null} order  if the reader chose one
 * @property {number[]} culprits  symbols, that lead a diff unless the reader chose an order
 * @property {Uint8Array | null} found  by symbol: what the search leaves
 * @property {number} pinned
 */

/** The first is the usual order. Innermost frames explain neither a change nor a wait.
 * @param {Tally} tally @returns {Order[]} */
function columnsOf({ isDiff, measure }) {
  return isDiff || measure.isWait ? ORDERS : ['self', 'total'];
}

/** What the figures are. @param {Tally} tally */
function tableCaption(tally) {
  const { isDiff, measure, profile, name, outer, all } = tally;
  const whole = `${name} (${formatValue(all[valueAt(AFTER)], measure.unit)})`;
  if (!isDiff && !measure.isWait) return `Shares of ${whole}.`;
  const unit = profile.shares ? `share of ${(outer ?? tally).name}` : rateUnit(measure) || 'rate';
  return (isDiff ? `Change in ${unit}${name === 'all' ? '' : `, within ${name}`}.` : `Time within ${whole}.`)
    + ' Own is Self plus the library and kernel code below it.';
}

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
    const text = tally.formatChange(change, true);
    cell.append(change.isNoise ? `(${text})` : text);
    cell.classList.add(rateUnit(tally.measure) ? 'change' : 'rate');
    cell.classList.add(change.isNoise ? 'faint' : change.after > change.before ? 'grew' : 'shrank');
  } else if (tally.measure.isWait) {
    cell.append(formatValue(amount[valueAt(AFTER)], tally.measure.unit));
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
  const figures = columnsOf(tally).map((column) => figureCell(tally, rowOf(functions[column], symbol)));
  const row = element('tr', '', ...figures, element('td', 'function', button));
  row.dataset.symbol = String(symbol);
  row.style.setProperty('--bar', `${100 * bar}%`);
  return row;
}

/** @param {Listing} listing @param {Order} order */
function rankFunctions({ tally, functions, found, culprits, order: chosen }, order) {
  const leading = chosen || !tally.isDiff ? []
    : culprits.filter((symbol) => !tally.change(rowOf(functions.total, symbol)).isNoise).reverse();
  const listed = [];
  for (const [symbol, kind] of tally.profile.kinds.entries()) {
    if (kind < Kind.PROCESS && hasSamples(functions.total, symbol) && (found?.[symbol] ?? true)) {
      const [rank, total] = [functions[order], functions.total].map((amounts) =>
        importance(tally, rowOf(amounts, symbol)));
      listed.push({ symbol, lead: leading.indexOf(symbol), rank, total });
    }
  }
  return listed.sort((a, b) => b.lead - a.lead
    || b.rank - a.rank || b.total - a.total || a.symbol - b.symbol);
}

/** @param {Listing} listing */
export function showTable(listing) {
  const { tally, pinned } = listing;
  const columns = columnsOf(tally);
  const order = columns.find((column) => column === listing.order) ?? columns[0];
  const listed = rankFunctions(listing, order);

  const body = byId('rows');
  const focused = body.querySelector('tr:focus-within');
  const focusedSymbol = focused instanceof HTMLElement ? focused.dataset.symbol : undefined;
  const longest = listed.reduce((most, { rank }) => Math.max(most, rank), 0) || Infinity;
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
  for (const column of ORDERS) {
    const heading = /** @type {HTMLElement} */ (byId(`by-${column}`).parentElement);
    heading.hidden = !columns.includes(column);
    heading.ariaSort = column === order ? 'descending' : 'none';
  }
  byId('caption').textContent = tableCaption(tally);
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
  for (const order of ORDERS) byId(`by-${order}`).addEventListener('click', () => onOrder(order));
  byId('rows').addEventListener('click', (event) => onPin(Number(rowAt(event)?.dataset.symbol ?? -1)));
  byId('rows').addEventListener('keydown', (event) => {
    const row = rowAt(event);
    const next = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.querySelector('button')?.focus();
  });
}
