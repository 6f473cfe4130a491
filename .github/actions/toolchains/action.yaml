name: Toolchains
description: Adds Go and the linters to Rust's image
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v5
      with:
        go-version-file: go.mod
    - run: git config --global --add safe.directory "$PWD" && rustup component add clippy rustfmt
      shell: bash
