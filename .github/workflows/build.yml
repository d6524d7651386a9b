# Tests on the three desktop systems. For a tag it also builds the files of a release, and keeps them as an artifact of
# the run. It publishes nothing.
name: build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for PyTorch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - run: rustup toolchain install stable --component clippy,rustfmt
      - run: .ci/run

  # These machines have no Vulkan driver, so this is all that needs none.
  desktop:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-15, windows-2025]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install stable
      - run: >-
          cargo test --locked --package vitric-cpu --package vitric-file --package vitric-io --package vitric-ir
          --package vitric-passes --package vitric-plan --package vitric-tasks --package vitric-tosa
      - run: cargo build --locked --package vitric-cli
      - run: python scripts/smoke.py target/debug/vitric

  release:
    if: startsWith(github.ref, 'refs/tags/') || github.event_name == 'workflow_dispatch'
    needs: [linux, desktop]
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: linux-x86_64, system: ubuntu-24.04, triple: x86_64-unknown-linux-gnu }
          - { target: linux-arm64, system: ubuntu-24.04-arm, triple: aarch64-unknown-linux-gnu }
          - { target: windows-x86_64, system: windows-2025, triple: x86_64-pc-windows-msvc }
          - { target: macos-arm64, system: macos-15, triple: aarch64-apple-darwin }
          # This machine has the NDK, and sets ANDROID_NDK_HOME.
          - { target: android-arm64, system: ubuntu-24.04, triple: aarch64-linux-android }
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    env:
      TARGET: ${{ matrix.target }}
      TRIPLE: ${{ matrix.triple }}
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install stable --target "$TRIPLE"
      - run: scripts/release "$TARGET"
      - name: Run the command and the wheel
        if: matrix.target != 'android-arm64'
        run: |
          python scripts/smoke.py "target/$TRIPLE/release/vitric"
          python -m pip install dist/*.whl
          python scripts/smoke.py python -m vitric
      - uses: actions/upload-artifact@v4
        with:
          name: part-${{ matrix.target }}
          path: dist/vitric-*

  collect:
    needs: release
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: part-*
          merge-multiple: true
          path: dist
      - run: sha256sum vitric-* > SHA256SUMS
        working-directory: dist
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist
