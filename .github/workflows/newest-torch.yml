name: Newest torch

on:
  schedule:
    - cron: "17 5 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      # Later than CI's, since torch drops old Pythons.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: make newest-torch
      - if: ${{ !cancelled() }}
        run: make test-heavy ARGS=tests/job/test_newest_torch.py
