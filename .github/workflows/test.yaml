name: Test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 1,15 * *"

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { resolution: lowest-direct, extra: test }
          - { resolution: highest, extra: test-torch }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install uv
      - run: uv pip install --system --torch-backend cpu --resolution ${{ matrix.resolution }} ".[${{ matrix.extra }},dev]"
      - run: ruff check . && ruff format --check .
        if: matrix.extra == 'test-torch'
      - run: pytest -n auto
