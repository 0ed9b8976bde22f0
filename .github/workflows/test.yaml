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
          - { python: "3.11", resolution: lowest-direct, extra: test }
          - { python: "3.11", resolution: highest, extra: test-torch }
          - { python: "3.12", resolution: highest, extra: test }
          - { python: "3.13", resolution: highest, extra: test }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install uv
      - run: uv pip install --system --torch-backend cpu --resolution ${{ matrix.resolution }} ".[${{ matrix.extra }},dev]"
      - run: ruff check . && ruff format --check .
        if: matrix.extra == 'test-torch'
      - run: pytest -n auto
