name: CI
on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    # The set-up scripts need Debian 12. The lab needs network namespaces and mounts.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --shm-size 8g --volume /cache
    env:
      ORLOP_CACHE: /cache
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/toolchains
      - run: make test
      - run: make release REGISTRY="${REGISTRY:-localhost}" DOWNLOADS="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
        env:
          REGISTRY: ${{ vars.REGISTRY }}
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: bin/release
