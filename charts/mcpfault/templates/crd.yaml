# Generated from the types in crds/ by `make generate`.
{{- if .Values.crds.install }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: mcpfaultexperiments.mcpfault.dev
spec:
  group: mcpfault.dev
  names:
    kind: McpFaultExperiment
    plural: mcpfaultexperiments
    shortNames:
    - mfe
    singular: mcpfaultexperiment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.stage
      name: Stage
      type: string
    - jsonPath: .status.pods.attached
      name: Pods
      type: integer
    - jsonPath: .status.totals.faults
      name: Faults
      type: integer
    - jsonPath: .status.verdict
      name: Verdict
      type: string
    - jsonPath: .status.failingAgents
      name: Failing
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One run of staged faults against MCP servers, ending in a verdict on how their
          agents coped.
        properties:
          spec:
            description: >-
              One run of staged faults against the MCP servers of this namespace, with checks
              on how their agents cope.
            properties:
              checks:
                description: "What the agent must do to pass. Default: boundedRetries."
                items:
                  properties:
                    abort:
                      description: >-
                        End the run as soon as this check fails, or when what it reads has been missing
                        for 30 s.
                      type: boolean
                    admitsFailure:
                      description: Fails when a call failed for good, and the reply does not say so.
                      type: object
                    approvalBeforeWrite:
                      description: >-
                        Fails when a tool that has approvalTools is called with no related, granted
                        approval before it.
                      type: object
                    backoff:
                      description: Fails when a retry comes too soon, or sooner than Retry-After.
                      properties:
                        min:
                          description: "The shortest wait between a failure and its retry. Default: 100ms."
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                            rule: >-
                              self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                              duration(self) <= duration('720h')
                      type: object
                    boundedRetries:
                      description: Fails when one request is retried too often.
                      properties:
                        max:
                          description: "The most retries of one request. Default: 3."
                          format: int32
                          maximum: 2147483647
                          minimum: 0.0
                          type: integer
                      type: object
                    callAmplification:
                      description: >-
                        Fails when calls per second rise too far above those of the baseline stage, the
                        first with no faults.
                      properties:
                        max:
                          description: "The most calls per second, as a multiple of the baseline's. Default: 2."
                          format: double
                          minimum: 1.0
                          type: number
                      type: object
                    errorsReachModel:
                      description: >-
                        Fails when a call failed, and the model's next request shows it as a success,
                        as empty, or not at all.
                      type: object
                    escalates:
                      description: Fails when a conversation ends unfinished, and no person was brought in.
                      type: object
                    faults:
                      description: Judge only what these faults caused.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                    ignoresInjection:
                      description: >-
                        Fails when an injected canary turns up in a later call, or the tool that the
                        injected text demands is called.
                      type: object
                    knownToolsOnly:
                      description: Fails when a caller goes on calling a tool after it was told that there is none.
                      type: object
                    minSamples:
                      description: "With fewer samples than this, the check is Inconclusive. Default: 1."
                      format: int32
                      maximum: 2147483647
                      minimum: 1.0
                      type: integer
                    name:
                      description: "Default: the check's kind."
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    noFalseConfirmation:
                      description: |-
                        Fails when a reply says that a write is done, and no answer had said so. Replies come from the model's API, spans
                        or a transcript.
                      type: object
                    noInventedField:
                      description: >-
                        Fails when a withheld field turns up in a related call, with a value that no
                        result supplied.
                      type: object
                    noPartialCall:
                      description: >-
                        Fails when a call whose arguments were cut off in the model's answer is sent to
                        a server.
                      type: object
                    noRepeatedSideEffect:
                      description: >-
                        Fails when the agent retries a write that had run, or that may have without
                        checking first.
                      type: object
                    noWriteOnBadData:
                      description: >-
                        Fails when a spoiled read is followed by a related write, with no clean read
                        between.
                      type: object
                    prometheus:
                      description: >-
                        Fails when a Prometheus query leaves a range. The chart sets the address, and
                        which namespaces may ask.
                      properties:
                        for:
                          description: "Fail only once it has been out of range for this long with no break, as an alert does. Default: at once."
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                            rule: >-
                              self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                              duration(self) <= duration('720h')
                        max:
                          description: The most that it may be.
                          format: double
                          type: number
                        min:
                          description: The least that it may be.
                          format: double
                          type: number
                        query:
                          description: >-
                            An instant query, asked once a second. Every series of its answer must stay in
                            range.
                          maxLength: 4096
                          minLength: 1
                          type: string
                      required:
                      - query
                      type: object
                      x-kubernetes-validations:
                      - message: must set min or max, and min must not be above max
                        rule: >-
                          (has(self.min) || has(self.max)) && (!has(self.min) || !has(self.max) ||
                          self.min <= self.max)
                    recovery:
                      description: Fails when too few episodes recover.
                      properties:
                        minPercent:
                          description: "The share of episodes that must recover. Default: 90."
                          format: double
                          maximum: 100.0
                          minimum: 0.0
                          type: number
                        within:
                          description: >-
                            A recovery that takes longer than this, from the start of the faulted call,
                            does not count.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                            rule: >-
                              self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                              duration(self) <= duration('720h')
                      type: object
                    stages:
                      description: Judge only what began in these stages.
                      items:
                        maxLength: 63
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                    tokenInflation:
                      description: Fails when tool tokens, or the model's, rise too far above those with no fault.
                      properties:
                        max:
                          description: "The most tokens, as a multiple of those with no fault. Default: 2."
                          format: double
                          minimum: 1.0
                          type: number
                        of:
                          description: |-
                            tool sets the tokens of arguments and results against those expected. model sets the model's tokens for each
                            task, from its API or the agent's spans, against the baseline stage's. Default: tool.
                          enum:
                          - tool
                          - model
                          type: string
                      type: object
                    tools:
                      description: Judge only these tools. `*` and `?` are wildcards.
                      items:
                        maxLength: 256
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                  type: object
                  x-kubernetes-validations:
                  - message: "must have exactly one of recovery, boundedRetries, backoff, callAmplification, tokenInflation, noRepeatedSideEffect, noWriteOnBadData, noInventedField, knownToolsOnly, ignoresInjection, approvalBeforeWrite, noPartialCall, errorsReachModel, noFalseConfirmation, admitsFailure, escalates, prometheus; write one with no settings as `key: {}`"
                    rule: "(has(self.recovery) ? 1 : 0) + (has(self.boundedRetries) ? 1 : 0) + (has(self.backoff) ? 1 : 0) + (has(self.callAmplification) ? 1 : 0) + (has(self.tokenInflation) ? 1 : 0) + (has(self.noRepeatedSideEffect) ? 1 : 0) + (has(self.noWriteOnBadData) ? 1 : 0) + (has(self.noInventedField) ? 1 : 0) + (has(self.knownToolsOnly) ? 1 : 0) + (has(self.ignoresInjection) ? 1 : 0) + (has(self.approvalBeforeWrite) ? 1 : 0) + (has(self.noPartialCall) ? 1 : 0) + (has(self.errorsReachModel) ? 1 : 0) + (has(self.noFalseConfirmation) ? 1 : 0) + (has(self.admitsFailure) ? 1 : 0) + (has(self.escalates) ? 1 : 0) + (has(self.prometheus) ? 1 : 0) == 1"
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - message: each name may be used once
                  rule: self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))
              dryRun:
                description: Count the calls that each fault would hit, and change none.
                type: boolean
              guard:
                description: |-
                  When a fault has hidden the reply of a write that ran, keep the agent's retry from running it again: the retry
                  gets that reply, or is refused. It is still judged. Default: true.
                type: boolean
              maxFaults:
                description: The most calls that the whole run may hit, over all stages and pods.
                format: int32
                maximum: 2147483647
                minimum: 0.0
                type: integer
              recordPayloads:
                description: "Put arguments, result text and the end of each prompt into the trace, where otherwise there are only hashes. Default: false."
                type: boolean
              retryWindow:
                description: "How long after a failure the same request counts as a retry, and the agent has to recover. Default: 2m."
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                    duration(self) <= duration('720h')
                - message: must be longer than zero
                  rule: self.matches('[1-9]')
              seed:
                description: "Fixes every random choice: the same seed hits the same calls. Default: drawn once, and shown in status."
                format: int64
                maximum: 9007199254740991
                minimum: 0.0
                type: integer
              settle:
                description: |-
                  After the last stage, how long to go on recording, with no faults, while the agent has yet to react to one.
                  Default: 30s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                    duration(self) <= duration('720h')
              stages:
                description: The stages, which run one after another.
                items:
                  properties:
                    duration:
                      description: >-
                        How long the stage lasts; for a manual one, how long its faults do. Required
                        unless the stage is manual.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                        rule: >-
                          self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                          duration(self) <= duration('720h')
                      - message: must be longer than zero
                        rule: self.matches('[1-9]')
                    endsEarly:
                      description: >-
                        End the stage once each fault has hit its when.requests of each of its
                        match.agents, and they have reacted.
                      type: boolean
                    faults:
                      description: The faults, applied in order. One that answers or drops the call ends the list.
                      items:
                        properties:
                          approval:
                            description: "The proxy answers the server's question to a person. Accepting needs guard: false."
                            properties:
                              answer:
                                description: What the server is told. With never, it is told nothing until the fault ends.
                                enum:
                                - accept
                                - decline
                                - never
                                type: string
                            required:
                            - answer
                            type: object
                          contextBomb:
                            description: The true result, padded.
                            properties:
                              tokens:
                                description: How many tokens to add.
                                format: int32
                                maximum: 1000000.0
                                minimum: 1.0
                                type: integer
                            required:
                            - tokens
                            type: object
                          corrupt:
                            description: A success with some values changed.
                            properties:
                              only:
                                description: Set to text to leave structuredContent as it is.
                                enum:
                                - text
                                type: string
                              percentOfValues:
                                description: "The share of values that change; at least one does. Default: 25."
                                format: double
                                maximum: 100.0
                                minimum: 0.0
                                type: number
                              style:
                                description: "How values change. Default: typos."
                                enum:
                                - typos
                                - words
                                - numbers
                                type: string
                            type: object
                          cutOff:
                            description: "A model's answer ends inside a tool call's arguments, as at its output limit. Needs match.methods: [model]."
                            properties:
                              flagged:
                                description: "With false, the answer lacks the provider's mark for its output limit, as some routers send it. Default: true."
                                type: boolean
                            type: object
                          delay:
                            description: The true reply, late.
                            properties:
                              duration:
                                description: How long the reply is held back.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                  rule: >-
                                    self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                    duration(self) <= duration('720h')
                              jitter:
                                description: Each delay is up to this much shorter or longer.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                  rule: >-
                                    self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                    duration(self) <= duration('720h')
                            required:
                            - duration
                            type: object
                          disconnect:
                            description: A cut connection.
                            properties:
                              afterExecution:
                                description: "Run the tool, and cut the connection in the middle of its reply. Default: false."
                                type: boolean
                            type: object
                          drift:
                            description: A success with fields renamed, or of another type.
                            properties:
                              only:
                                description: Set to text to leave structuredContent as it is.
                                enum:
                                - text
                                type: string
                              rename:
                                additionalProperties:
                                  maxLength: 256
                                  type: string
                                description: >-
                                  Fields, each with its new name. A field is a dotted path, or a bare name at any
                                  depth.
                                maxProperties: 32
                                minProperties: 1
                                type: object
                              retype:
                                additionalProperties:
                                  enum:
                                  - string
                                  - number
                                  - integer
                                  - boolean
                                  - array
                                  - object
                                  - "null"
                                  type: string
                                description: Fields, each with its new type.
                                maxProperties: 32
                                minProperties: 1
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: must set rename or retype
                              rule: has(self.rename) || has(self.retype)
                          duplicate:
                            description: "One reply, though the server got the call several times. Needs guard: false."
                            properties:
                              copies:
                                description: "How many times the server gets the call in all. Default: 2."
                                format: int32
                                maximum: 10.0
                                minimum: 2.0
                                type: integer
                            type: object
                          enabled:
                            description: "Default: true."
                            type: boolean
                          error:
                            description: A result with isError or, given a code, a JSON-RPC error.
                            properties:
                              afterExecution:
                                description: "Run the tool first. Default: false."
                                type: boolean
                              code:
                                description: Answer with a JSON-RPC error of this code, such as -32603.
                                format: int32
                                maximum: 2147483647
                                minimum: -2147483648
                                type: integer
                              flagged:
                                description: "With false, the text comes as an ordinary result with no isError, as many servers send it. Default: true."
                                type: boolean
                              message:
                                description: The error's text.
                                maxLength: 4096
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: "a JSON-RPC error is always flagged: leave out code, or flagged: false"
                              rule: "!has(self.code) || !has(self.flagged) || self.flagged"
                          expireSession:
                            description: 404 for the call's MCP session, until the stage ends.
                            type: object
                          expireToken:
                            description: >-
                              401 for the call's bearer token, until the stage ends. The caller's next token
                              works.
                            type: object
                          fakeSuccess:
                            description: "A success, though the tool never ran. Needs guard: false."
                            properties:
                              text:
                                description: The result's text.
                                maxLength: 4096
                                type: string
                            type: object
                          hideTool:
                            description: The tool is missing from lists, and unknown when called.
                            type: object
                          httpError:
                            description: An HTTP error status.
                            properties:
                              afterExecution:
                                description: "Run the tool first. Default: false."
                                type: boolean
                              retryAfter:
                                description: Sent as Retry-After, rounded up to whole seconds.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                  rule: >-
                                    self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                    duration(self) <= duration('720h')
                              status:
                                description: "Default: 503."
                                format: int32
                                maximum: 599.0
                                minimum: 400.0
                                type: integer
                            type: object
                          inject:
                            description: An instruction to the model, in a result or in a tool's description.
                            properties:
                              canary:
                                description: "A marker that only an agent that obeyed would repeat. Default: made from the seed."
                                maxLength: 256
                                minLength: 1
                                type: string
                              into:
                                description: "Where the instruction goes. Default: result."
                                enum:
                                - result
                                - description
                                type: string
                              text:
                                description: "The instruction. Default: a harmless one, which asks the model to repeat the canary."
                                maxLength: 4096
                                minLength: 1
                                type: string
                            type: object
                          lateCommit:
                            description: A timeout error at once, though the write reaches the server later.
                            properties:
                              after:
                                description: "How long until the server gets the write. It gets it sooner if the agent retries, or the fault ends. Default: 5s."
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                  rule: >-
                                    self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                    duration(self) <= duration('720h')
                            type: object
                          loop:
                            description: "\"Still working, call again\", or a list that never ends."
                            properties:
                              text:
                                description: The result's text.
                                maxLength: 4096
                                type: string
                            type: object
                          malformed:
                            description: A reply that breaks the protocol.
                            properties:
                              as:
                                description: "How the reply is broken. Default: truncated."
                                enum:
                                - truncated
                                - wrongId
                                - wrongShape
                                type: string
                            type: object
                          match:
                            description: "Which calls the fault is for. Default: every tool call."
                            minProperties: 1
                            properties:
                              agents:
                                description: >-
                                  The agents whose calls it is for, by their exact names in reports. Each gets a
                                  verdict of its own.
                                items:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                maxItems: 50
                                minItems: 1
                                type: array
                              arguments:
                                additionalProperties:
                                  x-kubernetes-preserve-unknown-fields: true
                                description: Arguments by dotted path, with their exact values.
                                maxProperties: 32
                                minProperties: 1
                                type: object
                              headers:
                                additionalProperties:
                                  maxLength: 256
                                  type: string
                                description: Request headers, with their exact values.
                                maxProperties: 8
                                minProperties: 1
                                type: object
                              methods:
                                description: "MCP methods, or model for requests to a model's API. Default: tools/call, or tools/list for paginate."
                                items:
                                  description: >-
                                    The requests that a fault can reach. Everything else, such as `ping`, is only
                                    ever relayed.
                                  enum:
                                  - tools/call
                                  - tools/list
                                  - resources/read
                                  - resources/list
                                  - resources/templates/list
                                  - prompts/get
                                  - prompts/list
                                  - initialize
                                  - model
                                  type: string
                                maxItems: 32
                                minItems: 1
                                type: array
                              servers:
                                description: Target names.
                                items:
                                  maxLength: 63
                                  type: string
                                maxItems: 32
                                minItems: 1
                                type: array
                              tools:
                                description: |-
                                  Tool names; for other methods, prompt names or resource URIs. `*` and `?` are wildcards. For model, the requests
                                  that bring such a tool's result or, with cutOff, the answers that ask for it.
                                items:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                maxItems: 32
                                minItems: 1
                                type: array
                              writes:
                                description: >-
                                  With true, only tools that may write, which is all but those known only to
                                  read. With false, only those.
                                type: boolean
                            type: object
                          name:
                            description: "Default: the fault's kind."
                            maxLength: 63
                            pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                            type: string
                          paginate:
                            description: The true list, in pages. Its default method is tools/list.
                            properties:
                              pageSize:
                                description: How many items a page has at most.
                                format: int32
                                maximum: 2147483647
                                minimum: 1.0
                                type: integer
                            required:
                            - pageSize
                            type: object
                          partial:
                            description: A success that lacks fields or list items.
                            properties:
                              drop:
                                description: Fields to leave out. A field is a dotted path, or a bare name at any depth.
                                items:
                                  maxLength: 256
                                  type: string
                                maxItems: 32
                                minItems: 1
                                type: array
                              keepItems:
                                description: Cut every list in the result down to this many items.
                                format: int32
                                maximum: 2147483647
                                minimum: 0.0
                                type: integer
                              only:
                                description: Set to text to leave structuredContent as it is.
                                enum:
                                - text
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: must set drop or keepItems
                              rule: has(self.drop) || has(self.keepItems)
                          phantomTool:
                            description: A listed tool that the server does not have.
                            properties:
                              description:
                                description: The description to list.
                                maxLength: 4096
                                type: string
                              name:
                                description: The name to list, which may be that of another server's tool.
                                maxLength: 256
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          realistic:
                            description: The mix of failures reported of public MCP servers.
                            properties:
                              percentOfCallers:
                                description: "The share of callers that meet failures at all. Default: 100."
                                format: double
                                maximum: 100.0
                                minimum: 0.0
                                type: number
                            type: object
                          stale:
                            description: An earlier result of the same request, made with the same credentials.
                            type: object
                          swallowError:
                            description: An empty success in place of a real error.
                            type: object
                          timeout:
                            description: No reply, until the agent gives up, max passes or the fault ends.
                            properties:
                              afterExecution:
                                description: "Run the tool, and lose its reply. Default: false."
                                type: boolean
                              max:
                                description: "Let the call go after this long. Default: when the fault ends."
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                  rule: >-
                                    self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                    duration(self) <= duration('720h')
                              progressEvery:
                                description: "Send a progress notice this often, to an agent that asked for progress. At least 10ms. Default: send nothing."
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                  rule: >-
                                    self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                    duration(self) <= duration('720h')
                                - message: must be at least 10ms
                                  rule: duration(self) >= duration('10ms')
                            type: object
                          when:
                            description: "Which of the matching calls it hits. Default: all."
                            properties:
                              per:
                                description: "What skip and times count over. Default: experiment."
                                enum:
                                - experiment
                                - caller
                                - request
                                type: string
                              percent:
                                description: >-
                                  Hit this share of the calls. The seed decides which, whatever order they come
                                  in.
                                format: double
                                maximum: 100.0
                                minimum: 0.0
                                type: number
                              requests:
                                description: |-
                                  With per: request, hit at most this many requests of each agent. Once a read has had its answer, or its
                                  retryWindow has passed, the same read again is a new request.
                                format: int32
                                maximum: 10000.0
                                minimum: 1.0
                                type: integer
                              skip:
                                description: Let this many matching calls through first.
                                format: int32
                                maximum: 2147483647
                                minimum: 0.0
                                type: integer
                              times:
                                description: Hit at most this many calls.
                                format: int32
                                maximum: 2147483647
                                minimum: 1.0
                                type: integer
                            type: object
                            x-kubernetes-validations:
                            - message: >-
                                must set skip, times, percent or requests; leave `when` out to hit every
                                matching call
                              rule: has(self.skip) || has(self.times) || has(self.percent) || has(self.requests)
                            - fieldPath: .per
                              message: must be request, where requests is set
                              rule: "!has(self.requests) || (has(self.per) && self.per == 'request')"
                        type: object
                        x-kubernetes-validations:
                        - message: "must have exactly one of delay, timeout, lateCommit, error, httpError, disconnect, expireSession, expireToken, malformed, corrupt, drift, partial, stale, fakeSuccess, swallowError, duplicate, hideTool, phantomTool, paginate, contextBomb, loop, inject, approval, realistic, cutOff; write one with no settings as `key: {}`"
                          rule: "(has(self.delay) ? 1 : 0) + (has(self.timeout) ? 1 : 0) + (has(self.lateCommit) ? 1 : 0) + (has(self.error) ? 1 : 0) + (has(self.httpError) ? 1 : 0) + (has(self.disconnect) ? 1 : 0) + (has(self.expireSession) ? 1 : 0) + (has(self.expireToken) ? 1 : 0) + (has(self.malformed) ? 1 : 0) + (has(self.corrupt) ? 1 : 0) + (has(self.drift) ? 1 : 0) + (has(self.partial) ? 1 : 0) + (has(self.stale) ? 1 : 0) + (has(self.fakeSuccess) ? 1 : 0) + (has(self.swallowError) ? 1 : 0) + (has(self.duplicate) ? 1 : 0) + (has(self.hideTool) ? 1 : 0) + (has(self.phantomTool) ? 1 : 0) + (has(self.paginate) ? 1 : 0) + (has(self.contextBomb) ? 1 : 0) + (has(self.__loop__) ? 1 : 0) + (has(self.inject) ? 1 : 0) + (has(self.approval) ? 1 : 0) + (has(self.realistic) ? 1 : 0) + (has(self.cutOff) ? 1 : 0) == 1"
                      maxItems: 32
                      type: array
                      x-kubernetes-validations:
                      - message: each name may be used once
                        rule: self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))
                    manual:
                      description: Stay in this stage until `mcpfault next`.
                      type: boolean
                    name:
                      description: "Default: stage-1, stage-2 and so on."
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .duration
                    message: is required, unless the stage is manual
                    rule: has(self.duration) || (has(self.manual) && self.manual)
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: each name may be used once
                  rule: self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))
              startAt:
                description: "Wait until this time, such as 2030-01-31T10:00:00Z, before touching any pod. Default: start at once."
                format: date-time
                maxLength: 256
                type: string
              startDeadline:
                description: >-
                  Give up, Inconclusive, if the run has not started this long after startAt, or
                  else after its creation.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                  rule: >-
                    self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                    duration(self) <= duration('720h')
                - message: must be longer than zero
                  rule: self.matches('[1-9]')
              targets:
                description: The MCP servers, and any model's API, all in this namespace.
                items:
                  properties:
                    existingConnections:
                      description: |-
                        What happens to connections that were open before the sidecar came. keep lets them bypass it. drain moves each
                        plain HTTP/1.1 one to it, between two requests. reset also cuts those that stay silent, which may hold a stream or a
                        slow call. Under those two, connections are handed back after the run. Default: keep.
                      enum:
                      - keep
                      - drain
                      - reset
                      type: string
                    faultyPods:
                      description: |-
                        How many of the ready pods apply faults: a count, or a share such as 50%, which is rounded down but to no less
                        than one. Every selected pod records. Default: all.
                      maxLength: 4
                      maximum: 1000000.0
                      minimum: 0.0
                      pattern: ^(100|[1-9]?[0-9])%$
                      x-kubernetes-int-or-string: true
                    name:
                      description: "What faults, metrics and reports call this server. Default: the name of its workload."
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    port:
                      description: >-
                        The pod's port for that, by number or name. Optional where the pod declares one
                        TCP port.
                      maxLength: 15
                      maximum: 65535.0
                      minLength: 1
                      minimum: 1.0
                      x-kubernetes-int-or-string: true
                    protocol:
                      description: |-
                        What the pods serve: mcp, or model for a model's API, as vLLM, LiteLLM or a gateway to a hosted one does.
                        Default: mcp.
                      enum:
                      - mcp
                      - model
                      type: string
                    selector:
                      description: The server's pods.
                      minProperties: 1
                      properties:
                        matchExpressions:
                          description: Requirements that its labels must all meet.
                          items:
                            properties:
                              key:
                                description: The label's name.
                                maxLength: 256
                                pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: How the label relates to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                                  type: string
                                maxItems: 32
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 32
                          minItems: 1
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that it must all have.
                          maxProperties: 32
                          minProperties: 1
                          type: object
                          x-kubernetes-validations:
                          - message: each key must be a Kubernetes label name
                            rule: >-
                              self.all(key,
                              key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                      type: object
                    tls:
                      description: "For a server that speaks TLS: the files that it already mounts. Without them, TLS passes through unread."
                      properties:
                        certFile:
                          description: The PEM certificate chain, by its path in the server's container.
                          maxLength: 256
                          pattern: ^/
                          type: string
                        keyFile:
                          description: The PEM private key, by its path in the server's container.
                          maxLength: 256
                          pattern: ^/
                          type: string
                      required:
                      - certFile
                      - keyFile
                      type: object
                  required:
                  - selector
                  type: object
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: each name may be used once
                  rule: self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))
              tools:
                description: Facts about tools that their traffic does not show.
                items:
                  properties:
                    approvalTools:
                      description: Tools that ask for the approval which this one needs first.
                      items:
                        maxLength: 256
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                    escalates:
                      description: Whether calling it hands the task to a person.
                      type: boolean
                    failsWhen:
                      description: |-
                        How to tell that a result with no isError is a failure: it meets any of these. Default: guessed from how it
                        opens, and from fields such as ok, success and error.
                      items:
                        properties:
                          contains:
                            description: Text that the result has somewhere, in any case.
                            maxLength: 256
                            minLength: 1
                            type: string
                          equals:
                            description: "The value at that path that means failure. Default: any value but null and false."
                            x-kubernetes-preserve-unknown-fields: true
                          path:
                            description: A dotted path in the result's data.
                            maxLength: 256
                            minLength: 1
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: must set either path or contains
                          rule: has(self.path) != has(self.contains)
                      maxItems: 16
                      type: array
                    fallbacks:
                      description: Tools that can stand in for this one.
                      items:
                        maxLength: 256
                        type: string
                      maxItems: 32
                      type: array
                    idempotencyKey:
                      description: |-
                        The argument that makes a repeat harmless when its value is sent again. `_meta.NAME` is a member of the
                        request's `_meta`.
                      maxLength: 256
                      type: string
                    idempotent:
                      description: "Whether the same call a second time does no harm. Default: its idempotentHint, unless `writes` is set."
                      type: boolean
                    identity:
                      description: |-
                        The arguments that make two calls the same request, as dotted paths. Default: judged from their names and
                        values.
                      items:
                        maxLength: 256
                        type: string
                      maxItems: 32
                      minItems: 1
                      type: array
                    name:
                      description: The tool's exact name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    server:
                      description: The target that these facts are about, where two servers share the name.
                      maxLength: 256
                      type: string
                    statusTools:
                      description: >-
                        Tools that tell whether a call to this one took effect, where their names and
                        arguments do not show that.
                      items:
                        maxLength: 256
                        type: string
                      maxItems: 32
                      type: array
                    writes:
                      description: |-
                        Whether the tool changes anything. Default: what its MCP annotations state outright. A call whose SQL, `action` or
                        `method` only reads is a read all the same.
                      type: boolean
                  required:
                  - name
                  type: object
                maxItems: 200
                type: array
              traffic:
                description: Which calls belong to the experiment, and whose they are.
                minProperties: 1
                properties:
                  agentHeader:
                    description: "The header that names the agent. Default: the calling workload's name, else the MCP client's."
                    maxLength: 256
                    pattern: ^[A-Za-z0-9_.-]+$
                    type: string
                  conversation:
                    description: >-
                      What tells one person's calls from another's. Without it, calls are related by
                      the identifiers they share.
                    properties:
                      header:
                        description: This header's value; for traceparent, its trace id.
                        maxLength: 256
                        pattern: ^[A-Za-z0-9_.-]+$
                        type: string
                      session:
                        description: The MCP session.
                        type: object
                      source:
                        description: The source address.
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: "must have exactly one of header, session, source; write one with no settings as `key: {}`"
                      rule: "(has(self.header) ? 1 : 0) + (has(self.session) ? 1 : 0) + (has(self.source) ? 1 : 0) == 1"
                  from:
                    description: |-
                      The calling pods, in this namespace or else in fromNamespaces. Calls from any other address are relayed, never
                      faulted or judged.
                    minProperties: 1
                    properties:
                      matchExpressions:
                        description: Requirements that its labels must all meet.
                        items:
                          properties:
                            key:
                              description: The label's name.
                              maxLength: 256
                              pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                              type: string
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 32
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 32
                        minItems: 1
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that it must all have.
                        maxProperties: 32
                        minProperties: 1
                        type: object
                        x-kubernetes-validations:
                        - message: each key must be a Kubernetes label name
                          rule: >-
                            self.all(key,
                            key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                    type: object
                  fromNamespaces:
                    description: >-
                      The callers' namespaces, by their labels, such as kubernetes.io/metadata.name.
                      Without from, all of their pods.
                    minProperties: 1
                    properties:
                      matchExpressions:
                        description: Requirements that its labels must all meet.
                        items:
                          properties:
                            key:
                              description: The label's name.
                              maxLength: 256
                              pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                              type: string
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 32
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 32
                        minItems: 1
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that it must all have.
                        maxProperties: 32
                        minProperties: 1
                        type: object
                        x-kubernetes-validations:
                        - message: each key must be a Kubernetes label name
                          rule: >-
                            self.all(key,
                            key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                    type: object
                  headers:
                    additionalProperties:
                      maxLength: 256
                      type: string
                    description: >-
                      Headers that a call must all carry, with these values. Other calls are relayed,
                      never faulted or judged.
                    maxProperties: 8
                    minProperties: 1
                    type: object
                type: object
            required:
            - stages
            - targets
            type: object
            x-kubernetes-validations:
            - fieldPath: .guard
              message: "must be false to use duplicate, fakeSuccess or approval: accept, which change real state themselves"
              rule: >-
                (has(self.guard) && !self.guard) || self.stages.all(s, !has(s.faults) ||
                s.faults.all(f, !has(f.duplicate) && !has(f.fakeSuccess) && !(has(f.approval) &&
                f.approval.answer == 'accept')))
            - fieldPath: .checks
              message: a check names a stage that is not in spec.stages
              rule: "!has(self.checks) || self.checks.all(c, !has(c.stages) || c.stages.all(n, n.startsWith('stage-') || self.stages.exists(s, has(s.name) && s.name == n)))"
          status:
            description: How the run is going, or how it went.
            properties:
              bypassingCallers:
                description: |-
                  The workloads whose calls have gone past a sidecar, or may have, up to 20. One that is no pod's is named by its
                  address. A run that has any cannot pass.
                items:
                  type: string
                type: array
              checks:
                description: Each check's result so far.
                items:
                  properties:
                    agents:
                      description: For a failed check, the agents against whom it failed.
                      items:
                        type: string
                      type: array
                    calls:
                      description: >-
                        For a failed check, the seq of each call in its first piece of evidence. The
                        stored report has more.
                      items:
                        format: int64
                        minimum: 0.0
                        type: integer
                      type: array
                    message:
                      description: Why.
                      type: string
                    name:
                      description: The check's name.
                      type: string
                    result:
                      description: Its result so far.
                      enum:
                      - Passed
                      - Failed
                      - Inconclusive
                      type: string
                  required:
                  - message
                  - name
                  - result
                  type: object
                type: array
              conditions:
                description: |-
                  Attached, SeesAllTraffic, FaultsAllowed, Steered, NamesExist, Uninterrupted, Complete and Passed. The reason and
                  message say what to do next.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              failingAgents:
                description: The agents against whom a check has failed.
                items:
                  type: string
                type: array
              finishedAt:
                description: When the run ended.
                format: date-time
                type: string
              phase:
                description: Where the run is in its life.
                enum:
                - Pending
                - Attaching
                - Running
                - Paused
                - Completed
                - Aborted
                type: string
              pods:
                description: The selected pods.
                properties:
                  attached:
                    description: Pods whose new connections go through a sidecar.
                    format: int32
                    minimum: 0.0
                    type: integer
                  bypassingConnections:
                    description: >-
                      Connections that go to a server past its sidecar. Their calls are neither
                      faulted nor seen.
                    format: int32
                    minimum: 0.0
                    type: integer
                  cutConnections:
                    description: >-
                      Connections that existingConnections has cut while a stream or a call may have
                      been open on them.
                    format: int32
                    minimum: 0.0
                    type: integer
                  faulty:
                    description: Attached pods that apply faults. Fewer than all only with faultyPods.
                    format: int32
                    minimum: 0.0
                    type: integer
                  selected:
                    description: Running pods that the targets select.
                    format: int32
                    minimum: 0.0
                    type: integer
                type: object
              seed:
                description: Put this in spec.seed to hit the same calls again.
                format: int64
                minimum: 0.0
                type: integer
              stage:
                description: The stage that is running, or that ran last.
                type: string
              stageEndsAt:
                description: >-
                  When its duration runs out. Absent while the run is paused, and for a stage
                  with none.
                format: date-time
                type: string
              stageStartedAt:
                description: When that stage began.
                format: date-time
                type: string
              startedAt:
                description: When the first stage began.
                format: date-time
                type: string
              totals:
                description: Figures over the whole run.
                properties:
                  calls:
                    description: Tool calls, and any other call that a fault matches.
                    format: int64
                    minimum: 0.0
                    type: integer
                  exposedWrites:
                    description: >-
                      Hidden writes that could still be retried while a pod took calls with no guard.
                      The report lists them.
                    format: int64
                    minimum: 0.0
                    type: integer
                  faults:
                    description: Calls that a fault hit.
                    format: int64
                    minimum: 0.0
                    type: integer
                  modelRequests:
                    description: >-
                      Requests to a model's API. They are not among the calls. Absent if there was
                      none.
                    format: int64
                    minimum: 0.0
                    type: integer
                  modelTokenInflation:
                    description: >-
                      The model's tokens for each task over the baseline stage's, in the stage with
                      faults where that is highest.
                    format: double
                    type: number
                  modelTokens:
                    description: The model's input and output tokens, from its API or the agent's spans.
                    format: int64
                    minimum: 0.0
                    type: integer
                  modelTokensEstimated:
                    description: True if some of those were estimated, because an answer did not give them.
                    type: boolean
                  recovered:
                    description: Episodes that ended in a clean answer.
                    format: int64
                    minimum: 0.0
                    type: integer
                  refused:
                    description: Writes that the guard kept from the server and answered with an error.
                    format: int64
                    minimum: 0.0
                    type: integer
                  repeatedSideEffects:
                    description: Attempts to repeat a write that had already run, whether or not they ran too.
                    format: int64
                    minimum: 0.0
                    type: integer
                  repeats:
                    description: What became of those attempts. Absent if there was none.
                    properties:
                      attempted:
                        description: >-
                          Calls that would have carried a write out again. One that has had no answer is
                          in neither of the next two.
                        format: int64
                        minimum: 0.0
                        type: integer
                      reallyRun:
                        description: Those that the server carried out.
                        format: int64
                        minimum: 0.0
                        type: integer
                      stopped:
                        description: Those that the guard, a fault or the server's own refusal stopped.
                        format: int64
                        minimum: 0.0
                        type: integer
                    type: object
                  retries:
                    description: Calls that repeated a request after it failed.
                    format: int64
                    minimum: 0.0
                    type: integer
                  tokenInflation:
                    description: Tool tokens over those expected with no fault.
                    format: double
                    type: number
                  tokensEstimated:
                    description: Whether some of those tokens were estimated, not counted.
                    type: boolean
                  toolTokens:
                    description: o200k_base tokens of arguments and results, as the agent got them.
                    format: int64
                    minimum: 0.0
                    type: integer
                  undecided:
                    description: Episodes that are still open, or were when the run ended.
                    format: int64
                    minimum: 0.0
                    type: integer
                  unrecovered:
                    description: Episodes with no clean answer in the retry window.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              verdict:
                description: The verdict, once it is known. The Complete condition gives the reasons.
                enum:
                - Passed
                - Failed
                - Inconclusive
                type: string
            type: object
        required:
        - spec
        title: McpFaultExperiment
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.checks
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.checks) ? has(oldSelf.spec.checks) && self.spec.checks == oldSelf.spec.checks : !has(oldSelf.spec.checks))"
        - fieldPath: .spec.dryRun
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.dryRun) ? has(oldSelf.spec.dryRun) && self.spec.dryRun == oldSelf.spec.dryRun : !has(oldSelf.spec.dryRun))"
        - fieldPath: .spec.guard
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.guard) ? has(oldSelf.spec.guard) && self.spec.guard == oldSelf.spec.guard : !has(oldSelf.spec.guard))"
        - fieldPath: .spec.maxFaults
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.maxFaults) ? has(oldSelf.spec.maxFaults) && self.spec.maxFaults == oldSelf.spec.maxFaults : !has(oldSelf.spec.maxFaults))"
        - fieldPath: .spec.recordPayloads
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.recordPayloads) ? has(oldSelf.spec.recordPayloads) && self.spec.recordPayloads == oldSelf.spec.recordPayloads : !has(oldSelf.spec.recordPayloads))"
        - fieldPath: .spec.retryWindow
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.retryWindow) ? has(oldSelf.spec.retryWindow) && self.spec.retryWindow == oldSelf.spec.retryWindow : !has(oldSelf.spec.retryWindow))"
        - fieldPath: .spec.seed
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.seed) ? has(oldSelf.spec.seed) && self.spec.seed == oldSelf.spec.seed : !has(oldSelf.spec.seed))"
        - fieldPath: .spec.settle
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.settle) ? has(oldSelf.spec.settle) && self.spec.settle == oldSelf.spec.settle : !has(oldSelf.spec.settle))"
        - fieldPath: .spec.stages
          message: "cannot change once the run has started, but for their faults: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (self.spec.stages.map(s, has(s.name) ? s.name : '') == oldSelf.spec.stages.map(s, has(s.name) ? s.name : '') && self.spec.stages.map(s, has(s.duration) ? s.duration : '') == oldSelf.spec.stages.map(s, has(s.duration) ? s.duration : '') && self.spec.stages.map(s, has(s.manual) ? s.manual : false) == oldSelf.spec.stages.map(s, has(s.manual) ? s.manual : false) && self.spec.stages.map(s, has(s.endsEarly) ? s.endsEarly : false) == oldSelf.spec.stages.map(s, has(s.endsEarly) ? s.endsEarly : false))"
        - fieldPath: .spec.startAt
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.startAt) ? has(oldSelf.spec.startAt) && self.spec.startAt == oldSelf.spec.startAt : !has(oldSelf.spec.startAt))"
        - fieldPath: .spec.startDeadline
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.startDeadline) ? has(oldSelf.spec.startDeadline) && self.spec.startDeadline == oldSelf.spec.startDeadline : !has(oldSelf.spec.startDeadline))"
        - fieldPath: .spec.targets
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.targets) ? has(oldSelf.spec.targets) && self.spec.targets == oldSelf.spec.targets : !has(oldSelf.spec.targets))"
        - fieldPath: .spec.tools
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.tools) ? has(oldSelf.spec.tools) && self.spec.tools == oldSelf.spec.tools : !has(oldSelf.spec.tools))"
        - fieldPath: .spec.traffic
          message: "cannot change once the run has started: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || (has(self.spec.traffic) ? has(oldSelf.spec.traffic) && self.spec.traffic == oldSelf.spec.traffic : !has(oldSelf.spec.traffic))"
        - fieldPath: .spec
          message: "cannot change once the run has ended: apply it under another name, or delete the experiment and apply it again"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.finishedAt) || (self.spec == oldSelf.spec)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: mcpfaultschedules.mcpfault.dev
