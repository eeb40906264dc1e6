# Untested: this workflow passes actionlint, but has never run. scripts/dist, which it calls, is tested on Linux.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  viewer:
    strategy:
      matrix:
        include:
          - { runner: macos-latest, target: aarch64-apple-darwin }
          - { runner: macos-latest, target: x86_64-apple-darwin }
          - { runner: windows-latest, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
      # So that Windows needs no Visual C++ runtime.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup target add "$TARGET"
      - run: cargo build --locked --release --package gptui --target "$TARGET"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            target/${{ matrix.target }}/release/gptui
            target/${{ matrix.target }}/release/gptui.exe
          if-no-files-found: error

  packages:
    needs: viewer
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: target/viewers
      - run: sudo apt-get update && sudo apt-get install --yes qemu-user libc6-arm64-cross man-db python3-wheel
      - run: scripts/dist --binaries target/viewers
      - run: scripts/check-dist
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist
      - if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes target/dist/*
