# shellcheck shell=bash
# PgBouncer, a Prometheus SQL exporter and promtool.  The packages of the last two
# would set up services, so they are only unpacked.

if ! package_installed pgbouncer; then
	apt_install pgbouncer
	as_root update-rc.d pgbouncer disable
fi

prometheus=$FASTNOTIFY_TOOLS/prometheus
if [[ ! -x $prometheus/usr/bin/promtool || ! -x $prometheus/usr/bin/prometheus-sql-exporter ]]; then
	echo "Unpacking prometheus and prometheus-sql-exporter" >&2
	mkdir -p "$prometheus"
	cd "$prometheus" || exit
	apt_get update
	apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus prometheus-sql-exporter
	for package in *.deb; do
		dpkg-deb -x "$package" .
		rm "$package"
	done
fi
