name: Measure pairs

on:
  schedule:
    - cron: "43 3 * * 2"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # This job runs whatever PyPI has newly published, so it may not write to the repository.
  measure:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make pairs ARGS='--minutes 45'
      - uses: actions/upload-artifact@v4
        with:
          name: trials
          path: maintain/pair-trials.tsv

  propose:
    needs: measure
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: trials
          path: maintain
      - run: make pairs ARGS='--minutes 0'
      - name: Open a pull request with the new trials
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add compat docs/advisories.md maintain/pair-trials.tsv
          git diff --cached --quiet && exit
          git switch --create "pairs-$GITHUB_RUN_ID"
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit --message "Measure further releases" \
            --message "Check that each new error belongs to its pair: see docs/adding-an-advisory.md."
          git push --set-upstream origin HEAD
          gh pr create --fill
