// Reads what client/formats/html.c wrote into the page.
import { byId } from './dom.js';

/** FrameKind, and the two kinds that trees add. */
export const Kind = { NATIVE: 0, KERNEL: 1, JIT: 2, INTERPRETED: 3, INLINED: 4, PROCESS: 5, MARK: 6 };

/** A diff has both sides; any other page only the first. */
export const AFTER = 0;
export const BEFORE = 1;
export const SIDE_NAMES = ['After', 'Before'];

/** Milliseconds after a side's start. @typedef {[since: number, until: number]} Span */
/** The first step, and the one after the last. @typedef {[first: number, end: number]} StepRange */

/**
 * @typedef {object} Side
 * @property {string} hosts
 * @property {string} selection  as flags
 * @property {string} scope  the cgroup that was sampled, or ""
 * @property {number} cpus
 * @property {number} sinceMs
 * @property {number} untilMs
 * @property {string} zone
 * @property {string[]} notes  on losses and gaps
 */

/**
 * @typedef {object} Steps
 * @property {number} stepMs
 * @property {[sampledMs: number, lost: number, utcOffsetS: number][]} steps
 */

/**
 * One measure on one side. A cell is the samples of one node in one step; cells are in step order.
 * @typedef {Steps & Cells} Series
 * @typedef {object} Cells
 * @property {number} cells
 * @property {number} usual  the part of each sample's value that is left out of the numbers
 * @property {boolean} coarsened
 * @property {Uint32Array} starts  by step, and one more: its first cell
 * @property {Uint32Array} nodes  by cell
 * @property {Float64Array} counts  by cell
 * @property {Float64Array} values  by cell
 */

/**
 * @typedef {object} Measure
 * @property {string} name
 * @property {'count' | 'nanoseconds' | 'bytes'} unit
 * @property {number} event  the same for the values of one event
 * @property {boolean} isCpu
 * @property {boolean} isWait
 * @property {string} [about]  what it measures, where its name does not say
 * @property {Series[]} series  by side
 */

/**
 * @typedef {Steps & Levels} Memory
 * @typedef {object} Levels
 * @property {[process: number, kibByStep: number[]][]} levels
 * @property {[process: number, ms: number][]} kills  for lack of memory
 */

/**
 * @typedef {object} Finding
 * @property {Span} span
 * @property {number} measure
 * @property {number} process  a symbol
 * @property {number} culprit  a symbol, or -1 if the figures are the whole process's
 * @property {boolean} isMemory  it is one of resident memory, and only opens on that measure
 * @property {number} before  the measure's value for each second, or bytes of memory
 * @property {number} after
 * @property {string} remark  on a restart or a new build, or ""
 */

/**
 * Node 0 is the root, its children are the processes, and a parent comes before its children.
 * @typedef {object} Profile
 * @property {string} [empty]  why there are no samples
 * @property {boolean} shares  a diff compares shares, not rates
 * @property {number} mergedShare
 * @property {Side[]} sides
 * @property {Measure[]} measures
 * @property {Memory} [memory]
 * @property {Finding[]} findings  the largest first
 * @property {number[]} culprits  of a diff: symbols
 * @property {number[]} nearness  by symbol: the higher, the more it is the user's own code
 * @property {string[]} objects
 * @property {string[]} names  by symbol
 * @property {Uint8Array} kinds  by symbol
 * @property {Uint32Array} objectOf  by symbol
 * @property {number} nodes
 * @property {Uint32Array} parents  by node
 * @property {Int32Array} symbols  by node; -1 for the root
 * @property {Int32Array} processes  by node: the symbol of its process
 * @property {Uint32Array} firstChild  by node; 0 for none
 * @property {Uint32Array} nextSibling  by node; 0 for none
 */

/** @param {string} base64 */
async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Response(bytes).body?.pipeThrough(new DecompressionStream('gzip'));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** @param {Uint8Array} bytes */
function varintReader(bytes) {
  let position = 0;
  return () => {
    let value = 0;
    let scale = 1; // shifts would stop at 32 bits
    for (; bytes[position] >= 128; scale *= 128) value += (bytes[position++] - 128) * scale;
    return value + bytes[position++] * scale;
  };
}

/** @param {Profile} p @param {() => number} next */
function readTree(p, next) {
  p.kinds = new Uint8Array(p.names.length);
  p.objectOf = new Uint32Array(p.names.length);
  for (let symbol = 0; symbol < p.names.length; symbol++) {
    p.kinds[symbol] = next();
    p.objectOf[symbol] = next();
  }
  p.parents = new Uint32Array(p.nodes);
  p.symbols = new Int32Array(p.nodes).fill(-1);
  p.processes = new Int32Array(p.nodes).fill(-1);
  p.firstChild = new Uint32Array(p.nodes);
  p.nextSibling = new Uint32Array(p.nodes);
  for (let node = 1; node < p.nodes; node++) {
    const parent = node - next();
    p.parents[node] = parent;
    p.symbols[node] = next();
    p.processes[node] = parent ? p.processes[parent] : p.symbols[node];
    p.nextSibling[node] = p.firstChild[parent];
    p.firstChild[parent] = node;
  }
}

/** @param {Series} series @param {() => number} next */
function readCells(series, next) {
  const { cells, usual, steps } = series;
  const starts = new Uint32Array(steps.length + 1).fill(cells).fill(0, 0, 1);
  for (let cell = 0, step = 0; cell < cells; cell++) {
    for (let skip = next(); skip > 0; skip--) starts[++step] = cell;
  }
  const nodes = new Uint32Array(cells);
  for (let step = 0; step < steps.length; step++) {
    for (let cell = starts[step], node = 0; cell < starts[step + 1]; cell++) {
      nodes[cell] = node += next();
    }
  }
  const counts = new Float64Array(cells);
  const values = new Float64Array(cells);
  for (let cell = 0; cell < cells; cell++) counts[cell] = next();
  for (let cell = 0; cell < cells; cell++) values[cell] = next() + counts[cell] * usual;
  Object.assign(series, { starts, nodes, counts, values });
}

export async function loadProfile() {
  /** @type {Profile} */
  const profile = JSON.parse(byId('data').textContent);
  const next = varintReader(await inflate(byId('numbers').textContent));
  readTree(profile, next);
  for (const series of profile.measures.flatMap((measure) => measure.series)) {
    readCells(series, next);
  }
  return profile;
}

/** The steps that a span touches; without one, all.
 * @param {Steps} series @param {Span | null} span @returns {StepRange} */
export function stepsOf({ steps, stepMs }, span) {
  if (!span) return [0, steps.length];
  return [Math.floor(span[0] / stepMs), Math.min(Math.ceil(span[1] / stepMs), steps.length)];
}

/** @param {Steps} series @param {StepRange} range @returns {Span} */
export function spanOf({ stepMs }, [first, end]) {
  return [first * stepMs, end * stepMs];
}

/** In which sampling ran. @param {Steps} series @param {StepRange} range */
export function sampledSeconds({ steps }, range) {
  return steps.slice(...range).reduce((sum, [ms]) => sum + ms / 1000, 0);
}

/** By node: whether its stack has any of these symbols.
 * @param {Profile} profile @param {Uint8Array} matches  by symbol */
export function stacksWith({ nodes, parents, symbols }, matches) {
  const inside = new Uint8Array(nodes);
  for (let node = 1; node < nodes; node++) inside[node] = inside[parents[node]] | matches[symbols[node]];
  return inside;
}

/** By symbol: whether it is this one. @param {Profile} profile @param {number} symbol */
export function onlySymbol({ kinds }, symbol) {
  return kinds.map((_, each) => +(each === symbol));
}
