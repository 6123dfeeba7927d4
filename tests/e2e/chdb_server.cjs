// ClickHouse's HTTP interface, as far as perfd uses it, before the engine of npm's chdb.
// Arguments: the path of that package, a port on loopback, and a directory for its data.
"use strict";
const fs = require("fs");
const http = require("http");
const zlib = require("zlib");

const [chdb, port, directory] = process.argv.slice(2);
const session = new (require(chdb).Session)(`${directory}/data`);
const rows = `${directory}/rows`;

async function run(statement) {
    return Buffer.from((await session.queryAsync(statement, {format: "TabSeparated"})).bytes());
}

async function answer(request, body) {
    const settings = new URL(request.url, "http://127.0.0.1").searchParams;
    const statement = settings.get("query");
    await run(`USE ${settings.get("database") ?? "default"}`);
    if (!statement)
        return run(body.toString());
    if (statement.startsWith("INSERT")) {
        fs.writeFileSync(rows, request.headers["content-encoding"] ? zlib.gunzipSync(body) : body);
        return run(statement.replace(" FORMAT ", ` FROM INFILE '${rows}' FORMAT `));
    }
    fs.writeFileSync(rows, body.subarray(body.indexOf("\r\n\r\n") + 4, body.lastIndexOf("\r\n--")));
    await run(`CREATE OR REPLACE TABLE wanted (${settings.get("wanted_structure")}) ENGINE = Memory`);
    await run(`INSERT INTO wanted FROM INFILE '${rows}' FORMAT ${settings.get("wanted_format")}`);
    return run(statement);
}

http.createServer(async (request, response) => {
    const parts = [];
    for await (const part of request)
        parts.push(part);
    try {
        response.end(await answer(request, Buffer.concat(parts)));
    } catch (error) {
        response.writeHead(/UNKNOWN_(TABLE|DATABASE)/.test(error.message) ? 404 : 400);
        response.end(error.message);
    }
}).listen(Number(port), "127.0.0.1");
