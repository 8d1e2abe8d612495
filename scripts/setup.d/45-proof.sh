# shellcheck shell=bash
# The model checker.

apt_install spin
