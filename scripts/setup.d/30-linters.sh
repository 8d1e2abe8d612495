# shellcheck shell=bash
# Formatters and linters, for the languages that the checkout has.

apt_install clang-format-14 cppcheck perltidy libperl-critic-perl shfmt shellcheck python3-venv

lint=$FASTNOTIFY_TOOLS/lint

# install_once NAME COMMAND...: run the command unless this very command has succeeded before.
install_once() {
	local stamp=$lint/$1.installed
	shift
	[[ -f $stamp && $(<"$stamp") == "$*" ]] && return
	"$@" >&2
	echo "$*" >"$stamp"
}

[[ -x $lint/bin/pip ]] || /usr/bin/python3 -m venv "$lint"
# mypy reads the types of psycopg.
install_once python "$lint/bin/pip" install -q ruff==0.17.8 mypy==2.5.0 'psycopg~=3.2'

if [[ $(project_files '\.[cm]?js$') ]]; then
	command -v npm >/dev/null || apt_install nodejs npm
	install_once node npm install --silent --prefix "$lint" \
		prettier@3.10.3 eslint@9.9.1 @eslint/js@9.9.1 globals@17.15.1
fi

if [[ $(project_files '\.go$') ]]; then
	command -v go >/dev/null || apt_install golang-go
fi

if [[ $(project_files '\.java$') ]]; then
	command -v javac >/dev/null || apt_install default-jdk-headless
	apt_install libpostgresql-jdbc-java
fi

if [[ $(project_files '^\.github/workflows/') ]]; then
	command -v go >/dev/null || apt_install golang-go
	install_once actionlint env GOBIN="$lint/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
fi
