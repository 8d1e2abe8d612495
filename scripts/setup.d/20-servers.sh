# shellcheck shell=bash
# PostgreSQL 16 to 18, which Debian 12 does not have, from conda-forge.

for major in 16 17 18; do
	pg_config_of "$major" >/dev/null && continue

	installer=$(command -v micromamba || command -v mamba || command -v conda) ||
		die "PostgreSQL $major is missing, and so is micromamba, which would install it.
Debian packages neither.  Put micromamba (or mamba, or conda) on PATH, or install
postgresql-$major and postgresql-server-dev-$major from the PostgreSQL project's apt repository.
\"scripts/check 15\" works without them."

	echo "Installing PostgreSQL $major" >&2
	"$installer" create -q -y -p "$FASTNOTIFY_TOOLS/pg$major" \
		--override-channels -c conda-forge "postgresql=$major" >&2
done
