"""One connection of psycopg 3, steered by the tests in this folder."""

import sys

import psycopg
from psycopg import sql

arrived = []
with psycopg.connect(sys.argv[1], autocommit=True) as connection:
    for line in sys.stdin:
        command, *arguments = line.rstrip("\n").split("\t")
        answer = "ok"
        if command == "listen":
            connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(arguments[0])))
        elif command == "run":
            connection.execute(arguments[0].replace("?", "%s"), arguments[1:] or None)
        elif command == "get":
            answer = "\t".join(row[0] for row in connection.execute(arguments[0]))
        elif command == "wait":
            arrived = arrived or list(connection.notifies(stop_after=1))
            heard = arrived.pop(0)
            answer = f"{heard.pid}\t{heard.channel}\t{heard.payload}"
        print(answer, flush=True)
