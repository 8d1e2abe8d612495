"""One connection of asyncpg, steered by the tests in this folder."""

import asyncio
import sys

import asyncpg


async def main():
    connection = await asyncpg.connect(sys.argv[1])
    heard = asyncio.Queue()

    def on_notification(_connection, pid, channel, payload):
        heard.put_nowait(f"{pid}\t{channel}\t{payload}")

    while line := await asyncio.to_thread(sys.stdin.readline):
        command, *arguments = line.rstrip("\n").split("\t")
        answer = "ok"
        if command == "listen":
            await connection.add_listener(arguments[0], on_notification)
        elif command == "run":
            statement = arguments[0].replace("?", "$1", 1).replace("?", "$2", 1)
            await connection.execute(statement, *arguments[1:])
        elif command == "get":
            answer = "\t".join(row[0] for row in await connection.fetch(arguments[0]))
        elif command == "wait":
            answer = await heard.get()
        print(answer, flush=True)
    await connection.close()


asyncio.run(main())
