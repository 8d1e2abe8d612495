# shellcheck shell=bash
# PostgreSQL 15, a compiler, and what the test suites use.

apt_install "${BUILD_PACKAGES[@]}" ca-certificates git openssl procps \
	postgresql-15 postgresql-server-dev-15 postgresql-15-pgtap postgresql-15-pgaudit \
	libtap-parser-sourcehandler-pgtap-perl libipc-run-perl libio-socket-ssl-perl \
	libgssapi-perl krb5-user libpq-dev pkg-config

# The GSSAPI test starts a KDC of its own, so these must not become services.
for package in krb5-kdc krb5-admin-server; do
	package_installed "$package" && continue
	apt_install "$package"
	as_root update-rc.d "$package" disable
done
