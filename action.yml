name: mcpfault
description: Run an MCP fault experiment or a sweep against an agent, and write the verdict to the job's summary
inputs:
  command:
    description: The agent, as a shell command. It gets MCPFAULT_CONFIG or MCPFAULT_URL, and {config} is filled in.
    required: true
  config:
    description: An mcp.json with the agent's servers.
  upstream:
    description: HTTP servers, as [NAME=]URL, one to a line.
  model-api:
    description: The models' APIs, as MAKER[=URL], one to a line.
  replay:
    description: A recording from `sweep --record`. With it, no server is started and no model is called.
  baseline:
    description: An earlier sweep.json. The summary says what has broken or been fixed since, and only a new failure fails the step.
  experiment:
    description: An experiment file to run. With none, it is a sweep, which does not ask before the agent writes.
  flags:
    description: More flags for `run` or `sweep`, quoted as for a shell, such as --repeats 3.
  out:
    description: The directory for the reports.
    default: mcpfault-out
outputs:
  verdict:
    description: Passed, Failed or Inconclusive. The step fails unless it is Passed.
    value: ${{ steps.run.outputs.verdict }}
runs:
  using: composite
  steps:
    - name: Build mcpfault, unless it is installed
      shell: bash
      run: '"$GITHUB_ACTION_PATH/deploy/action/install"'
    - id: run
      name: Run mcpfault
      shell: bash
      run: '"$GITHUB_ACTION_PATH/deploy/action/run"'
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_UPSTREAM: ${{ inputs.upstream }}
        INPUT_MODEL_API: ${{ inputs.model-api }}
        INPUT_REPLAY: ${{ inputs.replay }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_EXPERIMENT: ${{ inputs.experiment }}
        INPUT_FLAGS: ${{ inputs.flags }}
        INPUT_OUT: ${{ inputs.out }}
