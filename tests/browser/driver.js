// driver.js CHROMIUM: lets Python drive playwright-core. Each line of input is [method, ...arguments]
// for the page, such as ["keyboard.press", "i"]; each line of output is {value} or {error}.
import { createInterface } from 'node:readline';
import { chromium } from 'playwright-core';

const browser = await chromium.launch({ executablePath: process.argv[2] });
let page = null;
let session = null;
let problems = [];

const own = {
  // The page is offline, and any request besides its own files counts as a problem.
  async open(url, options) {
    await page?.context().close();
    const context = await browser.newContext({ offline: true, ...options });
    page = await context.newPage();
    page.setDefaultTimeout(90_000);
    session = await context.newCDPSession(page);
    await session.send('Performance.enable', { timeDomain: 'threadTicks' });
    problems = [];
    page.on('pageerror', (error) => problems.push(`${error.stack}`));
    page.on('console', (message) => message.type() === 'error' && problems.push(message.text()));
    page.on('request', (request) => request.url() !== url.split('#')[0] && problems.push(request.url()));
    page.on('dialog', (dialog) => problems.push(dialog.message()) && dialog.dismiss());
    await page.goto(url);
  },
  problems: () => problems,
  // Of the page's main thread since it was opened. Unlike the clock, it ignores a busy machine.
  async cpuMs() {
    const { metrics } = await session.send('Performance.getMetrics');
    return 1000 * metrics.find(({ name }) => name === 'TaskDuration').value;
  },
  // A finger goes from one point to another.
  async swipe([x, y], [toX, toY]) {
    const touch = (type, ...touchPoints) => session.send('Input.dispatchTouchEvent', { type, touchPoints });
    await touch('touchStart', { x, y });
    for (let i = 1; i <= 5; i++) {
      await touch('touchMove', { x: x + ((toX - x) * i) / 5, y: y + ((toY - y) * i) / 5 });
    }
    await touch('touchEnd');
  },
  async download(key, path) {
    const [download] = await Promise.all([page.waitForEvent('download'), page.keyboard.press(key)]);
    await download.saveAs(path);
  },
};

async function call(method, ...values) {
  if (method in own) return own[method](...values);
  const [name, part] = method.split('.').reverse();
  const value = await (part ? page[part] : page)[name](...values);
  return Buffer.isBuffer(value) || name.startsWith('waitFor') ? null : value;
}

for await (const line of createInterface({ input: process.stdin })) {
  const reply = await call(...JSON.parse(line))
    .then((value) => ({ value }), (error) => ({ error: error.message }));
  console.log(JSON.stringify(reply));
}
await browser.close();
