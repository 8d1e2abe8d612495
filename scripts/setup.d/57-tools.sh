# shellcheck shell=bash
# Tools that meet the extension's tables: two that manage schemas, and pg_repack.

apt_install ruby-activerecord ruby-pg postgresql-15-repack
"$FASTNOTIFY_TOOLS/drivers/bin/pip" install -q 'alembic~=1.13'
