// Saves the view as a PNG file, for places that take no HTML. Its words are those on the page.
/** @import { Flame } from './flame.js' */
/** @import { Lanes } from './lanes.js' */
/** @import { Palette } from './palette.js' */
import { byId, element, FONT, prepareCanvas } from './dom.js';

const PADDING = 16;
const LINE = 18;
const PICTURE_WIDTH_MIN = 900;
const SHEET_HEIGHT = 4000;

/** Of each visible element that matches, with spaces between its parts. @param {string} selector */
function textsOf(selector) {
  return [...document.querySelectorAll(selector)].filter((each) => !each.closest('[hidden]')).map((each) =>
    [...each.childNodes].map((part) => part.textContent?.trim()).filter(Boolean).join(' '));
}

/** Is filled from the top down. */
class Sheet {
  canvas = element('canvas', '');
  y = PADDING;

  /** @param {number} width  within the padding @param {Palette} palette */
  constructor(width, palette) {
    this.width = width;
    this.palette = palette;
    this.context = prepareCanvas(this.canvas, width + 2 * PADDING, SHEET_HEIGHT);
  }

  /** @param {string[]} texts  each starts a line, and is wrapped */
  write(texts, color = this.palette.faint, font = FONT) {
    const { context, width } = this;
    Object.assign(context, { fillStyle: color, font });
    for (const words of texts.filter(Boolean).map((text) => text.split(' '))) {
      while (words.length) {
        let count = words.length;
        while (count > 1 && context.measureText(words.slice(0, count).join(' ')).width > width) count--;
        context.fillText(words.splice(0, count).join(' '), PADDING, this.y + LINE / 2, width);
        this.y += LINE;
      }
    }
  }

  /** A copy of the swatches and names in an element. @param {string} id */
  key(id) {
    const { context } = this;
    let x = PADDING;
    for (const entry of byId(id).children) {
      context.fillStyle = entry.querySelector('i')?.style.backgroundColor ?? 'transparent';
      context.fillRect(x, this.y + 4, 9, 9);
      context.fillStyle = this.palette.faint;
      context.fillText(entry.textContent, x + 14, this.y + LINE / 2);
      x += context.measureText(entry.textContent).width + 28;
    }
    this.y += LINE;
  }

  /** @param {HTMLCanvasElement} canvas */
  paste(canvas) {
    const height = canvas.height / devicePixelRatio;
    this.context.drawImage(canvas, PADDING, this.y + 4, this.width, height);
    this.y += height + 8;
  }

  /** Cut to what was filled. */
  finish() {
    const [width, height] = [this.width + 2 * PADDING, this.y + PADDING];
    const canvas = element('canvas', '');
    const context = prepareCanvas(canvas, width, height);
    context.fillStyle = this.palette.panel;
    context.fillRect(0, 0, width, height);
    context.drawImage(this.canvas, 0, 0, width, SHEET_HEIGHT);
    return canvas;
  }
}

/** @param {Flame} flame @param {Lanes} lanes @param {Palette} palette */
export function savePicture(flame, lanes, palette) {
  const sheet = new Sheet(Math.max(byId('timelines').clientWidth, PICTURE_WIDTH_MIN), palette);
  sheet.write(textsOf('#title'), palette.text, '600 17px system-ui, sans-serif');
  sheet.y += 4;
  sheet.write([...textsOf('#windows > *, #meaning, #notes > *'), textsOf('#figures > *').join(' · ')]);
  sheet.write(textsOf('#findings > [aria-pressed=true]').map((text) => `Change ${text}`), palette.text);
  sheet.key('process-key');
  for (const { timeline, name, figure } of lanes.shown) {
    const canvas = element('canvas', '');
    timeline.chart(sheet.width).draw(canvas);
    sheet.write([`${name.textContent}: ${figure.textContent}`]);
    sheet.paste(canvas);
  }
  sheet.write(textsOf('#about').map((text) => text.replace(/ Click one [a-z ]*\.$/, '')));
  sheet.write([...textsOf('#found').map((text) => `Found ${text}`),
    ...textsOf('#status:not(:empty)').map((text) => `Outlined: ${text}`)], palette.text);
  sheet.paste(flame.picture(sheet.width));
  sheet.key('legend');
  Object.assign(element('a', ''), { href: sheet.finish().toDataURL(), download: 'perfd.png' }).click();
}
