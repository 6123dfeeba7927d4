#!/bin/sh
# embed.sh VERSION: prints the page, up to its data, as a C string. The modules become one script,
# so their top-level names must differ, each import must be one line, and only main.js may use
# another module while it loads.
set -eu
cd "$(dirname "$0")"
export LC_ALL=C
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

{
    for module in *.js; do
        [ "$module" = main.js ] || cat "$module"
    done
    cat main.js
} | sed -e '/^import /d' -e 's/^export //' >"$work/script"

# What the Content-Security-Policy allows: an element's text, which starts with a newline.
digest() {
    { echo && cat "$1"; } | sha256sum | cut -c-64 | tr a-f A-F | basenc -d --base16 | base64
}

sed -e "s|@SCRIPT_HASH@|$(digest "$work/script")|" -e "s|@STYLE_HASH@|$(digest style.css)|" \
    -e "s|@VERSION@|$1|" -e '/^<style>$/r style.css' -e "/^<script type=.module.>$/r $work/script" \
    page.html | sed -e 's/[\\"?]/\\&/g' -e 's/.*/"&\\n"/'
