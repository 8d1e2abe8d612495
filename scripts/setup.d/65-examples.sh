# shellcheck shell=bash
# The Go example's modules, where the tests can read them.  The other examples
# use the drivers of an earlier step.

command -v go >/dev/null || apt_install golang-go
env -C examples/worker/go GOMODCACHE="$FASTNOTIFY_TOOLS/go" go mod download -modcacherw
