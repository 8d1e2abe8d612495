# shellcheck shell=bash
# The model checker, and what the stress checker is built with.

apt_install spin libpq-dev pkg-config
