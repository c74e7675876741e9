# Runs the gate on the examples. To use it elsewhere, replace `./` by OWNER/dhncheck@REVISION, and name your manifest.
name: gate
on: [push, pull_request]
permissions:
  contents: read

jobs:
  dhncheck:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v7
      - run: rustup default 1.100
      - uses: ./
        with:
          manifest: examples/dhncheck.toml
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
          arguments: --html report.html --total-timeout 600
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: dhncheck-${{ matrix.shard }}
          path: report.html
