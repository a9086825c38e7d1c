# A tag such as v0.1.0 builds an archive for each system, and drafts a release with them.
name: Release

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
  audit:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2

  package:
    strategy:
      fail-fast: false
      matrix:
        # The oldest Ubuntu gives the widest range of glibc.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-14, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/package
      - name: Run the unpacked program
        run: |
          mkdir unpacked && tar -xzf target/package/*.tar.gz -C unpacked --strip-components 1
          version=$(unpacked/wakeline --version)
          [ "$GITHUB_REF_TYPE" != tag ] || [ "$version" = "wakeline ${GITHUB_REF_NAME#v}" ]
      - name: Run its demo
        if: matrix.os == 'ubuntu-22.04'
        run: unpacked/wakeline demo --seconds 2
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: target/package/*.tar.gz*

  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: docker build -t wakeline . && docker run --rm wakeline --version

  draft:
    if: github.ref_type == 'tag'
    needs: [audit, package, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: archives
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --notes-file CHANGELOG.md archives/*
        env:
          GH_TOKEN: ${{ github.token }}
