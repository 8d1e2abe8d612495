# shellcheck shell=bash
# Four drivers and a job queue, which the tests run unmodified.

apt_install python3-venv libpostgresql-jdbc-java
command -v javac >/dev/null || apt_install default-jdk-headless
command -v npm >/dev/null || apt_install nodejs npm

drivers=$FASTNOTIFY_TOOLS/drivers
procrastinate=procrastinate==3.10.0
node_postgres=pg@8.23.1

[[ -x $drivers/bin/pip ]] || /usr/bin/python3 -m venv "$drivers"
"$drivers/bin/pip" install -q 'psycopg[binary]==3.3.11' asyncpg==0.32.0 "$procrastinate"

npm ls --prefix "$drivers" "$node_postgres" >/dev/null 2>&1 ||
	npm install --silent --save-exact --prefix "$drivers" "$node_postgres"

# mypy reads its types.
"$FASTNOTIFY_TOOLS/lint/bin/pip" install -q "$procrastinate"