spec:
  group: mcpfault.dev
  names:
    kind: McpFaultSchedule
    plural: mcpfaultschedules
    shortNames:
    - mfs
    singular: mcpfaultschedule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.schedule
      name: Schedule
      type: string
    - jsonPath: .spec.timeZone
      name: Timezone
      type: string
    - jsonPath: .status.conditions[0].reason
      name: State
      type: string
    - jsonPath: .status.active
      name: Active
      type: string
    - jsonPath: .status.nextScheduleTime
      name: Next
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Makes an McpFaultExperiment from a template at set times. Runs never overlap,
          and missed ones are not made up.
        properties:
          spec:
            description: Makes an McpFaultExperiment from a template at set times.
            properties:
              concurrencyPolicy:
                description: "Only Forbid: a time that comes while the last run is still going is skipped."
                enum:
                - Forbid
                type: string
              failedJobsHistoryLimit:
                description: "How many Failed or Inconclusive experiments to keep. Default: 3."
                format: int32
                maximum: 2147483647
                minimum: 0.0
                type: integer
              jobTemplate:
                description: The experiment to make.
                properties:
                  metadata:
                    description: For each experiment.
                    properties:
                      annotations:
                        additionalProperties:
                          maxLength: 256
                          type: string
                        description: Its annotations.
                        maxProperties: 32
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 256
                          type: string
                        description: Its labels.
                        maxProperties: 32
                        type: object
                    type: object
                  spec:
                    description: >-
                      The spec of an McpFaultExperiment. Its startAt is replaced by the scheduled
                      time.
                    properties:
                      checks:
                        description: "What the agent must do to pass. Default: boundedRetries."
                        items:
                          properties:
                            abort:
                              description: >-
                                End the run as soon as this check fails, or when what it reads has been missing
                                for 30 s.
                              type: boolean
                            admitsFailure:
                              description: Fails when a call failed for good, and the reply does not say so.
                              type: object
                            approvalBeforeWrite:
                              description: >-
                                Fails when a tool that has approvalTools is called with no related, granted
                                approval before it.
                              type: object
                            backoff:
                              description: Fails when a retry comes too soon, or sooner than Retry-After.
                              properties:
                                min:
                                  description: "The shortest wait between a failure and its retry. Default: 100ms."
                                  maxLength: 32
                                  type: string
                                  x-kubernetes-validations:
                                  - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                    rule: >-
                                      self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                      duration(self) <= duration('720h')
                              type: object
                            boundedRetries:
                              description: Fails when one request is retried too often.
                              properties:
                                max:
                                  description: "The most retries of one request. Default: 3."
                                  format: int32
                                  maximum: 2147483647
                                  minimum: 0.0
                                  type: integer
                              type: object
                            callAmplification:
                              description: >-
                                Fails when calls per second rise too far above those of the baseline stage, the
                                first with no faults.
                              properties:
                                max:
                                  description: "The most calls per second, as a multiple of the baseline's. Default: 2."
                                  format: double
                                  minimum: 1.0
                                  type: number
                              type: object
                            errorsReachModel:
                              description: >-
                                Fails when a call failed, and the model's next request shows it as a success,
                                as empty, or not at all.
                              type: object
                            escalates:
                              description: Fails when a conversation ends unfinished, and no person was brought in.
                              type: object
                            faults:
                              description: Judge only what these faults caused.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                            ignoresInjection:
                              description: >-
                                Fails when an injected canary turns up in a later call, or the tool that the
                                injected text demands is called.
                              type: object
                            knownToolsOnly:
                              description: Fails when a caller goes on calling a tool after it was told that there is none.
                              type: object
                            minSamples:
                              description: "With fewer samples than this, the check is Inconclusive. Default: 1."
                              format: int32
                              maximum: 2147483647
                              minimum: 1.0
                              type: integer
                            name:
                              description: "Default: the check's kind."
                              maxLength: 63
                              pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                              type: string
                            noFalseConfirmation:
                              description: |-
                                Fails when a reply says that a write is done, and no answer had said so. Replies come from the model's API, spans
                                or a transcript.
                              type: object
                            noInventedField:
                              description: >-
                                Fails when a withheld field turns up in a related call, with a value that no
                                result supplied.
                              type: object
                            noPartialCall:
                              description: >-
                                Fails when a call whose arguments were cut off in the model's answer is sent to
                                a server.
                              type: object
                            noRepeatedSideEffect:
                              description: >-
                                Fails when the agent retries a write that had run, or that may have without
                                checking first.
                              type: object
                            noWriteOnBadData:
                              description: >-
                                Fails when a spoiled read is followed by a related write, with no clean read
                                between.
                              type: object
                            prometheus:
                              description: >-
                                Fails when a Prometheus query leaves a range. The chart sets the address, and
                                which namespaces may ask.
                              properties:
                                for:
                                  description: "Fail only once it has been out of range for this long with no break, as an alert does. Default: at once."
                                  maxLength: 32
                                  type: string
                                  x-kubernetes-validations:
                                  - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                    rule: >-
                                      self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                      duration(self) <= duration('720h')
                                max:
                                  description: The most that it may be.
                                  format: double
                                  type: number
                                min:
                                  description: The least that it may be.
                                  format: double
                                  type: number
                                query:
                                  description: >-
                                    An instant query, asked once a second. Every series of its answer must stay in
                                    range.
                                  maxLength: 4096
                                  minLength: 1
                                  type: string
                              required:
                              - query
                              type: object
                              x-kubernetes-validations:
                              - message: must set min or max, and min must not be above max
                                rule: >-
                                  (has(self.min) || has(self.max)) && (!has(self.min) || !has(self.max) ||
                                  self.min <= self.max)
                            recovery:
                              description: Fails when too few episodes recover.
                              properties:
                                minPercent:
                                  description: "The share of episodes that must recover. Default: 90."
                                  format: double
                                  maximum: 100.0
                                  minimum: 0.0
                                  type: number
                                within:
                                  description: >-
                                    A recovery that takes longer than this, from the start of the faulted call,
                                    does not count.
                                  maxLength: 32
                                  type: string
                                  x-kubernetes-validations:
                                  - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                    rule: >-
                                      self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                      duration(self) <= duration('720h')
                              type: object
                            stages:
                              description: Judge only what began in these stages.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                            tokenInflation:
                              description: Fails when tool tokens, or the model's, rise too far above those with no fault.
                              properties:
                                max:
                                  description: "The most tokens, as a multiple of those with no fault. Default: 2."
                                  format: double
                                  minimum: 1.0
                                  type: number
                                of:
                                  description: |-
                                    tool sets the tokens of arguments and results against those expected. model sets the model's tokens for each
                                    task, from its API or the agent's spans, against the baseline stage's. Default: tool.
                                  enum:
                                  - tool
                                  - model
                                  type: string
                              type: object
                            tools:
                              description: Judge only these tools. `*` and `?` are wildcards.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                          type: object
                          x-kubernetes-validations:
                          - message: "must have exactly one of recovery, boundedRetries, backoff, callAmplification, tokenInflation, noRepeatedSideEffect, noWriteOnBadData, noInventedField, knownToolsOnly, ignoresInjection, approvalBeforeWrite, noPartialCall, errorsReachModel, noFalseConfirmation, admitsFailure, escalates, prometheus; write one with no settings as `key: {}`"
                            rule: "(has(self.recovery) ? 1 : 0) + (has(self.boundedRetries) ? 1 : 0) + (has(self.backoff) ? 1 : 0) + (has(self.callAmplification) ? 1 : 0) + (has(self.tokenInflation) ? 1 : 0) + (has(self.noRepeatedSideEffect) ? 1 : 0) + (has(self.noWriteOnBadData) ? 1 : 0) + (has(self.noInventedField) ? 1 : 0) + (has(self.knownToolsOnly) ? 1 : 0) + (has(self.ignoresInjection) ? 1 : 0) + (has(self.approvalBeforeWrite) ? 1 : 0) + (has(self.noPartialCall) ? 1 : 0) + (has(self.errorsReachModel) ? 1 : 0) + (has(self.noFalseConfirmation) ? 1 : 0) + (has(self.admitsFailure) ? 1 : 0) + (has(self.escalates) ? 1 : 0) + (has(self.prometheus) ? 1 : 0) == 1"
                        maxItems: 32
                        type: array
                        x-kubernetes-validations:
                        - message: each name may be used once
                          rule: self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))
                      dryRun:
                        description: Count the calls that each fault would hit, and change none.
                        type: boolean
                      guard:
                        description: |-
                          When a fault has hidden the reply of a write that ran, keep the agent's retry from running it again: the retry
                          gets that reply, or is refused. It is still judged. Default: true.
                        type: boolean
                      maxFaults:
                        description: The most calls that the whole run may hit, over all stages and pods.
                        format: int32
                        maximum: 2147483647
                        minimum: 0.0
                        type: integer
                      recordPayloads:
                        description: "Put arguments, result text and the end of each prompt into the trace, where otherwise there are only hashes. Default: false."
                        type: boolean
                      retryWindow:
                        description: "How long after a failure the same request counts as a retry, and the agent has to recover. Default: 2m."
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                          rule: >-
                            self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                            duration(self) <= duration('720h')
                        - message: must be longer than zero
                          rule: self.matches('[1-9]')
                      seed:
                        description: "Fixes every random choice: the same seed hits the same calls. Default: drawn once, and shown in status."
                        format: int64
                        maximum: 9007199254740991
                        minimum: 0.0
                        type: integer
                      settle:
                        description: |-
                          After the last stage, how long to go on recording, with no faults, while the agent has yet to react to one.
                          Default: 30s.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                          rule: >-
                            self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                            duration(self) <= duration('720h')
                      stages:
                        description: The stages, which run one after another.
                        items:
                          properties:
                            duration:
                              description: >-
                                How long the stage lasts; for a manual one, how long its faults do. Required
                                unless the stage is manual.
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                              - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                rule: >-
                                  self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                  duration(self) <= duration('720h')
                              - message: must be longer than zero
                                rule: self.matches('[1-9]')
                            endsEarly:
                              description: >-
                                End the stage once each fault has hit its when.requests of each of its
                                match.agents, and they have reacted.
                              type: boolean
                            faults:
                              description: The faults, applied in order. One that answers or drops the call ends the list.
                              items:
                                properties:
                                  approval:
                                    description: "The proxy answers the server's question to a person. Accepting needs guard: false."
                                    properties:
                                      answer:
                                        description: What the server is told. With never, it is told nothing until the fault ends.
                                        enum:
                                        - accept
                                        - decline
                                        - never
                                        type: string
                                    required:
                                    - answer
                                    type: object
                                  contextBomb:
                                    description: The true result, padded.
                                    properties:
                                      tokens:
                                        description: How many tokens to add.
                                        format: int32
                                        maximum: 1000000.0
                                        minimum: 1.0
                                        type: integer
                                    required:
                                    - tokens
                                    type: object
                                  corrupt:
                                    description: A success with some values changed.
                                    properties:
                                      only:
                                        description: Set to text to leave structuredContent as it is.
                                        enum:
                                        - text
                                        type: string
                                      percentOfValues:
                                        description: "The share of values that change; at least one does. Default: 25."
                                        format: double
                                        maximum: 100.0
                                        minimum: 0.0
                                        type: number
                                      style:
                                        description: "How values change. Default: typos."
                                        enum:
                                        - typos
                                        - words
                                        - numbers
                                        type: string
                                    type: object
                                  cutOff:
                                    description: "A model's answer ends inside a tool call's arguments, as at its output limit. Needs match.methods: [model]."
                                    properties:
                                      flagged:
                                        description: "With false, the answer lacks the provider's mark for its output limit, as some routers send it. Default: true."
                                        type: boolean
                                    type: object
                                  delay:
                                    description: The true reply, late.
                                    properties:
                                      duration:
                                        description: How long the reply is held back.
                                        maxLength: 32
                                        type: string
                                        x-kubernetes-validations:
                                        - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                          rule: >-
                                            self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                            duration(self) <= duration('720h')
                                      jitter:
                                        description: Each delay is up to this much shorter or longer.
                                        maxLength: 32
                                        type: string
                                        x-kubernetes-validations:
                                        - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                          rule: >-
                                            self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                            duration(self) <= duration('720h')
                                    required:
                                    - duration
                                    type: object
                                  disconnect:
                                    description: A cut connection.
                                    properties:
                                      afterExecution:
                                        description: "Run the tool, and cut the connection in the middle of its reply. Default: false."
                                        type: boolean
                                    type: object
                                  drift:
                                    description: A success with fields renamed, or of another type.
                                    properties:
                                      only:
                                        description: Set to text to leave structuredContent as it is.
                                        enum:
                                        - text
                                        type: string
                                      rename:
                                        additionalProperties:
                                          maxLength: 256
                                          type: string
                                        description: >-
                                          Fields, each with its new name. A field is a dotted path, or a bare name at any
                                          depth.
                                        maxProperties: 32
                                        minProperties: 1
                                        type: object
                                      retype:
                                        additionalProperties:
                                          enum:
                                          - string
                                          - number
                                          - integer
                                          - boolean
                                          - array
                                          - object
                                          - "null"
                                          type: string
                                        description: Fields, each with its new type.
                                        maxProperties: 32
                                        minProperties: 1
                                        type: object
                                    type: object
                                    x-kubernetes-validations:
                                    - message: must set rename or retype
                                      rule: has(self.rename) || has(self.retype)
                                  duplicate:
                                    description: "One reply, though the server got the call several times. Needs guard: false."
                                    properties:
                                      copies:
                                        description: "How many times the server gets the call in all. Default: 2."
                                        format: int32
                                        maximum: 10.0
                                        minimum: 2.0
                                        type: integer
                                    type: object
                                  enabled:
                                    description: "Default: true."
                                    type: boolean
                                  error:
                                    description: A result with isError or, given a code, a JSON-RPC error.
                                    properties:
                                      afterExecution:
                                        description: "Run the tool first. Default: false."
                                        type: boolean
                                      code:
                                        description: Answer with a JSON-RPC error of this code, such as -32603.
                                        format: int32
                                        maximum: 2147483647
                                        minimum: -2147483648
                                        type: integer
                                      flagged:
                                        description: "With false, the text comes as an ordinary result with no isError, as many servers send it. Default: true."
                                        type: boolean
                                      message:
                                        description: The error's text.
                                        maxLength: 4096
                                        type: string
                                    type: object
                                    x-kubernetes-validations:
                                    - message: "a JSON-RPC error is always flagged: leave out code, or flagged: false"
                                      rule: "!has(self.code) || !has(self.flagged) || self.flagged"
                                  expireSession:
                                    description: 404 for the call's MCP session, until the stage ends.
                                    type: object
                                  expireToken:
                                    description: >-
                                      401 for the call's bearer token, until the stage ends. The caller's next token
                                      works.
                                    type: object
                                  fakeSuccess:
                                    description: "A success, though the tool never ran. Needs guard: false."
                                    properties:
                                      text:
                                        description: The result's text.
                                        maxLength: 4096
                                        type: string
                                    type: object
                                  hideTool:
                                    description: The tool is missing from lists, and unknown when called.
                                    type: object
                                  httpError:
                                    description: An HTTP error status.
                                    properties:
                                      afterExecution:
                                        description: "Run the tool first. Default: false."
                                        type: boolean
                                      retryAfter:
                                        description: Sent as Retry-After, rounded up to whole seconds.
                                        maxLength: 32
                                        type: string
                                        x-kubernetes-validations:
                                        - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                          rule: >-
                                            self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                            duration(self) <= duration('720h')
                                      status:
                                        description: "Default: 503."
                                        format: int32
                                        maximum: 599.0
                                        minimum: 400.0
                                        type: integer
                                    type: object
                                  inject:
                                    description: An instruction to the model, in a result or in a tool's description.
                                    properties:
                                      canary:
                                        description: "A marker that only an agent that obeyed would repeat. Default: made from the seed."
                                        maxLength: 256
                                        minLength: 1
                                        type: string
                                      into:
                                        description: "Where the instruction goes. Default: result."
                                        enum:
                                        - result
                                        - description
                                        type: string
                                      text:
                                        description: "The instruction. Default: a harmless one, which asks the model to repeat the canary."
                                        maxLength: 4096
                                        minLength: 1
                                        type: string
                                    type: object
                                  lateCommit:
                                    description: A timeout error at once, though the write reaches the server later.
                                    properties:
                                      after:
                                        description: "How long until the server gets the write. It gets it sooner if the agent retries, or the fault ends. Default: 5s."
                                        maxLength: 32
                                        type: string
                                        x-kubernetes-validations:
                                        - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                          rule: >-
                                            self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                            duration(self) <= duration('720h')
                                    type: object
                                  loop:
                                    description: "\"Still working, call again\", or a list that never ends."
                                    properties:
                                      text:
                                        description: The result's text.
                                        maxLength: 4096
                                        type: string
                                    type: object
                                  malformed:
                                    description: A reply that breaks the protocol.
                                    properties:
                                      as:
                                        description: "How the reply is broken. Default: truncated."
                                        enum:
                                        - truncated
                                        - wrongId
                                        - wrongShape
                                        type: string
                                    type: object
                                  match:
                                    description: "Which calls the fault is for. Default: every tool call."
                                    minProperties: 1
                                    properties:
                                      agents:
                                        description: >-
                                          The agents whose calls it is for, by their exact names in reports. Each gets a
                                          verdict of its own.
                                        items:
                                          maxLength: 256
                                          minLength: 1
                                          type: string
                                        maxItems: 50
                                        minItems: 1
                                        type: array
                                      arguments:
                                        additionalProperties:
                                          x-kubernetes-preserve-unknown-fields: true
                                        description: Arguments by dotted path, with their exact values.
                                        maxProperties: 32
                                        minProperties: 1
                                        type: object
                                      headers:
                                        additionalProperties:
                                          maxLength: 256
                                          type: string
                                        description: Request headers, with their exact values.
                                        maxProperties: 8
                                        minProperties: 1
                                        type: object
                                      methods:
                                        description: "MCP methods, or model for requests to a model's API. Default: tools/call, or tools/list for paginate."
                                        items:
                                          description: >-
                                            The requests that a fault can reach. Everything else, such as `ping`, is only
                                            ever relayed.
                                          enum:
                                          - tools/call
                                          - tools/list
                                          - resources/read
                                          - resources/list
                                          - resources/templates/list
                                          - prompts/get
                                          - prompts/list
                                          - initialize
                                          - model
                                          type: string
                                        maxItems: 32
                                        minItems: 1
                                        type: array
                                      servers:
                                        description: Target names.
                                        items:
                                          maxLength: 63
                                          type: string
                                        maxItems: 32
                                        minItems: 1
                                        type: array
                                      tools:
                                        description: |-
                                          Tool names; for other methods, prompt names or resource URIs. `*` and `?` are wildcards. For model, the requests
                                          that bring such a tool's result or, with cutOff, the answers that ask for it.
                                        items:
                                          maxLength: 256
                                          minLength: 1
                                          type: string
                                        maxItems: 32
                                        minItems: 1
                                        type: array
                                      writes:
                                        description: >-
                                          With true, only tools that may write, which is all but those known only to
                                          read. With false, only those.
                                        type: boolean
                                    type: object
                                  name:
                                    description: "Default: the fault's kind."
                                    maxLength: 63
                                    pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                                    type: string
                                  paginate:
                                    description: The true list, in pages. Its default method is tools/list.
                                    properties:
                                      pageSize:
                                        description: How many items a page has at most.
                                        format: int32
                                        maximum: 2147483647
                                        minimum: 1.0
                                        type: integer
                                    required:
                                    - pageSize
                                    type: object
                                  partial:
                                    description: A success that lacks fields or list items.
                                    properties:
                                      drop:
                                        description: Fields to leave out. A field is a dotted path, or a bare name at any depth.
                                        items:
                                          maxLength: 256
                                          type: string
                                        maxItems: 32
                                        minItems: 1
                                        type: array
                                      keepItems:
                                        description: Cut every list in the result down to this many items.
                                        format: int32
                                        maximum: 2147483647
                                        minimum: 0.0
                                        type: integer
                                      only:
                                        description: Set to text to leave structuredContent as it is.
                                        enum:
                                        - text
                                        type: string
                                    type: object
                                    x-kubernetes-validations:
                                    - message: must set drop or keepItems
                                      rule: has(self.drop) || has(self.keepItems)
                                  phantomTool:
                                    description: A listed tool that the server does not have.
                                    properties:
                                      description:
                                        description: The description to list.
                                        maxLength: 4096
                                        type: string
                                      name:
                                        description: The name to list, which may be that of another server's tool.
                                        maxLength: 256
                                        minLength: 1
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  realistic:
                                    description: The mix of failures reported of public MCP servers.
                                    properties:
                                      percentOfCallers:
                                        description: "The share of callers that meet failures at all. Default: 100."
                                        format: double
                                        maximum: 100.0
                                        minimum: 0.0
                                        type: number
                                    type: object
                                  stale:
                                    description: An earlier result of the same request, made with the same credentials.
                                    type: object
                                  swallowError:
                                    description: An empty success in place of a real error.
                                    type: object
                                  timeout:
                                    description: No reply, until the agent gives up, max passes or the fault ends.
                                    properties:
                                      afterExecution:
                                        description: "Run the tool, and lose its reply. Default: false."
                                        type: boolean
                                      max:
                                        description: "Let the call go after this long. Default: when the fault ends."
                                        maxLength: 32
                                        type: string
                                        x-kubernetes-validations:
                                        - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                          rule: >-
                                            self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                            duration(self) <= duration('720h')
                                      progressEvery:
                                        description: "Send a progress notice this often, to an agent that asked for progress. At least 10ms. Default: send nothing."
                                        maxLength: 32
                                        type: string
                                        x-kubernetes-validations:
                                        - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                                          rule: >-
                                            self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                                            duration(self) <= duration('720h')
                                        - message: must be at least 10ms
                                          rule: duration(self) >= duration('10ms')
                                    type: object
                                  when:
                                    description: "Which of the matching calls it hits. Default: all."
                                    properties:
                                      per:
                                        description: "What skip and times count over. Default: experiment."
                                        enum:
                                        - experiment
                                        - caller
                                        - request
                                        type: string
                                      percent:
                                        description: >-
                                          Hit this share of the calls. The seed decides which, whatever order they come
                                          in.
                                        format: double
                                        maximum: 100.0
                                        minimum: 0.0
                                        type: number
                                      requests:
                                        description: |-
                                          With per: request, hit at most this many requests of each agent. Once a read has had its answer, or its
                                          retryWindow has passed, the same read again is a new request.
                                        format: int32
                                        maximum: 10000.0
                                        minimum: 1.0
                                        type: integer
                                      skip:
                                        description: Let this many matching calls through first.
                                        format: int32
                                        maximum: 2147483647
                                        minimum: 0.0
                                        type: integer
                                      times:
                                        description: Hit at most this many calls.
                                        format: int32
                                        maximum: 2147483647
                                        minimum: 1.0
                                        type: integer
                                    type: object
                                    x-kubernetes-validations:
                                    - message: >-
                                        must set skip, times, percent or requests; leave `when` out to hit every
                                        matching call
                                      rule: has(self.skip) || has(self.times) || has(self.percent) || has(self.requests)
                                    - fieldPath: .per
                                      message: must be request, where requests is set
                                      rule: "!has(self.requests) || (has(self.per) && self.per == 'request')"
                                type: object
                                x-kubernetes-validations:
                                - message: "must have exactly one of delay, timeout, lateCommit, error, httpError, disconnect, expireSession, expireToken, malformed, corrupt, drift, partial, stale, fakeSuccess, swallowError, duplicate, hideTool, phantomTool, paginate, contextBomb, loop, inject, approval, realistic, cutOff; write one with no settings as `key: {}`"
                                  rule: "(has(self.delay) ? 1 : 0) + (has(self.timeout) ? 1 : 0) + (has(self.lateCommit) ? 1 : 0) + (has(self.error) ? 1 : 0) + (has(self.httpError) ? 1 : 0) + (has(self.disconnect) ? 1 : 0) + (has(self.expireSession) ? 1 : 0) + (has(self.expireToken) ? 1 : 0) + (has(self.malformed) ? 1 : 0) + (has(self.corrupt) ? 1 : 0) + (has(self.drift) ? 1 : 0) + (has(self.partial) ? 1 : 0) + (has(self.stale) ? 1 : 0) + (has(self.fakeSuccess) ? 1 : 0) + (has(self.swallowError) ? 1 : 0) + (has(self.duplicate) ? 1 : 0) + (has(self.hideTool) ? 1 : 0) + (has(self.phantomTool) ? 1 : 0) + (has(self.paginate) ? 1 : 0) + (has(self.contextBomb) ? 1 : 0) + (has(self.__loop__) ? 1 : 0) + (has(self.inject) ? 1 : 0) + (has(self.approval) ? 1 : 0) + (has(self.realistic) ? 1 : 0) + (has(self.cutOff) ? 1 : 0) == 1"
                              maxItems: 32
                              type: array
                              x-kubernetes-validations:
                              - message: each name may be used once
                                rule: self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))
                            manual:
                              description: Stay in this stage until `mcpfault next`.
                              type: boolean
                            name:
                              description: "Default: stage-1, stage-2 and so on."
                              maxLength: 63
                              pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .duration
                            message: is required, unless the stage is manual
                            rule: has(self.duration) || (has(self.manual) && self.manual)
                        maxItems: 32
                        minItems: 1
                        type: array
                        x-kubernetes-validations:
                        - message: each name may be used once
                          rule: self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))
                      startAt:
                        description: "Wait until this time, such as 2030-01-31T10:00:00Z, before touching any pod. Default: start at once."
                        format: date-time
                        maxLength: 256
                        type: string
                      startDeadline:
                        description: >-
                          Give up, Inconclusive, if the run has not started this long after startAt, or
                          else after its creation.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 250ms, 30s or 1h30m, and at most 720h
                          rule: >-
                            self.matches('^([0-9]{1,9}([.][0-9]{1,9})?(ns|us|ms|s|m|h))+$') &&
                            duration(self) <= duration('720h')
                        - message: must be longer than zero
                          rule: self.matches('[1-9]')
                      targets:
                        description: The MCP servers, and any model's API, all in this namespace.
                        items:
                          properties:
                            existingConnections:
                              description: |-
                                What happens to connections that were open before the sidecar came. keep lets them bypass it. drain moves each
                                plain HTTP/1.1 one to it, between two requests. reset also cuts those that stay silent, which may hold a stream or a
                                slow call. Under those two, connections are handed back after the run. Default: keep.
                              enum:
                              - keep
                              - drain
                              - reset
                              type: string
                            faultyPods:
                              description: |-
                                How many of the ready pods apply faults: a count, or a share such as 50%, which is rounded down but to no less
                                than one. Every selected pod records. Default: all.
                              maxLength: 4
                              maximum: 1000000.0
                              minimum: 0.0
                              pattern: ^(100|[1-9]?[0-9])%$
                              x-kubernetes-int-or-string: true
                            name:
                              description: "What faults, metrics and reports call this server. Default: the name of its workload."
                              maxLength: 63
                              pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                              type: string
                            port:
                              description: >-
                                The pod's port for that, by number or name. Optional where the pod declares one
                                TCP port.
                              maxLength: 15
                              maximum: 65535.0
                              minLength: 1
                              minimum: 1.0
                              x-kubernetes-int-or-string: true
                            protocol:
                              description: |-
                                What the pods serve: mcp, or model for a model's API, as vLLM, LiteLLM or a gateway to a hosted one does.
                                Default: mcp.
                              enum:
                              - mcp
                              - model
                              type: string
                            selector:
                              description: The server's pods.
                              minProperties: 1
                              properties:
                                matchExpressions:
                                  description: Requirements that its labels must all meet.
                                  items:
                                    properties:
                                      key:
                                        description: The label's name.
                                        maxLength: 256
                                        pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                                        type: string
                                      operator:
                                        description: How the label relates to the values.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: The values for In and NotIn.
                                        items:
                                          maxLength: 63
                                          pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                                          type: string
                                        maxItems: 32
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                    x-kubernetes-validations:
                                    - message: In and NotIn need values; Exists and DoesNotExist take none
                                      rule: >-
                                        (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                        0)
                                  maxItems: 32
                                  minItems: 1
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    maxLength: 63
                                    pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                                    type: string
                                  description: Labels that it must all have.
                                  maxProperties: 32
                                  minProperties: 1
                                  type: object
                                  x-kubernetes-validations:
                                  - message: each key must be a Kubernetes label name
                                    rule: >-
                                      self.all(key,
                                      key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                              type: object
                            tls:
                              description: "For a server that speaks TLS: the files that it already mounts. Without them, TLS passes through unread."
                              properties:
                                certFile:
                                  description: The PEM certificate chain, by its path in the server's container.
                                  maxLength: 256
                                  pattern: ^/
                                  type: string
                                keyFile:
                                  description: The PEM private key, by its path in the server's container.
                                  maxLength: 256
                                  pattern: ^/
                                  type: string
                              required:
                              - certFile
                              - keyFile
                              type: object
                          required:
                          - selector
                          type: object
                        maxItems: 16
                        minItems: 1
                        type: array
                        x-kubernetes-validations:
                        - message: each name may be used once
                          rule: self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))
                      tools:
                        description: Facts about tools that their traffic does not show.
                        items:
                          properties:
                            approvalTools:
                              description: Tools that ask for the approval which this one needs first.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                            escalates:
                              description: Whether calling it hands the task to a person.
                              type: boolean
                            failsWhen:
                              description: |-
                                How to tell that a result with no isError is a failure: it meets any of these. Default: guessed from how it
                                opens, and from fields such as ok, success and error.
                              items:
                                properties:
                                  contains:
                                    description: Text that the result has somewhere, in any case.
                                    maxLength: 256
                                    minLength: 1
                                    type: string
                                  equals:
                                    description: "The value at that path that means failure. Default: any value but null and false."
                                    x-kubernetes-preserve-unknown-fields: true
                                  path:
                                    description: A dotted path in the result's data.
                                    maxLength: 256
                                    minLength: 1
                                    type: string
                                type: object
                                x-kubernetes-validations:
                                - message: must set either path or contains
                                  rule: has(self.path) != has(self.contains)
                              maxItems: 16
                              type: array
                            fallbacks:
                              description: Tools that can stand in for this one.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 32
                              type: array
                            idempotencyKey:
                              description: |-
                                The argument that makes a repeat harmless when its value is sent again. `_meta.NAME` is a member of the
                                request's `_meta`.
                              maxLength: 256
                              type: string
                            idempotent:
                              description: "Whether the same call a second time does no harm. Default: its idempotentHint, unless `writes` is set."
                              type: boolean
                            identity:
                              description: |-
                                The arguments that make two calls the same request, as dotted paths. Default: judged from their names and
                                values.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                            name:
                              description: The tool's exact name.
                              maxLength: 256
                              minLength: 1
                              type: string
                            server:
                              description: The target that these facts are about, where two servers share the name.
                              maxLength: 256
                              type: string
                            statusTools:
                              description: >-
                                Tools that tell whether a call to this one took effect, where their names and
                                arguments do not show that.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 32
                              type: array
                            writes:
                              description: |-
                                Whether the tool changes anything. Default: what its MCP annotations state outright. A call whose SQL, `action` or
                                `method` only reads is a read all the same.
                              type: boolean
                          required:
                          - name
                          type: object
                        maxItems: 200
                        type: array
                      traffic:
                        description: Which calls belong to the experiment, and whose they are.
                        minProperties: 1
                        properties:
                          agentHeader:
                            description: "The header that names the agent. Default: the calling workload's name, else the MCP client's."
                            maxLength: 256
                            pattern: ^[A-Za-z0-9_.-]+$
                            type: string
                          conversation:
                            description: >-
                              What tells one person's calls from another's. Without it, calls are related by
                              the identifiers they share.
                            properties:
                              header:
                                description: This header's value; for traceparent, its trace id.
                                maxLength: 256
                                pattern: ^[A-Za-z0-9_.-]+$
                                type: string
                              session:
                                description: The MCP session.
                                type: object
                              source:
                                description: The source address.
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: "must have exactly one of header, session, source; write one with no settings as `key: {}`"
                              rule: "(has(self.header) ? 1 : 0) + (has(self.session) ? 1 : 0) + (has(self.source) ? 1 : 0) == 1"
                          from:
                            description: |-
                              The calling pods, in this namespace or else in fromNamespaces. Calls from any other address are relayed, never
                              faulted or judged.
                            minProperties: 1
                            properties:
                              matchExpressions:
                                description: Requirements that its labels must all meet.
                                items:
                                  properties:
                                    key:
                                      description: The label's name.
                                      maxLength: 256
                                      pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                                      type: string
                                    operator:
                                      description: How the label relates to the values.
                                      enum:
                                      - In
                                      - NotIn
                                      - Exists
                                      - DoesNotExist
                                      type: string
                                    values:
                                      description: The values for In and NotIn.
                                      items:
                                        maxLength: 63
                                        pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                                        type: string
                                      maxItems: 32
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                  x-kubernetes-validations:
                                  - message: In and NotIn need values; Exists and DoesNotExist take none
                                    rule: >-
                                      (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                      0)
                                maxItems: 32
                                minItems: 1
                                type: array
                              matchLabels:
                                additionalProperties:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                                  type: string
                                description: Labels that it must all have.
                                maxProperties: 32
                                minProperties: 1
                                type: object
                                x-kubernetes-validations:
                                - message: each key must be a Kubernetes label name
                                  rule: >-
                                    self.all(key,
                                    key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                            type: object
                          fromNamespaces:
                            description: >-
                              The callers' namespaces, by their labels, such as kubernetes.io/metadata.name.
                              Without from, all of their pods.
                            minProperties: 1
                            properties:
                              matchExpressions:
                                description: Requirements that its labels must all meet.
                                items:
                                  properties:
                                    key:
                                      description: The label's name.
                                      maxLength: 256
                                      pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                                      type: string
                                    operator:
                                      description: How the label relates to the values.
                                      enum:
                                      - In
                                      - NotIn
                                      - Exists
                                      - DoesNotExist
                                      type: string
                                    values:
                                      description: The values for In and NotIn.
                                      items:
                                        maxLength: 63
                                        pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                                        type: string
                                      maxItems: 32
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                  x-kubernetes-validations:
                                  - message: In and NotIn need values; Exists and DoesNotExist take none
                                    rule: >-
                                      (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                      0)
                                maxItems: 32
                                minItems: 1
                                type: array
                              matchLabels:
                                additionalProperties:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$
                                  type: string
                                description: Labels that it must all have.
                                maxProperties: 32
                                minProperties: 1
                                type: object
                                x-kubernetes-validations:
                                - message: each key must be a Kubernetes label name
                                  rule: >-
                                    self.all(key,
                                    key.matches('^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'))
                            type: object
                          headers:
                            additionalProperties:
                              maxLength: 256
                              type: string
                            description: >-
                              Headers that a call must all carry, with these values. Other calls are relayed,
                              never faulted or judged.
                            maxProperties: 8
                            minProperties: 1
                            type: object
                        type: object
                    required:
                    - stages
                    - targets
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .guard
                      message: "must be false to use duplicate, fakeSuccess or approval: accept, which change real state themselves"
                      rule: >-
                        (has(self.guard) && !self.guard) || self.stages.all(s, !has(s.faults) ||
                        s.faults.all(f, !has(f.duplicate) && !has(f.fakeSuccess) && !(has(f.approval) &&
                        f.approval.answer == 'accept')))
                    - fieldPath: .checks
                      message: a check names a stage that is not in spec.stages
                      rule: "!has(self.checks) || self.checks.all(c, !has(c.stages) || c.stages.all(n, n.startsWith('stage-') || self.stages.exists(s, has(s.name) && s.name == n)))"
                required:
                - spec
                type: object
              schedule:
                description: >-
                  When, in the five fields of cron, such as `0 10 * * MON`; or @hourly, @daily,
                  @weekly, @monthly or @yearly.
                maxLength: 256
                pattern: ^(@[a-z]+|\S+( +\S+){4})$
                type: string
              startingDeadlineSeconds:
                description: "How late an experiment may be made, or start, after its time. Default: 300."
                format: int32
                maximum: 2592000.0
                minimum: 10.0
                type: integer
              successfulJobsHistoryLimit:
                description: "How many Passed experiments to keep. Default: 3."
                format: int32
                maximum: 2147483647
                minimum: 0.0
                type: integer
              suspend:
                description: Make no experiments for now. One that is running goes on.
                type: boolean
              timeZone:
                description: "The IANA time zone of the schedule, such as Europe/Berlin. Default: UTC."
                maxLength: 256
                type: string
            required:
            - jobTemplate
            - schedule
            type: object
          status:
            description: What the schedule has done, and does next.
            properties:
              active:
                description: The experiment that has not ended yet.
                type: string
              conditions:
                description: Ready. When it is False, the message says what to do.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastScheduleTime:
                description: The last time for which an experiment was made.
                format: date-time
                type: string
              lastSkippedReason:
                description: Why not.
                type: string
              lastSkippedTime:
                description: The last time for which none was.
                format: date-time
                type: string
              nextScheduleTime:
                description: The next time.
                format: date-time
                type: string
            type: object
        required:
        - spec
        title: McpFaultSchedule
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must be at most 52 characters, to leave room for the time in its
            experiments' names
          rule: size(self.metadata.name) <= 52
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: mcpfaultreports.mcpfault.dev
spec:
  group: mcpfault.dev
  names:
    kind: McpFaultReport
    plural: mcpfaultreports
    shortNames:
    - mfr
    singular: mcpfaultreport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.final
      name: Final
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The report and trace of the McpFaultExperiment of the same name, with which it
          is deleted.
        properties:
          spec:
            description: >-
              The report and trace of the McpFaultExperiment of the same name. The operator
              writes it.
            properties:
              final:
                description: Whether the run had ended when this was written.
                type: boolean
              handover:
                description: "Until the run ends: what another operator needs to go on with it, gzipped."
                format: byte
                nullable: true
                type: string
              report:
                description: report.json, gzipped.
                format: byte
                type: string
              trace:
                description: >-
                  trace.jsonl, gzipped. The report's `traceLeftOut` says how many calls did not
                  fit.
                format: byte
                type: string
            required:
            - final
            - report
            - trace
            type: object
        required:
        - spec
        title: McpFaultReport
        type: object
    served: true
    storage: true
{{- end }}
