// The boxes of a flame graph. Children are found only when a box is wide enough to need them,
// which keeps an inverted graph as cheap as what is on the screen.
/** @import { Tally } from './tally.js' */
import { onlySymbol, stacksWith } from './data.js';
import { addRow, hasSamples, STRIDE } from './tally.js';

/**
 * The nodes that a frame stands for. Its children are their callees; or if it has `origins`, their
 * callers.
 * @typedef {object} Source
 * @property {number[]} nodes
 * @property {number[] | null} origins  for each node, the one from which the walk to callers began
 * @property {Float64Array} amounts  by node: what an origin, or else a node, counts for
 */

export class Frame {
  /** @type {Frame[] | null} */
  #children = null;

  /**
   * @param {Tally} tally @param {Frame | null} parent @param {number} symbol
   * @param {Source} source
   */
  constructor(tally, parent, symbol, source) {
    this.tally = tally;
    this.parent = parent;
    this.symbol = symbol;
    this.source = source;
    this.amount = new Float64Array(STRIDE);
    for (const node of source.origins ?? source.nodes) addRow(this.amount, 0, source.amounts, node);
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.size = tally.size(this.amount);
  }

  /** @param {Tally} tally @param {boolean} inverted */
  static root(tally, inverted) {
    if (!inverted) return new Frame(tally, null, -1, { nodes: [0], origins: null, amounts: tally.total });
    const nodes = [];
    for (let node = 1; node < tally.profile.nodes; node++) if (hasSamples(tally.self, node)) nodes.push(node);
    return new Frame(tally, null, -1, { nodes, origins: nodes, amounts: tally.self });
  }

  /** Two roots for all of a function's time. A recursion counts once, where it was entered.
   * @param {Tally} tally @param {number} symbol */
  static around(tally, symbol) {
    const { profile, total: amounts } = tally;
    const inside = stacksWith(profile, onlySymbol(profile, symbol));
    const nodes = [];
    for (let node = 1; node < profile.nodes; node++) {
      if (inside[node] && !inside[profile.parents[node]] && hasSamples(amounts, node)) nodes.push(node);
    }
    return {
      callers: new Frame(tally, null, symbol, { nodes, origins: nodes, amounts }),
      callees: new Frame(tally, null, symbol, { nodes, origins: null, amounts }),
    };
  }

  get name() {
    return this.symbol < 0 ? 'all' : this.tally.profile.names[this.symbol];
  }

  /** The largest comes first. */
  get children() {
    this.#children ??= [...this.nextSources()]
      .map(([symbol, source]) => new Frame(this.tally, this, symbol, source))
      .filter((child) => child.size > 0)
      .sort((a, b) => b.size - a.size || a.symbol - b.symbol);
    return this.#children;
  }

  /** By the children's symbols. */
  nextSources() {
    const { firstChild, nextSibling, parents, symbols } = this.tally.profile;
    const { nodes, origins, amounts } = this.source;
    /** @type {Map<number, Source>} */
    const sources = new Map();
    /** @param {number} node @param {number} origin */
    const add = (node, origin) => {
      if (!node || !hasSamples(amounts, origin)) return;
      let source = sources.get(symbols[node]);
      if (!source) sources.set(symbols[node], source = { nodes: [], origins: origins && [], amounts });
      source.nodes.push(node);
      source.origins?.push(origin);
    };
    nodes.forEach((node, i) => {
      if (origins) add(this.symbol < 0 ? node : parents[node], origins[i]);
      else for (let child = firstChild[node]; child; child = nextSibling[child]) add(child, child);
    });
    return sources;
  }

  /** By node: whether the stack that ends there comes through this frame. */
  stacks() {
    const { nodes, parents } = this.tally.profile;
    const { origins } = this.source;
    const inside = new Uint8Array(nodes);
    for (const node of origins ?? this.source.nodes) inside[node] = 1;
    for (let node = 1; !origins && node < nodes; node++) inside[node] |= inside[parents[node]];
    return inside;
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
