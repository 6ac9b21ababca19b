name: test
on:
  push:
    branches: [main]
  pull_request:
  schedule:
  - cron: "17 3 * * *"
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    container:
      image: python:3.11-bookworm  # .ci/with-etcd needs Debian's apt sources and keyring
      # The image test, in test-long, mounts file systems.
      options: --init ${{ github.event_name == 'schedule' && '--privileged' || '' }}
    timeout-minutes: ${{ github.event_name == 'schedule' && 60 || 30 }}
    steps:
    - uses: actions/checkout@v4
      with:
        fetch-depth: 0  # the upgrade test runs the first release
    - name: Trust the checkout, which the runner's user owns
      run: |
        git config --global --add safe.directory "$GITHUB_WORKSPACE"
        git config --global --add safe.directory "$GITHUB_WORKSPACE/.git"
    - uses: actions/cache@v4
      with:
        path: ~/.cache/tenantlane
        key: sandbox-${{ hashFiles('.ci/with-etcd', 'operator/tenantlane/sandbox/binaries.py', 'operator/tenantlane/apf/server_info.py') }}
    - name: make test test-faults
      if: github.event_name != 'schedule'
      run: .ci/run
    - name: make test-long
      if: github.event_name == 'schedule'
      run: .ci/run test-long
