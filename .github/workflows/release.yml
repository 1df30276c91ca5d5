# Builds the binary and the wheel for each system, and drafts a release with them.
# It is linted with the tests, but it has never run.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  supply-chain:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories
      # The compiler that built the committed module. Another gives other bytes.
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          targets: wasm32-unknown-unknown
      - name: Rebuild the built-in module, and compare its bytes
        run: |
          policies/rules/build --check "$RUNNER_TEMP/rules.wasm"
          cmp "$RUNNER_TEMP/rules.wasm" policies/rules/rules.wasm

  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # An old glibc, so that the files run on any newer one.
          - target: x86_64-unknown-linux-gnu
            runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
          - target: aarch64-unknown-linux-gnu
            runner: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
          - target: aarch64-apple-darwin
            runner: macos-15
          - target: x86_64-apple-darwin
            runner: macos-15-intel
          # Cross-compiled, as tests/windows does it.
          - target: x86_64-pc-windows-gnu
            runner: ubuntu-24.04
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      TARGET: ${{ matrix.target }}
      COMPATIBILITY: ${{ matrix.container && 'manylinux_2_28' || 'pypi' }}
      MACOSX_DEPLOYMENT_TARGET: "11.0"
      # Random numbers then come from the system, which spares each command that signs 35 ms.
      AWS_LC_SYS_NO_JITTER_ENTROPY: "1"
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          targets: ${{ matrix.target }}
      - if: matrix.container
        run: echo /opt/python/cp311-cp311/bin >>"$GITHUB_PATH"
      - if: ${{ !matrix.container }}
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: contains(matrix.target, 'windows')
        run: sudo apt-get update && sudo apt-get install -y gcc-mingw-w64-x86-64 nasm
      - name: Build the wheel, and take the binary out of it
        run: |
          export MATURIN_PEP517_ARGS="--locked --target $TARGET --compatibility $COMPATIBILITY"
          python -m pip wheel --no-deps --wheel-dir dist ./host/python
          python -m zipfile --extract dist/*.whl unpacked
          scripts=$(echo unpacked/*.data/scripts)
          chmod +x "$scripts"/*
          cp LICENSE "$scripts"
          tar -czf "dist/oncegate-$TARGET.tar.gz" -C "$scripts" .
      - name: Try it
        if: ${{ !contains(matrix.target, 'windows') }}
        run: |
          python -m venv trial
          trial/bin/pip install dist/*.whl
          trial/bin/python -c 'import oncegate'
          trial/bin/oncegate demo
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  try-on-windows:
    needs: build
    runs-on: windows-2025
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: x86_64-pc-windows-gnu
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - shell: bash
        run: |
          python -m pip install ./*.whl
          python -c 'import oncegate'
          oncegate demo
          oncegate init
          # Each account that has access is a line with rights in brackets.
          test "$(icacls .oncegate/keys/secret.key | grep -c ':(')" = 1

  draft:
    if: github.ref_type == 'tag'
    needs: [supply-chain, build, try-on-windows]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum oncegate-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag oncegate-* SHA256SUMS
