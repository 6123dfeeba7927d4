// churn.cjs SECONDS: code that is made, optimized, deoptimized, moved and freed all the time. Round
// N calls outerN > middleN > innerN, on lines N % 50 + 3, 2 and 1 of a script called roundN. It
// needs --allow-natives-syntax and --expose-gc.
"use strict";
const vm = require("vm");

function compile(n) {
    return vm.runInThisContext(`${"\n".repeat(n % 50)}(() => { const inner${n} = (x, hook) => {\
            let s = 0; for (let i = 0; i < 20000; i++) s = (s + x * i) % 1009; hook(); return s; };
        function middle${n}(x, hook) { return inner${n}(x, hook) + 1; }
        return function outer${n}(x, hook) { return middle${n}(x, hook) + 1; }; })()`,
    { filename: `round${n}` });
}

const optimize = new Function("f", "%PrepareFunctionForOptimization(f); f(1, () => {}); " +
    "%OptimizeFunctionOnNextCall(f)");
const deoptimize = new Function("f", "%DeoptimizeFunction(f)");

function round(n) {
    const outer = compile(n);
    for (let i = 0; i < 4; i++) {
        optimize(outer);
        for (let j = 0; j < 5; j++) {
            outer(j, () => {});
        }
        outer(0.5, () => {
            if (i % 2) {
                deoptimize(outer);
            }
            if (i === n % 8) {
                globalThis.gc();
            }
        });
    }
}

for (let n = 1; process.cpuUsage().user < process.argv[2] * 1e6; n++) {
    round(n);
}
