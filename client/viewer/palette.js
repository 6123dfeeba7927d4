// Colours: warm for native code, with a hue for each object; blue for the kernel; green for JIT and
// interpreted code; stripes for what is not a frame.
/** @import { Profile } from './data.js' */
/** @import { Change } from './tally.js' */
import { Kind } from './data.js';
import { element } from './dom.js';

const OBJECT_HUES = [30, 16, 47, 4, 39, 23, 53, 352];
const PROCESS_HUES = [222, 172, 268, 196, 318, 96];
const KIND_HUES = { [Kind.KERNEL]: 205, [Kind.JIT]: 150, [Kind.INTERPRETED]: 112 };

export const COLORED_PROCESSES = PROCESS_HUES.length;

export class Palette {
  /**
   * @param {Profile} profile
   * @param {number[]} processes  symbols, the busiest first
   * @param {number[]} objects  the busiest first
   * @param {boolean} isDark
   */
  constructor(profile, processes, objects, isDark) {
    this.profile = profile;
    this.processes = processes;
    this.isDark = isDark;
    this.objectHues = new Map(objects.map((id, i) => [id, OBJECT_HUES[i % OBJECT_HUES.length]]));
    const style = getComputedStyle(document.documentElement);
    this.text = style.getPropertyValue('--text');
    this.faint = style.getPropertyValue('--faint');
    this.line = style.getPropertyValue('--line');
    this.panel = style.getPropertyValue('--panel');
    this.quiet = style.getPropertyValue('--quiet');
    this.accent = style.getPropertyValue('--accent');
    this.danger = style.getPropertyValue('--danger');
    this.match = isDark ? 'hsl(292 55% 46%)' : 'hsl(292 85% 78%)';
    this.strongMatch = isDark ? 'hsl(292 70% 64%)' : 'hsl(292 62% 48%)';
    this.markColors = isDark ? ['#3a2f45', '#6b4d80'] : ['#f6ecfa', '#d5aee4'];
    this.markStripes = stripes(this.markColors);
    this.gapStripes = stripes(['transparent', this.line]);
  }

  /** @param {number} hue @param {number} lift  towards the background */
  tone(hue, lift = 0) {
    const vivid = hue > 90 && hue < 180 ? 0.6 : 1; // greens glare
    return this.isDark ? `hsl(${hue} ${56 * vivid}% ${37 - lift}%)`
      : `hsl(${hue} ${84 * vivid}% ${71 + lift}%)`;
  }

  /** @param {number} kind */
  ofKind(kind) {
    return this.tone(KIND_HUES[kind] ?? OBJECT_HUES[0], 3);
  }

  /** @param {number} symbol */
  ofProcess(symbol) {
    const hue = PROCESS_HUES[this.processes.indexOf(symbol)];
    if (hue === undefined) return this.isDark ? '#4a5160' : '#c5cad4';
    return this.isDark ? `hsl(${hue} 42% 44%)` : `hsl(${hue} 50% 70%)`;
  }

  /** @param {number} symbol */
  ofSymbol(symbol) {
    const kind = this.profile.kinds[symbol];
    if (symbol < 0 || kind === Kind.PROCESS) return this.ofProcess(symbol);
    if (kind === Kind.MARK) return this.markColors[1];
    const hue = KIND_HUES[kind] ?? this.objectHues.get(this.profile.objectOf[symbol]) ?? 0;
    return this.tone(hue, (kind === Kind.INLINED ? 10 : 0) + ((symbol * 5) % 8));
  }

  /** @param {Change} change */
  ofChange({ before, after, isNoise }) {
    if (isNoise) return this.quiet;
    const strength = Math.abs(after - before) / Math.max(after, before);
    const hue = after > before ? 6 : 212;
    return this.isDark ? `hsl(${hue} ${30 + 32 * strength}% ${27 + 17 * strength}%)`
      : `hsl(${hue} 88% ${91 - 21 * strength}%)`;
  }
}

/** @param {string[]} colors  the ground and the lines */
function stripes([ground, lines]) {
  const tile = Object.assign(element('canvas', ''), { width: 8, height: 8 });
  const pen = /** @type {CanvasRenderingContext2D} */ (tile.getContext('2d'));
  pen.fillStyle = ground;
  pen.fillRect(0, 0, 8, 8);
  pen.strokeStyle = lines;
  pen.lineWidth = 2;
  pen.stroke(new Path2D('M-2 2L2-2M-2 10L10-2M6 10L10 6'));
  return pen.createPattern(tile, 'repeat') ?? ground;
}
