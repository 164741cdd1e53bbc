http: { enabled: false }
metrics: { none: {} }

input:
  batched:
    child:
      file:
        paths: ["${INPUT}"]
        scanner: { lines: {} }
        auto_replay_nacks: false
    policy: { count: 1000, period: 50ms }

# The file output writes each message on its own, so a batch is joined into one.
pipeline:
  processors:
    - archive: { format: lines }

output:
  file: { path: good, codec: lines }
