// The timelines, which share one selection: one for each event and one for memory, or in a diff one
// for each side.
/** @import { Mark, Plot } from './chart.js' */
/** @import { Finding, Profile, Span } from './data.js' */
/** @import { Palette } from './palette.js' */
/** @import { State } from './state.js' */
import { AFTER, SIDE_NAMES, spanOf, stepsOf } from './data.js';
import { byId, element } from './dom.js';
import { describeFinding } from './findings.js';
import { COLORED_PROCESSES } from './palette.js';
import { stateOfFinding } from './state.js';
import { Timeline } from './timeline.js';
import { Track } from './track.js';
import { formatValue } from './units.js';

const EVENT_LANES_MAX = 3;

const MEMORY_ABOUT = 'The most that each process had in a step. Shared pages count for each that maps them.';

/** @typedef {{ track: Track, side: number }} Lane */

/** From the top down. The chosen measure stands for its event.
 * @param {Profile} profile @param {number} chosen @returns {Lane[]} */
export function lanesOf(profile, chosen) {
  const { measures, memory } = profile;
  const events = [...new Set(measures.map(({ event }) => event))].slice(0, EVENT_LANES_MAX);
  const lanes = [...new Set([...events, measures[chosen].event])]
    .flatMap((event) => [measures[chosen], ...measures].find((measure) => measure.event === event) ?? [])
    .flatMap((measure) => profile.sides.map((_, side) =>
      ({ track: Track.ofMeasure(profile, measure, side), side })).reverse());
  return memory ? [...lanes, { track: Track.ofMemory(memory), side: AFTER }] : lanes;
}

/** @param {Track} track @param {Palette} palette @param {number} process  the chosen one, or -1 */
function bandsOf(track, palette, process) {
  const shown = process < 0 ? palette.processes.slice(0, COLORED_PROCESSES) : [process];
  const bands = new Map(shown.map((symbol) => [symbol, track.heights((each) => each === symbol)]));
  return process < 0 ? bands.set(-1, track.heights((each) => !shown.includes(each))) : bands;
}

export class Lanes {
  /** @type {{ lane: Lane, timeline: Timeline, name: HTMLButtonElement, figure: HTMLElement }[]} */
  shown = [];

  /** @param {Profile} profile @param {(change: Partial<State>, gesture?: string) => void} onChoose
   * @param {(side: number, span: Span | null, gesture?: string) => void} onSelect */
  constructor(profile, onChoose, onSelect) {
    this.profile = profile;
    this.onChoose = onChoose;
    this.onSelect = onSelect;
  }

  /** @param {Track} track @param {number} process @returns {Mark[]} */
  marksOf({ measure }, process) {
    const { profile } = this;
    const kills = (measure ? [] : profile.memory?.kills ?? [])
      .filter(([killed]) => process < 0 || killed === process)
      .map(/** @returns {Mark} */ ([killed, ms]) =>
        ({ span: [ms, ms], label: '×', text: `${profile.names[killed]} was killed for lack of memory` }));
    /** @param {Finding} finding */
    const isHere = (finding) => (finding.isMemory ? !measure : profile.measures[finding.measure] === measure);
    return kills.concat(profile.findings.flatMap((finding, i) => (!isHere(finding) ? [] : {
      span: finding.span,
      label: `${i + 1}`,
      text: describeFinding(profile, finding).join(' '),
      choose: () => this.onChoose(stateOfFinding(profile, finding)),
    })));
  }

  /** @param {Lane[]} lanes @param {Palette} palette @param {number} process
   * @param {Uint8Array | null} stacks  by node: what the search finds @returns {Plot[]} */
  plot(lanes, palette, process, stacks) {
    const { profile } = this;
    /** @param {number} each */
    const isChosen = (each) => process < 0 || each === process;
    const peaks = lanes.map(({ track }) => Math.max(0, ...track.heights(isChosen)));
    const isDiff = profile.sides.length > 1;
    /** @param {Lane} lane */
    const matchedOn = ({ track: { measure }, side }) => {
      const heights = stacks && measure && Track.ofMeasure(profile, measure, side, stacks).heights(isChosen);
      return heights?.some(Boolean) ? heights : null;
    };
    return lanes.map(({ track, side }, i) => ({
      side: profile.sides[side],
      track,
      palette,
      bands: bandsOf(track, palette, process),
      matched: matchedOn({ track, side }),
      peak: isDiff ? Math.max(...peaks) : peaks[i],
      marks: this.marksOf(track, process),
      selection: null,
      hasTicks: isDiff || i === lanes.length - 1,
    }));
  }

  /** @param {Lane[]} lanes @param {Plot[]} plots */
  build(lanes, plots) {
    const { profile } = this;
    this.shown = lanes.map((lane, i) => {
      const { track: { measure, name: text }, side } = lane;
      const name = element('button', '', profile.sides.length > 1 ? SIDE_NAMES[side] : text);
      name.title = measure ? 'Show its stacks' : MEMORY_ABOUT;
      name.disabled = !measure || profile.measures.length < 2;
      name.tabIndex = -1;
      name.addEventListener('click', () =>
        this.onChoose({ measure: profile.measures.findIndex((each) => each === measure) }));
      const timeline = new Timeline(profile, plots[i], (span, gesture) => this.onSelect(side, span, gesture));
      return { lane, timeline, name, figure: element('span', 'faint') };
    });
    byId('timelines').replaceChildren(...this.shown.map(({ timeline, name, figure }) =>
      element('div', 'lane', element('div', 'key', name, figure), timeline.canvas)));
  }

  /** @param {Lane[]} lanes @param {Plot[]} plots @param {State} state */
  show(lanes, plots, { measure, windows, process }) {
    if (this.shown[0]?.lane !== lanes[0]) this.build(lanes, plots);
    const chosen = this.profile.measures[measure];
    this.shown.forEach(({ lane: { track, side }, timeline, name, figure }, i) => {
      const series = chosen.series[side];
      const selection = windows[side] && spanOf(series, stepsOf(series, windows[side]));
      const step = formatValue(track.series.stepMs * 1e6, 'nanoseconds');
      name.ariaPressed = String(!name.disabled && track.measure === chosen);
      figure.textContent = `${track.summary(selection, process)} · steps of ${step}`;
      timeline.canvas.classList.toggle('marked', plots[i].marks.length > 0);
      timeline.plot = { ...plots[i], selection };
      timeline.draw();
    });
  }
}
