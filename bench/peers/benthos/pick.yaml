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

pipeline:
  processors:
    - mapping: |
        root = if this.properties.mag >= 1 {
          {
            "id": this.id,
            "mag": this.properties.mag,
            "place": this.properties.place,
            "time": this.properties.time,
            "where": this.geometry.coordinates,
          }
        } else { deleted() }
    # The file output writes each message on its own, so each batch is joined into one.
    - archive: { format: lines }

output:
  file: { path: good, codec: lines }
