// Sends each browser its tenant's products, and then their changes, as server-sent events.
// All that it must know of a browser is the last event's id, so any instance can take over.

const { readFileSync } = require("node:fs");
const { createServer } = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");
const { Client } = require("pg");

const { HOST = "127.0.0.1", PORT = 8080, HEARTBEAT_MS = 10_000 } = process.env;
const page = readFileSync(`${__dirname}/index.html`);
const browsers = new Set(); // Each is { response, tenant, id, due }; "due" means it may be behind.

// AUTHENTICATION GOES HERE.  This believes the URL, so anybody can be any tenant.
// Return the tenant of the request's verified session instead, or null.
function authenticate(request) {
  return /[?&]tenant=([\w-]{1,64})(&|$)/.exec(request.url)?.[1];
}

const server = createServer((request, response) => {
  const [path] = request.url.split("?");
  if (path === "/") return response.writeHead(200, { "Content-Type": "text/html" }).end(page);
  if (path !== "/events") return response.writeHead(404).end();
  const tenant = authenticate(request);
  if (!tenant) return response.writeHead(403).end();

  response.writeHead(200, { "Content-Type": "text/event-stream", "Cache-Control": "no-store" });
  response.flushHeaders();
  const browser = { response, tenant, id: request.headers["last-event-id"] ?? "", due: true };
  browsers.add(browser);
  response.on("close", () => browsers.delete(browser));
  response.setTimeout(3 * HEARTBEAT_MS, () => response.destroy()); // It has stopped reading.
});

// A line break would end the field, so each line of the data gets a field of its own.
const event = (type, id, data) =>
  `event: ${type}\nid: ${id}\ndata: ${data.replace(/\r\n?|\n/g, "\ndata: ")}\n\n`;

// Our ids are the server's timeline, a colon, and fastnotify's id.  A failover starts a new
// timeline, and so reloads all: a copy may show writes that were lost though its id was not.
async function getPosition(db) {
  const { rows } = await db.query(`
    SELECT fastnotify_position('gateway') AS position,
           left(pg_walfile_name(pg_current_wal_lsn()), 8) || ':' AS timeline,
           EXISTS (SELECT FROM fastnotify_watches WHERE relid = 'products'::regclass
                   AND channel = 'products.{tenant}' AND enabled) AS watched`);
  return rows[0];
}

// The position comes first, so each change is in the rows, or follows the id, or both.
async function reload(db, tenant) {
  const { position, timeline, watched } = await getPosition(db);
  if (!watched) return { id: "", text: event("paused", "", "{}") }; // Without an id, we try again.
  await db.query("BEGIN READ ONLY");
  await db.query("SELECT set_config('app.tenant', $1, true)", [tenant]);
  const { rows } = await db.query(
    `SELECT coalesce(json_agg(p), '[]')::text AS json
     FROM (SELECT id, name, price FROM products WHERE tenant = $1) p`,
    [tenant],
  );
  await db.query("COMMIT");
  return { id: timeline + position, text: event("reload", timeline + position, rows[0].json) };
}

// A TRUNCATE, also with "reload" or "paused", and an oversized row send us back to the table.
function needsReload({ payload }) {
  try {
    const { op, oversized } = JSON.parse(payload);
    return oversized || !["INSERT", "UPDATE", "DELETE"].includes(op);
  } catch {
    return true; // So does a NOTIFY by hand.
  }
}

// Returns the text that follows an id, the next id, and whether there may be more.
async function advance(db, tenant, id, { position, timeline, watched }) {
  if (!watched || !id.startsWith(timeline)) return reload(db, tenant);
  let rows;
  try {
    const sql = "SELECT id, payload FROM fastnotify_read('gateway', $1, $2, 500)";
    ({ rows } = await db.query(sql, [id.slice(timeline.length), [`products.${tenant}`]]));
  } catch (error) {
    // Something after the id is gone, or it is no id at all.
    if (error.code === "FN001" || error.code?.startsWith("22")) return reload(db, tenant);
    throw error;
  }
  if (rows.some(needsReload)) return reload(db, tenant);
  // A quiet browser gets the position from before the read, so that its id does not age.
  if (rows.length === 0) return { id: timeline + position, text: `id: ${timeline + position}\n\n` };
  const text = rows.map((row) => event("change", timeline + row.id, row.payload)).join("");
  return { id: timeline + rows.at(-1).id, text, more: true };
}

// Browsers with the same tenant and id share one read.  One that has not taken its last text
// gets no more for now: its backlog stays in the database.
async function serveBrowsers(db) {
  const groups = new Map();
  for (const browser of browsers) {
    if (!browser.due || browser.response.writableNeedDrain) continue;
    const key = JSON.stringify([browser.tenant, browser.id]);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(browser);
  }
  if (groups.size === 0) return false;

  const now = await getPosition(db);
  let busy = false;
  for (const group of groups.values()) {
    const { id, text, more } = await advance(db, group[0].tenant, group[0].id, now);
    const bytes = Buffer.from(text);
    for (const browser of group) Object.assign(browser, { id, due: more }).response.write(bytes);
    busy ||= more;
  }
  return busy;
}

// Follows all channels, only to learn which tenants have news.  It ends by throwing.
async function follow(db) {
  let { position: after } = await getPosition(db);
  for (let heartbeat = 0; ;) {
    if (performance.now() >= heartbeat) {
      for (const browser of browsers) browser.due = true;
      heartbeat = performance.now() + Number(HEARTBEAT_MS);
    }
    // The wait is short, since browsers that connect meanwhile are served after it.
    const timeout = (await serveBrowsers(db)) ? "0" : "200ms";
    await db.query("SELECT fastnotify_wait('gateway', $1, $2)", [after, timeout]);
    const sql = "SELECT id, channel FROM fastnotify_read('gateway', $1, max_count => 10000)";
    const { rows } = await db.query(sql, [after]);
    const channels = new Set(rows.map((row) => row.channel));
    for (const browser of browsers) browser.due ||= channels.has(`products.${browser.tenant}`);
    after = rows.at(-1)?.id ?? after;
  }
}

async function main() {
  for (;;) {
    // The timeouts notice a server that has vanished without closing the connection.
    const db = new Client({ connectionTimeoutMillis: 5_000, query_timeout: 20_000 });
    db.on("error", () => {}); // The next query fails too, and is reported.
    try {
      await db.connect();
      await getPosition(db).catch((error) => {
        if (error.code !== "FN001") throw error;
        return db.query("SELECT subscribe_gateway()"); // It has a gap, or is gone.
      });
      await follow(db);
    } catch (error) {
      console.error(`starting over: ${error.message}`);
    }
    db.end();
    await sleep(500);
  }
}

server.listen(PORT, HOST, () => console.log(`http://${HOST}:${server.address().port}/`));
main();
