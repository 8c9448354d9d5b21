# The checks that take too long for every change. Each is split over several jobs, since a job may last 6 hours at most.
name: weekly
on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  sweep:
    strategy:
      fail-fast: false
      matrix:
        shard: [0, 1, 2, 3, 4, 5, 6, 7]
    runs-on: ubuntu-latest
    timeout-minutes: 180
    container:
      image: python:3.11-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # the sweep runs the notebooks of earlier releases
      - shell: bash
        run: |
          source .ci/tools.sh
          uv run pytest -m sweep --shard ${{ matrix.shard }}/${{ strategy.job-total }}
  exercises:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      names: ${{ steps.list.outputs.names }}
    steps:
      - uses: actions/checkout@v7
      - run: pipx install uv
      - id: list
        run: |
          names=$(uv run python -c "import json; from stampede import exercises; print(json.dumps(exercises.names()))")
          echo "names=$names" >> "$GITHUB_OUTPUT"
  mutations:
    needs: exercises
    strategy:
      fail-fast: false
      matrix:
        exercise: ${{ fromJSON(needs.exercises.outputs.names) }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
      - run: pipx install uv
      - run: uv run python tools/mutate.py ${{ matrix.exercise }}
