# shellcheck shell=bash
# PostgreSQL 15, a compiler, and what the test suites use.

apt_install gcc make libc6-dev libssl-dev libkrb5-dev git rsync openssl procps \
	postgresql-15 postgresql-server-dev-15 postgresql-15-pgtap \
	libtap-parser-sourcehandler-pgtap-perl libipc-run-perl libio-socket-ssl-perl \
	krb5-kdc krb5-admin-server krb5-user
