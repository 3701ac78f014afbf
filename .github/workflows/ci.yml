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
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Make room for the install
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: requirements*.lock
      - name: Lint and check types
        run: make lint
      - name: Test
        run: make test

  # The job that users call, on the synthetic demo.
  demo:
    uses: ./.github/workflows/build-rknn.yml
    with:
      config: configs/demo.yaml
      targets: rv1126b
      yolo2rknn-repository: ${{ github.repository }}
      yolo2rknn-ref: ${{ github.sha }}
