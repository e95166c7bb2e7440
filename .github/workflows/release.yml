# Builds the command, the wheels and the npm packages, tries each as a user would, and attaches them to a draft release.
# It publishes nothing to PyPI or npm. See "Make a release" in CONTRIBUTING.md.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # A program runs only where glibc is at least as new as where it was built, so these are the oldest Linux runners.
        include:
          - { platform: linux-x64, runner: ubuntu-22.04 }
          - { platform: linux-arm64, runner: ubuntu-22.04-arm }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/package target/packages
      - run: scripts/try-packages target/packages
      # The last job makes this package again, so that it depends on every platform's.
      - run: rm target/packages/agent-boundary-[0-9]*.tgz
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: target/packages/*
          if-no-files-found: error

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - uses: actions/download-artifact@v4
        with: { path: target/packages, merge-multiple: true }
      - name: Make the npm package for all platforms
        run: |
          programs=()
          for archive in target/packages/harness-*.tar.gz; do
              platform=$(basename "$archive" .tar.gz | cut -d- -f2,3)
              mkdir "target/$platform"
              tar -xzf "$archive" -C "target/$platform"
              programs+=("$platform=target/$platform/harness")
          done
          npm ci --ignore-scripts --prefix typescript
          node typescript/scripts/pack.js target/packages "${programs[@]}"
          cd target/packages
          sha256sum -- * > ../SHA256SUMS
      - name: Draft the release
        if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          [ "$GITHUB_REF_NAME" = "v$(node -p 'require("./typescript/package.json").version')" ]
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file CHANGELOG.md target/packages/* target/SHA256SUMS
