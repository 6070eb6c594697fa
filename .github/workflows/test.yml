name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian has chromium as a plain package; Ubuntu has only a snap.
    container: python:3.11-bookworm
    timeout-minutes: 45
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - name: Install the browser that the tests of the web pages drive
        run: apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium
      - run: make test-all
