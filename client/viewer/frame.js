// The boxes of a flame graph. Children are found only when a box is wide enough to need them,
// which keeps an inverted graph as cheap as what is on the screen.
/** @import { Tally } from './tally.js' */
import { addRow, hasSamples, rowOf, STRIDE } from './tally.js';

export class Frame {
  /** @type {Frame[] | null} */
  #children = null;

  /**
   * @param {Tally} tally @param {Frame | null} parent @param {number} symbol
   * @param {Float64Array} amount
   * @param {number | number[]} source  a node; or if inverted, for each stack that comes through
   *     here, its innermost node and the node that calls this frame
   */
  constructor(tally, parent, symbol, amount, source) {
    this.tally = tally;
    this.parent = parent;
    this.symbol = symbol;
    this.amount = amount;
    this.source = source;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.size = tally.size(amount);
  }

  /** @param {Tally} tally @param {boolean} inverted */
  static root(tally, inverted) {
    const stacks = [];
    for (let node = 1; inverted && node < tally.profile.nodes; node++) {
      if (hasSamples(tally.self, node)) stacks.push(node, node);
    }
    return new Frame(tally, null, -1, tally.all, inverted ? stacks : 0);
  }

  /** The largest comes first. */
  get children() {
    const { source } = this;
    this.#children ??= (Array.isArray(source) ? this.callers(source) : this.callees(source))
      .filter((child) => child.size > 0)
      .sort((a, b) => b.size - a.size || a.symbol - b.symbol);
    return this.#children;
  }

  /** @param {number} node */
  callees(node) {
    const { total, profile: { firstChild, nextSibling, symbols } } = this.tally;
    const found = [];
    for (let child = firstChild[node]; child; child = nextSibling[child]) {
      if (hasSamples(total, child)) {
        found.push(new Frame(this.tally, this, symbols[child], rowOf(total, child), child));
      }
    }
    return found;
  }

  /** @param {number[]} stacks */
  callers(stacks) {
    const { self, profile: { parents, symbols } } = this.tally;
    /** @type {Map<number, { amount: Float64Array, rest: number[] }>} */
    const groups = new Map();
    for (let i = 0; i < stacks.length; i += 2) {
      const node = stacks[i + 1];
      if (!node) continue;
      let group = groups.get(symbols[node]);
      if (!group) groups.set(symbols[node], group = { amount: new Float64Array(STRIDE), rest: [] });
      addRow(group.amount, 0, self, stacks[i]);
      group.rest.push(stacks[i], parents[node]);
    }
    return [...groups].map(([symbol, { amount, rest }]) =>
      new Frame(this.tally, this, symbol, amount, rest));
  }

  /** From below the root down to this one. */
  lineage() {
    const frames = [];
    for (let frame = /** @type {Frame} */ (this); frame.parent; frame = frame.parent) {
      frames.push(frame);
    }
    return frames.reverse();
  }

  /** Its symbols, which find it again in another tally. */
  path() {
    return this.lineage().map((frame) => frame.symbol);
  }

  /** As far along the path as there are samples. @param {number[]} path */
  follow(path) {
    let frame = /** @type {Frame} */ (this);
    for (const symbol of path) {
      const next = frame.children.find((child) => child.symbol === symbol);
      if (!next) break;
      frame = next;
    }
    return frame;
  }
}
