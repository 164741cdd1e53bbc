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

# The file output writes each message on its own, so each group of a batch is joined into one.
pipeline:
  processors:
    - group_by:
        - check: '!(this.exists("id") && this.exists("user")).catch(false)'
          processors:
            - mapping: meta bad = true
    - archive: { format: lines }

output:
  switch:
    cases:
      - check: "@bad == true"
        output:
          file: { path: bad, codec: lines }
      - output:
          file: { path: good, codec: lines }
