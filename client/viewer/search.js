// Which symbols a search finds, and where they are in the graph.
/** @import { Profile } from './data.js' */
/** @import { Frame } from './frame.js' */

export const PLACES_MAX = 1000;

/**
 * Marks the symbols whose name, library or file holds the text, in any letter case. Only if none
 * does is it a regular expression. So `operator[]` finds itself, and `^mem(cpy|set)` works too.
 * @param {Profile} profile @param {string} text
 */
export function findSymbols({ names, kinds, objects, objectOf }, text) {
  /** @param {(name: string) => boolean} test */
  const mark = (test) => {
    const inObject = objects.map((object) => object !== '' && test(object));
    return kinds.map((_, symbol) => +(inObject[objectOf[symbol]] || test(names[symbol])));
  };
  const plain = text.toLowerCase();
  const found = mark((name) => name.toLowerCase().includes(plain));
  // As a pattern, a name such as [kernel] would find nearly everything.
  if (found.includes(1) || /^\[[^\]]*\]$/.test(text)) return { found, fault: '' };
  try {
    const pattern = new RegExp(text, 'i');
    return { found: mark((name) => pattern.test(name)), fault: '' };
  } catch (error) {
    return { found, fault: String(error).replace(/.*: /s, '').toLowerCase() };
  }
}

/**
 * The paths to the matches, drawn or not, the largest first. One below another is left out.
 * @param {Frame} root  of the stacks that have a match @param {Uint8Array} matches  by symbol
 */
export function findPlaces(root, matches) {
  const found = [];
  const pending = [root];
  for (let frame; found.length < PLACES_MAX && (frame = pending.pop());) {
    if (matches[frame.symbol]) found.push(frame);
    else for (const child of frame.children.toReversed()) pending.push(child);
  }
  return found.sort((a, b) => b.size - a.size).map((frame) => frame.path());
}
