// known_calls.cjs SECONDS WORK...: takes turns at the works. A line that calls one of these functions
// says which, and each function ends at the next brace in the first column.
"use strict";
const { Worker, isMainThread, workerData } = require("worker_threads");

function leaf(n) {
    let sum = 0;
    for (let i = 0; i < n; i++) {
        sum = (sum * 31 + i) % 1009;
    }
    return sum;
}

function small(n) {
    return leaf(n) + 1; // calls leaf
}

function plain() {
    let sum = 0;
    for (let i = 0; i < 500; i++) {
        sum += small(300); // calls small
    }
    return sum;
}

function compare(a, b) {
    return a - b + 0 * leaf(40); // calls leaf
}

function throughBuiltin() {
    const numbers = Array.from({ length: 300 }).fill(7).concat([3, 9, 1]);
    return numbers.sort(compare); // calls compare
}

function* produce() {
    for (let i = 0; i < 200; i++) {
        yield leaf(500); // calls leaf
    }
}

function generators() {
    return [...produce()]; // calls produce
}

function größe_函数() {
    return leaf(50000); // calls leaf
}

function Shape() {
    this.size = größe_函数(); // calls größe_函数
}

function objects() {
    return new Shape(); // calls Shape
}

function fail() {
    throw leaf(2000); // calls leaf
}

function exceptions() {
    for (let i = 0; i < 40; i++) {
        try {
            fail(); // calls fail
        } catch {
            continue;
        }
    }
}

function recurse(n) {
    return n < 2 ? n : recurse(n - 1) + recurse(n - 2); // calls recurse
}

function recursion() {
    return recurse(23); // calls recurse
}

const text = "ab ".repeat(2000);
function patterns() {
    return /(a|b|\s){1,30}c\d/.test(text);
}

// A module whose function "run" counts down from its argument, and then calls its import.
const wasm = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(
    "0061736d0100000001060160017f017f020701016d01660000030201000707010372756e00010a1601140003402000" +
    "41016b22000d000b41a08d0110000b", "hex")), { m: { f: leaf } });
function assembly() {
    return wasm.exports.run(300000); // calls leaf
}

const addon = process.env.ADDON && require(process.env.ADDON);
function native() {
    return addon.spin(small); // calls small
}

function garbage() {
    const kept = [];
    for (let i = 0; i < 20000; i++) {
        kept.push({ i, name: "n" + i });
    }
    return kept;
}

async function afterAwait() {
    await null;
    return leaf(100000); // calls leaf
}

function inThread(seconds) {
    for (const start = process.cpuUsage(); process.cpuUsage(start).user < seconds * 1e6;) {
        plain(); // calls plain
    }
}

const works = { plain, throughBuiltin, generators, objects, exceptions, recursion, patterns,
    assembly, native, garbage, afterAwait };

async function main(seconds, names) {
    await null;
    for (const start = process.cpuUsage(); process.cpuUsage(start).user < seconds * 1e6;) {
        for (const name of names) {
            for (const end = performance.now() + 5; performance.now() < end;) {
                await works[name](); // calls *
            }
        }
    }
}

if (!isMainThread) {
    inThread(workerData); // calls inThread
} else if (process.argv[3] === "thread") {
    new Worker(__filename, { workerData: Number(process.argv[2]) });
} else {
    main(Number(process.argv[2]), process.argv.slice(3)); // calls main
}
