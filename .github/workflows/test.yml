name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  # The README's full test run, on the Debian release that it is written for.
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    container:
      image: debian:12
      # The tests wait for servers to be reaped, and mount file systems in fresh roots.
      options: --init --privileged --shm-size=2g
    steps:
      # Without git, the checkout would have no history.
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates git
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: scripts/test --all

  assertions:
    strategy:
      fail-fast: false
      matrix:
        branch: [REL_18_STABLE, REL_19_STABLE]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: debian:12
      options: --init --shm-size=2g
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: scripts/setup
      - name: Build PostgreSQL with assertions
        run: |
          apt-get install -y --no-install-recommends bison flex zlib1g-dev
          git clone --depth 1 --branch ${{ matrix.branch }} https://github.com/postgres/postgres /tmp/postgres
          cd /tmp/postgres
          ./configure --prefix=/opt/postgres --enable-cassert --enable-debug \
            --with-ssl=openssl --with-gssapi --without-icu --without-readline
          make -s -j "$(nproc)" install-world-bin
      - run: scripts/check /opt/postgres/bin/pg_config

  # The scripts need Debian, so this runs the SQL and isolation tests only.
  macos:
    runs-on: macos-15
    timeout-minutes: 20
    env:
      PGDATA: /tmp/fastnotify-data
      LC_ALL: en_US.UTF-8
    steps:
      - uses: actions/checkout@v4
      - run: |
          brew install postgresql@18
          echo "$(brew --prefix postgresql@18)/bin" >>"$GITHUB_PATH"
      - run: make install
      - run: |
          initdb --no-sync
          pg_ctl -o '-c shared_preload_libraries=fastnotify' -l /tmp/server.log start
          make installcheck
      - if: failure()
        run: cat regression.diffs output_iso/regression.diffs /tmp/server.log
