name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    # Debian's packages are what .ci/run is written for: Ubuntu's Chromium is only a snap.
    container:
      image: rust:1.95-bookworm
      options: --shm-size 2g
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: |
          rustup component add clippy rustfmt
          apt-get update
          apt-get install --yes python3-venv
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  # Too heavy a dependency for .ci/run, which everyone runs.
  candle-example:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo run --manifest-path examples/candle/Cargo.toml fixtures/models/image-vae/checkpoint
