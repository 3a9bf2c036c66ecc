# A tag such as v0.2.0 builds the wheels and plain binaries, and attaches them to a GitHub release.
# Started by hand, it only builds them. It publishes to no package registry.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  MATURIN_VERSION: "1.17.3"
  ZIG_VERSION: "0.17.1"

defaults:
  run:
    shell: bash

jobs:
  build:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    strategy:
      matrix:
        # Each builds for its own processor, so that it can try the result. Zig links against an older glibc than the runner's.
        include:
          - target: x86_64-unknown-linux-gnu
            runner: ubuntu-24.04
            options: --zig --compatibility manylinux_2_28
          - target: aarch64-unknown-linux-gnu
            runner: ubuntu-24.04-arm
            options: --zig --compatibility manylinux_2_28
          - target: x86_64-apple-darwin
            runner: macos-15-intel
          - target: aarch64-apple-darwin
            runner: macos-15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # The vendored OpenSSL and librdkafka also need Perl, make and a C++ compiler, which the runners have.
      - name: Install the build tools
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          python3 -m venv "$RUNNER_TEMP/tools"
          "$RUNNER_TEMP/tools/bin/pip" install "maturin==$MATURIN_VERSION" "ziglang==$ZIG_VERSION"
          echo "$RUNNER_TEMP/tools/bin" >> "$GITHUB_PATH"

      - name: Check that the tag is the crate's version
        if: github.ref_type == 'tag'
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" <(head Cargo.toml)

      - name: Build the wheel
        run: maturin build --release --out dist ${{ matrix.options }}

      - name: Install the wheel, and load the example with it
        run: |
          python3 -m venv "$RUNNER_TEMP/trial"
          "$RUNNER_TEMP/trial/bin/pip" install dist/*-py3-none-*.whl
          cd examples/shop
          "$RUNNER_TEMP/trial/bin/python" -c "import delta_scd; print(delta_scd.Project().load())"
          "$RUNNER_TEMP/trial/bin/scd" verify

      - name: Pack the wheel's binary
        run: tar -czf "dist/scd-${{ matrix.target }}.tar.gz" LICENSE -C "$RUNNER_TEMP/trial/bin" scd

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  release:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true

      - name: Attach the files to a release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.whl *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" ./* --verify-tag --notes "CHANGELOG.md says what is new, and how to upgrade."
