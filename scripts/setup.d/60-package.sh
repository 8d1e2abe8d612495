# shellcheck shell=bash
# PGXN's client and its validator, and pgaudit to run beside.

apt_install pgxnclient unzip postgresql-15-pgaudit

if [[ ! -x $FASTNOTIFY_TOOLS/pgxn/bin/pgxn_meta ]]; then
	# Debian's plain "cargo" is too old.
	command -v cargo >/dev/null || apt_install cargo-web
	echo "Building PGXN's validator" >&2
	CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug \
		--root "$FASTNOTIFY_TOOLS/pgxn" pgxn_meta --version 0.7.0
fi
