name: Qualify
on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: qualify
env:
  ORLOP_CACHE: /cache
# A hosted job ends after six hours, and all suites take longer. So each has a job, and all get the same programs.
jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # The set-up scripts need Debian 12.
    container:
      image: rust:1.95-bookworm
      options: --init --volume /cache
    outputs:
      suites: ${{ steps.list.outputs.suites }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/toolchains
      - run: make qualify-build
      - id: list
        run: echo "suites=[\"$(make -s qualify-suites | sed 's/ /", "/g')\"]" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: build
          path: bin/qualify
          retention-days: 7

  suite:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        suite: ${{ fromJSON(needs.build.outputs.suites) }}
    runs-on: ubuntu-latest
    timeout-minutes: 355
    # The lab needs network namespaces and mounts.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --shm-size 8g --volume /cache
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade suite builds the last release.
          fetch-depth: 0
      - uses: ./.github/actions/toolchains
      - uses: actions/download-artifact@v4
        with:
          name: build
          path: bin/qualify
      # This limit leaves time to keep the log.
      - run: make qualify SUITES=${{ matrix.suite }}
        timeout-minutes: 340
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: result-${{ matrix.suite }}
          path: bin/qualify/*/${{ matrix.suite }}.*
          overwrite: true

  table:
    needs: suite
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    env:
      ORLOP_CACHE: /tmp/orlop
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: result-*
          merge-multiple: true
          path: bin/qualify
      - run: make -s qualify-table | tee "$GITHUB_STEP_SUMMARY"
        # Naming it turns pipefail on.
        shell: bash
