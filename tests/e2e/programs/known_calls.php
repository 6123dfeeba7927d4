<?php
// Calls whose backtraces are known: see tests/runtimes/backtraces.py.
function note() {
    $frames = [];
    $line = 0;
    foreach (debug_backtrace() as $call) {
        $name = explode("\0", $call["class"] ?? "")[0] . ($call["type"] ?? "") . $call["function"];
        if (preg_match('/^Fiber->/', $name))
            break;
        $frames[] = "$name|$line";
        $line = $call["line"] ?? 0;
    }
    if ($line)
        $frames[] = "{main}|$line";
    echo implode("\t", array_reverse(array_slice($frames, 1))), "\n";
}

function leaf($count = 200) {
    if ($GLOBALS["is_noting"])
        note();
    for ($sum = 0; $count > 0; $count--)
        $sum ^= $count;
    return $sum + 1;
}

function plain() {
    leaf();
    leaf();
}

function through_c() {
    array_map(function ($count) {
        return leaf($count);
    }, [200]);
}

class Größe {
    static function measure() {
        leaf();
    }

    function __get($name) {
        return leaf();
    }
}

function objects() {
    Größe::measure();
    (new Größe)->width;
    (new class { function 函数() { leaf(); } })->函数();
}

function produce() {
    yield leaf(400);
    yield leaf(400);
}

function relay() {
    yield from produce();
}

function gather() {
    yield from relay();
}

function generators() {
    foreach (gather() as $value);
}

function fail() {
    throw new Exception("" . leaf(900));
}

function exceptions() {
    try {
        fail();
    } catch (Exception $e) {
    }
}

function in_fiber() {
    while (leaf(400))
        Fiber::suspend();
}

function fibers() {
    static $fiber;
    $fiber ? $fiber->resume() : ($fiber = new Fiber("in_fiber"))->start();
    leaf(400);
}

function descend($levels) {
    return $levels ? descend($levels - 1) : leaf(150000);
}

function recursion() {
    descend((int)getenv("LEVELS"));
}

function now() {
    $used = getrusage();
    return $used["ru_utime.tv_sec"] + $used["ru_utime.tv_usec"] / 1e6;
}

foreach (array_slice($argv, 2) as $work) {
    $stop = now() + $argv[1] / ($argc - 2);
    for ($round = 0; $round % 64 != 63 || now() < $stop; $round++) {
        $is_noting = $round == 0;
        $work();
    }
}
