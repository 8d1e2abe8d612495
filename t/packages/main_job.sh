#!/bin/bash
# In a database that has the extension, a notification must reach another connection's LISTEN
# by the fast path.
set -euo pipefail

output=$(
	psql -XAtq -v ON_ERROR_STOP=1 <<-'SQL'
		LISTEN orders;
		\! psql -Xq -c "NOTIFY orders, '17'"
		SELECT;
		SELECT sent, sent_through_core, delivered FROM pg_stat_fastnotify;
	SQL
)
echo "$output"
grep -q 'notification "orders" with payload "17"' <<<"$output"
grep -qx '1|0|1' <<<"$output"
