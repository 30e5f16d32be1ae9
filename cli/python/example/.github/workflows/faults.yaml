# Blocks a pull request that makes the agent fail under a fault. It starts no server, and needs no key.
# To record again: mcpfault sweep --config mcp.json --out out --record refund.recording -- python agent.py {config} careful
# And then:        cp out/sweep.json baseline.json
name: faults
on: pull_request
permissions:
  contents: read
jobs:
  sweep:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install mcp
      - uses: OWNER/mcpfault@REF # wherever you keep mcpfault's repository
        with:
          config: mcp.json
          replay: refund.recording
          baseline: baseline.json
          command: python agent.py {config} careful
