// The two lists of processes: the menu, and the key to the timelines' colours.
/** @import { Profile, Span } from './data.js' */
/** @import { Lane } from './lanes.js' */
/** @import { Palette } from './palette.js' */
import { byId, element, swatch } from './dom.js';
import { COLORED_PROCESSES } from './palette.js';
import { formatShare } from './units.js';

/** By process: its largest share of any of these lanes, the highest first.
 * @param {Lane[]} lanes @param {(Span | null)[]} windows  by side */
export function rankProcesses(lanes, windows) {
  /** @type {Map<number, number>} */
  const most = new Map();
  for (const { track, side } of lanes) {
    for (const [process, share] of track.shares(windows[side])) {
      most.set(process, Math.max(share, most.get(process) ?? 0));
    }
  }
  return new Map([...most].sort((a, b) => b[1] - a[1]));
}

/**
 * The chosen one has no share beside it, which the closed menu would cut short.
 * @param {Profile} profile @param {Lane[]} lanes @param {number} measure @param {(Span | null)[]} windows
 * @param {number} chosen
 */
export function listProcesses({ names, measures, sides }, lanes, measure, windows, chosen) {
  const shares = rankProcesses(lanes.filter(({ track }) => track.measure === measures[measure]), windows);
  const whole = windows.some(Boolean) ? 'the selection' : 'all';
  const select = byId('process');
  select.replaceChildren(new Option('All processes', '-1'));
  for (const symbol of new Set([...shares.keys(), ...rankProcesses(lanes, windows).keys()])) {
    const share = ` (${formatShare(shares.get(symbol) ?? 0, 1)} of ${whole})`;
    const isBare = sides.length > 1 || symbol === chosen;
    select.append(new Option(names[symbol] + (isBare ? '' : share), `${symbol}`));
  }
}

/** @param {Palette} palette @param {number} chosen @param {boolean} hasMatches
 * @param {(process: number) => void} onChoose */
export function showProcessKey(palette, chosen, hasMatches, onChoose) {
  const colored = palette.processes.slice(0, COLORED_PROCESSES);
  const key = byId('process-key');
  key.replaceChildren(...[...new Set(chosen < 0 ? colored : [...colored, chosen])].map((symbol) => {
    const button = element('button', '', swatch(palette.ofProcess(symbol)), palette.profile.names[symbol]);
    button.ariaPressed = String(symbol === chosen);
    button.tabIndex = -1;
    button.addEventListener('click', () => onChoose(symbol === chosen ? -1 : symbol));
    return button;
  }));
  if (chosen < 0 && palette.processes.length > COLORED_PROCESSES) {
    key.append(element('span', '', swatch(palette.ofProcess(-1)), 'others'));
  }
  if (hasMatches) key.append(element('span', '', swatch(palette.strongMatch), 'matches'));
}
