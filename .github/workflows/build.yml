# Builds a wheel and a binary for each platform, tries both, and keeps them as artifacts.
# It publishes nothing.
name: Build

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      PACKAGE: splashdown-${{ matrix.target }}
    steps:
      # The fixtures' paths are longer than Windows allows by default.
      - run: git config --global core.longpaths true
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal

      - name: Build the binary, with its man pages and completions
        run: |
          cargo install --locked --path crates/cli --root "$PACKAGE" --no-track
          cp README.md LICENSE-* "$PACKAGE"
          cd "$PACKAGE"
          bin/splashdown man share/man/man1
          mkdir share/completions
          for shell in bash fish powershell zsh; do
            bin/splashdown completions $shell > share/completions/splashdown.$shell
          done

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist
          target: ${{ matrix.target }}
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          manylinux: "2_28"

      - name: Try both
        run: |
          "$PACKAGE/bin/splashdown" verify fixtures/orbax/tiny
          "$PACKAGE/bin/splashdown" sample fixtures/models/unet/checkpoint --size 8x8 --steps 2
          python -m pip install dist/*.whl
          python -c 'import splashdown; assert splashdown.load("fixtures/orbax/tiny")["params"]'
          tar -czf "$PACKAGE.tar.gz" "$PACKAGE"

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.PACKAGE }}
          path: |
            dist/*.whl
            ${{ env.PACKAGE }}.tar.gz
          if-no-files-found: error
