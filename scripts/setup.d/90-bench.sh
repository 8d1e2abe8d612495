# shellcheck shell=bash
# What the benchmark compares with, Redis and pgmq's SQL, and what it traces with.
# PgBouncer comes from the step "features".

apt_install binutils strace

if ! package_installed redis-server; then
	apt_install redis-server
	as_root update-rc.d redis-server disable
fi

[[ -f $FASTNOTIFY_TOOLS/pgmq/pgmq/sql/pgmq.sql ]] ||
	"$FASTNOTIFY_TOOLS/drivers/bin/pip" install -q --no-deps --target "$FASTNOTIFY_TOOLS/pgmq" pgmq==1.1.4
