// A cache of prices that the database invalidates.  Type a product's id to look it up.

const readline = require("node:readline");
const { Client } = require("pg");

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
  if (payload) prices.delete(Number(payload));
  else prices.clear();
  console.log(`invalidated ${payload || "all"}`);
});

// Changes go unheard without the connection, so the cache must not outlive it.
client.on("error", (error) => {
  console.error(error.message);
  process.exit(1);
});

async function main() {
  await client.connect();
  // Listen before the first lookup: each change is then either read or heard.
  await client.query("SELECT fastnotify_listen('products')");

  for await (const line of readline.createInterface({ input: process.stdin })) {
    if (/^\d{1,9}$/.test(line)) console.log(`${line}: ${(await getPrice(Number(line))) ?? "none"}`);
    else console.log("type a product's id");
  }
  await client.end();
}

main();
