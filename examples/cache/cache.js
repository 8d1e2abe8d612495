// A cache of one tenant's prices, which the database invalidates.
// Run it with the tenant's name, and type a product's id to look it up.

const readline = require("node:readline");
const { Client } = require("pg");

const tenant = process.argv[2] ?? "acme";
const client = new Client();

// It holds promises, so that a change during a lookup drops that lookup too.
const prices = new Map();

async function loadPrice(id) {
  console.log(`loading ${id}`);
  const { rows } = await client.query("SELECT price FROM products WHERE id = $1", [id]);
  return rows[0]?.price;
}

function getPrice(id) {
  if (!prices.has(id)) prices.set(id, loadPrice(id));
  return prices.get(id);
}

client.on("notification", ({ payload }) => {
  const { op, key } = JSON.parse(payload);
  if (op === "TRUNCATE") prices.clear();
  else prices.delete(key.id);
  console.log(`invalidated ${key?.id ?? "all"}`);
});

// Changes go unheard without the connection, so the cache must not outlive it.
client.on("error", (error) => {
  console.error(error.message);
  process.exit(1);
});

async function main() {
  await client.connect();
  await client.query("SELECT set_config('role', $1, false)", [tenant]);
  // Listen before the first lookup: each change is then either read or heard.
  await client.query("SELECT fastnotify_listen($1)", [`products.${tenant}`]);

  for await (const line of readline.createInterface({ input: process.stdin })) {
    if (/^\d{1,9}$/.test(line)) console.log(`${line}: ${(await getPrice(Number(line))) ?? "none"}`);
    else console.log("type a product's id");
  }
  await client.end();
}

main();
