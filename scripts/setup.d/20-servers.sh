# shellcheck shell=bash
# PostgreSQL 16 to 18, which Debian 12 does not have, from conda-forge.

for major in 16 17 18; do
	pg_config_of "$major" >/dev/null && continue

	if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
		echo "PostgreSQL $major is left out.  To get it, put micromamba on PATH, or install" \
			"postgresql-$major and postgresql-server-dev-$major from the PostgreSQL project." >&2
		continue
	fi

	echo "Installing PostgreSQL $major" >&2
	"$installer" create -q -y -p "$FASTNOTIFY_TOOLS/pg$major" \
		--override-channels -c conda-forge "postgresql=$major" >&2
done
