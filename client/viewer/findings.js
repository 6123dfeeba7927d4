// The list of what changed.
/** @import { Finding, Profile } from './data.js' */
/** @import { State } from './state.js' */
import { AFTER } from './data.js';
import { byId, element } from './dom.js';
import { stateOfFinding } from './state.js';
import { abridged, formatRate, formatValue, localTime } from './units.js';

/** When, who, by how much, and a remark. @param {Profile} profile @param {Finding} finding */
export function describeFinding({ sides, measures, names }, finding) {
  const { span, process, culprit, before, after, isMemory, remark } = finding;
  const side = sides[AFTER];
  const measure = measures[finding.measure];
  const [since, until] = span.map((ms) => {
    const { date, time } = localTime(side, measure.series[AFTER], side.sinceMs + ms + 500);
    return (side.untilMs - side.sinceMs > 86400e3 ? `${date} ` : '') + time.slice(0, 8);
  });
  return [
    `${since} to ${until}`,
    (culprit < 0 ? '' : `${abridged(names[culprit])} in `) + abridged(names[process]),
    isMemory ? `${formatValue(before, 'bytes')} → ${formatValue(after, 'bytes')} resident`
      : `${formatRate(before, measure, true)} → ${formatRate(after, measure)}`
        + (measure.isWait ? ' waiting' : ''),
    remark && `(${remark})`,
  ];
}

/** @param {Profile} profile @param {(state: State) => void} onChoose */
export function listFindings(profile, onChoose) {
  byId('changes').hidden = !profile.findings.length;
  byId('findings').append(...profile.findings.map((finding, i) => {
    const [when, who, figures, remark] = describeFinding(profile, finding);
    const trend = finding.after > finding.before ? 'grew' : 'shrank';
    const button = element('button', '', element('span', 'badge', `${i + 1}`), ' ', when, ' ',
      element('b', '', who), ' ', element('span', trend, figures), remark && ` ${remark}`);
    button.addEventListener('click', () => onChoose(stateOfFinding(profile, finding)));
    return button;
  }));
}

/** Marks the one whose window and process are shown, and returns it.
 * @param {Profile} profile @param {State} state */
export function markFinding({ findings }, { measure, windows, process }) {
  const shown = findings.find((each) =>
    each.measure === measure && each.process === process && String(each.span) === String(windows[AFTER]));
  [...byId('findings').children].forEach((button, i) => {
    button.ariaPressed = String(findings[i] === shown);
  });
  return shown;
}
