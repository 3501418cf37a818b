name: Images

on:
  workflow_dispatch:
  push:
    branches: [main]
    paths: &sources
      - .github/workflows/images.yml
      - pyproject.toml
      - scripts/test-image
      - src/laneprobe/cli/container*.py
      - src/laneprobe/containers/**
  pull_request:
    paths: *sources

permissions:
  contents: read

jobs:
  fresh-root:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install --yes debootstrap debian-archive-keyring python3-venv
      - run: sudo scripts/test-image

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        runtime: [docker, apptainer]
        variant:
          - --cpu
          - --cuda
          - --rocm=7.0
          - --rocm=7.1
          - --rocm=7.2
          - --rocm=7.0 --asan
          - --rocm=7.1 --asan
          - --rocm=7.2 --asan
    steps:
      - uses: actions/checkout@v4
      - name: Make room, as ROCm and its PyTorch take tens of gigabytes
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift /opt/hostedtoolcache
      - name: Install Apptainer
        if: matrix.runtime == 'apptainer'
        run: sudo add-apt-repository --yes ppa:apptainer/ppa && sudo apt-get install --yes apptainer
      - name: Install laneprobe
        run: python3 -m venv "$RUNNER_TEMP/venv" && "$RUNNER_TEMP/venv/bin/pip" install .
      - name: Build the image
        run: sudo "$RUNNER_TEMP/venv/bin/laneprobe" container build --${{ matrix.runtime }} ${{ matrix.variant }}
      - name: Run the demo in it
        run: >-
          sudo "$RUNNER_TEMP/venv/bin/laneprobe" container run --${{ matrix.runtime }} ${{ matrix.variant }} --no-gpu
          -- sh -c 'laneprobe doctor && laneprobe demo'
