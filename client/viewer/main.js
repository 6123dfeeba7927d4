// Loads the profile, and wires the controls and the keys to the viewer.
import { loadProfile } from './data.js';
import { byId, element, hideTip } from './dom.js';
import { savePicture } from './picture.js';
import { parseState, wholeRanges } from './state.js';
import { watchTable } from './table.js';
import { Viewer } from './viewer.js';

/** @param {string} id @param {string} type @param {(value: string) => void} handle */
function on(id, type, handle) {
  const control = /** @type {HTMLInputElement} */ (byId(id));
  control.addEventListener(type, () => handle(control.value));
}

/** @param {Viewer} viewer */
function watchControls(viewer) {
  const { profile } = viewer;
  byId('measure').append(...profile.measures.map(({ name }, id) => new Option(name, `${id}`)));
  document.body.classList.toggle('diff', profile.sides.length > 1);
  byId('measure').hidden = profile.measures.length < 2;
  on('measure', 'change', (id) => viewer.update({ measure: +id, ranges: wholeRanges(profile, +id) }));
  on('process', 'change', (symbol) => viewer.chooseProcess(+symbol));
  on('search', 'input', (search) => viewer.update({ search, pinned: -1 }));
  on('invert', 'click', () => viewer.update({ inverted: !viewer.state.inverted, zoom: [] }));
  on('reset', 'click', () => viewer.update(parseState(profile, '')));
  on('help', 'click', () => /** @type {HTMLDialogElement} */ (byId('keys')).showModal());
  on('theme', 'click', () => {
    viewer.isDark = !viewer.isDark;
    viewer.update();
  });
  on('save', 'click', () => savePicture(viewer.flame, viewer.palette(viewer.state.measure, viewer.isDark)));
  watchTable((symbol) => viewer.update({ pinned: symbol === viewer.state.pinned ? -1 : symbol }),
    (order) => viewer.update({ order }));
  addEventListener('hashchange', () => viewer.update(parseState(profile, location.hash)));
}

/** @param {Viewer} viewer */
function watchKeys(viewer) {
  /** @param {string} id */
  const click = (id) => () => byId(id).click();
  /** @param {string} id */
  const focus = (id) => () => byId(id).focus();
  /** @type {Record<string, () => void>} */
  const shortcuts = {
    '/': focus('search'),
    '?': click('help'),
    0: click('reset'),
    d: click('theme'),
    f: focus('flame'),
    i: click('invert'),
    n: () => viewer.flame.nextMatch(1),
    N: () => viewer.flame.nextMatch(-1),
    p: focus('process'),
    s: click('save'),
    t: () => byId('timelines').querySelector('canvas')?.focus(),
    Escape: () => viewer.stepBack(),
  };
  /** @type {Record<string, () => void>} */
  const whileTyping = {
    Enter: shortcuts.n,
    Escape: () => {
      viewer.update({ search: '' });
      byId('flame').focus();
    },
  };
  addEventListener('keydown', (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || byId('keys').matches('[open]')) return;
    // In a list, letters pick an entry.
    if (event.target instanceof HTMLSelectElement && /^\w$/.test(event.key)) return;
    const action = (event.target === byId('search') ? whileTyping : shortcuts)[event.key];
    if (!action) return;
    event.preventDefault();
    hideTip();
    action();
  });
}

async function start() {
  const viewer = new Viewer(await loadProfile());
  const scheme = matchMedia('(prefers-color-scheme: dark)');
  const followScheme = () => {
    viewer.isDark = scheme.matches;
    viewer.update();
  };
  watchControls(viewer);
  watchKeys(viewer);
  scheme.addEventListener('change', followScheme);
  followScheme();
  new ResizeObserver(() => viewer.update()).observe(byId('flame'));
  byId('flame').focus({ preventScroll: true });
}

start().catch((error) => {
  const text = `This page cannot be shown. Was the file cut short, or is the browser old? ${error}`;
  byId('notes').append(element('li', '', text));
}).finally(() => document.body.removeAttribute('aria-busy'));
