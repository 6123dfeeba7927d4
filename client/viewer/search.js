/** @import { Profile } from './data.js' */

/**
 * Marks the symbols whose name holds the text, or matches it as a regular expression, in any letter
 * case. So `operator[]` and `vector<int>` find themselves, and `^mem(cpy|set)` works too.
 * @param {Profile} profile @param {string} text
 */
export function findSymbols({ names, kinds }, text) {
  const plain = text.toLowerCase();
  let pattern = null;
  let fault = '';
  try {
    pattern = new RegExp(text, 'i');
  } catch (error) {
    fault = String(error).replace(/.*: /s, '').toLowerCase();
  }
  const found = kinds.map((_, symbol) =>
    +(names[symbol].toLowerCase().includes(plain) || Boolean(pattern?.test(names[symbol]))));
  return { found, fault };
}
