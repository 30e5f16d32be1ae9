gate:
  # The command line's image, as `make images` names it.
  image: localhost/mcpfault:0.2.0
  # The run is aborted after this long. Keep it under that of `helm test`, which is 5m by default.
  timeout: 4m
