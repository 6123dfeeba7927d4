// Loads the profile, and wires the controls and the keys to the viewer.
import { loadProfile } from './data.js';
import { byId, element, hideTip } from './dom.js';
import { listFindings } from './findings.js';
import { savePicture } from './picture.js';
import { NO_CHOICE, parseState, widening } from './state.js';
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
  on('measure', 'change', (id) => viewer.choose({ measure: +id }));
  on('process', 'change', (symbol) => viewer.chooseProcess(+symbol));
  on('search', 'input', (search) => viewer.choose({ search, pinned: -1 }, 'typing'));
  on('previous', 'click', () => viewer.nextMatch(-1));
  on('next', 'click', () => viewer.nextMatch(1));
  on('invert', 'click', () =>
    viewer.choose({ inverted: !viewer.state.inverted || viewer.state.center >= 0, zoom: [], center: -1 }));
  on('center', 'click', () => viewer.toggleCenter());
  on('compare', 'click', () => viewer.choose({ compares: !viewer.state.compares }));
  on('reset', 'click', () => viewer.choose(parseState(profile, NO_CHOICE)));
  on('help', 'click', () => /** @type {HTMLDialogElement} */ (byId('keys')).showModal());
  on('theme', 'click', () => {
    viewer.isDark = !viewer.isDark;
    viewer.show();
  });
  on('save', 'click', () => savePicture(viewer.flame, viewer.timelines, viewer.palette(viewer.isDark)));
  listFindings(profile, (state) => viewer.choose(state));
  watchTable((symbol) => {
    const { center, pinned } = viewer.state;
    viewer.choose(center < 0 ? { pinned: symbol === pinned ? -1 : symbol } : { center: symbol });
  }, (order) => viewer.choose({ order }));
  addEventListener('popstate', () => viewer.followAddress());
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
    c: click('center'),
    d: click('theme'),
    f: focus('flame'),
    i: click('invert'),
    n: click('next'),
    N: click('previous'),
    p: focus('process'),
    r: click('compare'),
    s: click('save'),
    t: () => byId('timelines').querySelector('canvas')?.focus(),
    Escape: () => viewer.choose(widening(viewer.state)),
  };
  /** @type {Record<string, () => void>} */
  const whileTyping = {
    Enter: shortcuts.n,
    Escape: () => {
      viewer.choose({ search: '' });
      byId('flame').focus();
    },
  };
  addEventListener('keydown', (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || byId('keys').matches('[open]')) return;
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
    viewer.show();
  };
  watchControls(viewer);
  watchKeys(viewer);
  scheme.addEventListener('change', followScheme);
  followScheme();
  new ResizeObserver(() => viewer.show()).observe(byId('flame'));
  byId('flame').focus({ preventScroll: true });
}

start().catch((error) => {
  const text = `This page cannot be shown. Was the file cut short, or is the browser old? ${error}`;
  byId('notes').append(element('li', '', text));
}).finally(() => document.body.removeAttribute('aria-busy'));
