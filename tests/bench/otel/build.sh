#!/bin/sh
# For each line of input, does so many rounds of a configure check and a compile, and prints a line.
set -e
checkout=$(dirname "$0")/../../..
export TMPDIR=/dev/shm
cd $TMPDIR
while read -r rounds; do
    for _ in $(seq "$rounds"); do
        echo 'int main() { return 0; }' >conftest.c
        gcc -o conftest conftest.c
        sed s/t/u/ conftest.c | grep -q main
        rm conftest
        gcc -O2 -I"$checkout" -c "$checkout/tests/bench/otel/mails.c"
    done
    echo ready
done
