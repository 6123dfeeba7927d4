// For --require: says that node has started, and waits for the end of its input.
"use strict";
const fs = require("fs");

if (require("worker_threads").isMainThread) {
    fs.writeSync(1, "ready\n");
    fs.readFileSync(0);
}
