// Small functions that call each other, so that many samples fall in a prologue or an epilogue.
function inner(n) {
    return (n * 31 + 7) % 1009;
}

function middle(n) {
    return inner(n) + inner(n + 1);
}

function outer() {
    let sum = 0;
    for (let i = 0; i < 10000; i++) {
        sum += middle(i);
    }
    return sum;
}

function drive() {
    for (let round = 0; ; round++) {
        if (round === 2000) {
            console.log("ready");
        }
        outer();
    }
}

drive();
