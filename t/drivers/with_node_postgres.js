// One connection of node-postgres, steered by the tests in this folder.
const { on } = require("node:events");
const { createInterface } = require("node:readline");
const { Client } = require("pg");

async function main() {
  const client = new Client(process.argv[2]);
  const heard = on(client, "notification");
  await client.connect();

  for await (const line of createInterface({ input: process.stdin })) {
    const [command, first, ...values] = line.split("\t");
    let answer = "ok";
    if (command === "listen") {
      await client.query(`LISTEN ${client.escapeIdentifier(first)}`);
    } else if (command === "run") {
      await client.query(first.replace("?", "$$1").replace("?", "$$2"), values);
    } else if (command === "get") {
      answer = (await client.query({ text: first, rowMode: "array" })).rows.join("\t");
    } else if (command === "wait") {
      const [{ processId, channel, payload }] = (await heard.next()).value;
      answer = `${processId}\t${channel}\t${payload}`;
    }
    console.log(answer);
  }
  await client.end();
}

main();
